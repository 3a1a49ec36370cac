"""The HTML report of `annotate`, `search` and `domains`: one file that works offline."""
