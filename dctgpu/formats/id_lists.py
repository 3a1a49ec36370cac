"""Reads a list of protein ids: the first column of a table, or ids in memory."""

import os
from collections.abc import Callable
from itertools import compress

from dctgpu.core.errors import InputError
from dctgpu.core.ragged import Ints
from dctgpu.formats.memory_lists import IdSource, convert_ids
from dctgpu.formats.rows import read_rows
from dctgpu.formats.tables import unescape_id
from dctgpu.formats.text import PathLike


def load_ids(ids: IdSource, parameter: str, find_ids: Callable[[list[str]], Ints]) -> list[str]:
    """Return the ids of a file, a list or a table; at least one. A header is read as an id.

    A line of a file may be a whole FASTA header, as from `grep '>'`. `find_ids` returns -1 for
    an unknown id.
    """
    if isinstance(ids, str | os.PathLike):
        listed = _read_ids(ids, find_ids)
    else:
        listed = convert_ids(ids, parameter)
    if not any(listed):
        raise InputError(f"{get_list_name(ids, parameter)}: has no ids")
    return list(dict.fromkeys(filter(None, listed)))


def _read_ids(path: PathLike, find_ids: Callable[[list[str]], Ints]) -> list[str]:
    """A first word that looks like a comment, or like several fields, is an id if it is known."""
    listed = []
    first_words = {}  # by index in `listed`, where they differ
    for index, row in enumerate(read_rows(path, keep_comments=True)):
        listed.append("" if row.is_comment else _clean_id(row.trimmed_fields[0]))
        if (first_word := _clean_id(row.text)) != listed[-1]:
            first_words[index] = first_word
    if first_words:
        protein_indices = find_ids(list(first_words.values()))
        for index in compress(first_words, protein_indices >= 0):
            listed[index] = first_words[index]
    return listed


def _clean_id(text: str) -> str:
    return unescape_id("".join(text.strip().removeprefix(">").split()[:1]))


def get_list_name(source: object, parameter: str) -> str:
    """Return the path of a file, or else `parameter`, for messages."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else parameter
