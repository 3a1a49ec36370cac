"""Errors, configuration, devices, intervals and ragged arrays."""
