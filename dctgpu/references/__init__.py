"""Public reference sets: their addresses, their transfer, and their file formats."""
