"""Readers and writers of other programs' file formats."""
