"""The command line: parses, calls the API and prints. Slow imports are inside the commands."""
