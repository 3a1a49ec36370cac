"""Splits the text columns of a table of domains, such as `1-56,178-350;57-177`.

The writers use this, because `save` accepts any table, and because a structure's residue numbers
may be negative or have insertion codes (`-2-52A`). Stored domains are parsed by `Intervals`.
"""

import re
import string

LIST_SEPARATOR = ";"  # between the domains of a protein, or its boundaries
INTERVAL_SEPARATOR = ","  # between the intervals of a domain

_INTERVAL = re.compile(r"(-?\d+)[A-Za-z]?-(-?\d+)")


def split_list(field: str) -> list[str]:
    """Return the non-empty entries of a column such as `domains` or `boundaries`."""
    return [entry for entry in field.split(LIST_SEPARATOR) if entry]


def parse_residue_number(residue: str) -> int:
    """Return a residue's number, without its insertion code."""
    return int(residue.rstrip(string.ascii_letters))


def parse_intervals(domain: str) -> list[tuple[int, int]]:
    """Return the first and last residue number of each interval, without insertion codes."""
    return [(int(first), int(last)) for first, last in _INTERVAL.findall(domain)]
