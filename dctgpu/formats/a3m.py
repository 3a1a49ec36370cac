"""A3M, the multiple alignment of HH-suite and AlphaFold, whose columns are the query's residues.

A hit has an upper-case letter or a gap in each column, and its insertions in lower case.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa

from dctgpu.core.alignments import Alignments
from dctgpu.core.errors import UsageError
from dctgpu.core.ragged import Ints, compute_offsets, create_binary_array, expand_ragged
from dctgpu.formats.alignments import GAP, Characters
from dctgpu.formats.output import MAX_STEM_BYTES

A3M_SUFFIX = ".a3m"
SEVERAL_QUERIES_MESSAGE = (
    "an A3M file holds one query; for several, use --format a3m -o DIRECTORY, "
    "which writes a file for each"
)

_LOWER_CASE_OFFSET = ord("a") - ord("A")
# A leading dot would hide the file, and a leading dash make it an option.
_UNSAFE_CHARACTER = re.compile(r"^[.-]|[^A-Za-z0-9._-]")


def format_hit_rows(
    alignments: Alignments, query_lengths: Ints, target_letters: Characters, target_starts: Ints
) -> pa.Array:
    """Return each target's aligned span as a line of its query's A3M.

    The target of pair `n` begins at `target_letters[target_starts[n]]`.
    """
    pair_indices = alignments.pair_indices
    first_matches = alignments.offsets[:-1]
    last_matches = alignments.offsets[1:] - 1
    insertion_counts = np.diff(alignments.target_positions, append=0) - 1  # after each match
    insertion_counts[last_matches] = 0
    # All lines end to end: a match follows the earlier columns and the earlier insertions.
    column_offsets = compute_offsets(query_lengths)
    insertion_offsets = compute_offsets(insertion_counts)
    match_positions = column_offsets[pair_indices] + alignments.query_positions
    match_positions += insertion_offsets[:-1]
    line_offsets = column_offsets + insertion_offsets[np.append(first_matches, len(pair_indices))]
    letter_positions = target_starts[pair_indices] + alignments.target_positions

    lines = np.full(line_offsets[-1], ord(GAP), np.uint8)
    lines[match_positions] = target_letters[letter_positions]
    match_index, insertion_index = expand_ragged(insertion_counts)
    inserted = target_letters[letter_positions[match_index] + insertion_index + 1]
    lines[match_positions[match_index] + insertion_index + 1] = inserted + _LOWER_CASE_OFFSET
    return create_binary_array(lines, line_offsets).view(pa.string())


def iterate_alignments(tables: Iterable[pa.Table]) -> Iterator[tuple[str, bytes]]:
    """Yield the id and the A3M text of each query."""
    for table in tables:
        for query, text in zip(table["query"], table["a3m"], strict=True):
            yield query.as_py(), text.as_py().encode()


def write_a3m(tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    """Write the alignment of the only query. Readers would take a second query for a hit."""
    alignments = list(islice(iterate_alignments(tables), 2))
    if len(alignments) > 1:
        raise UsageError(SEVERAL_QUERIES_MESSAGE)
    file.writelines(text for _, text in alignments)


def choose_file_name(query: str, stem_counts: Counter[str]) -> str:
    """Return a portable name for the file of the id `query`, and count it in `stem_counts`.

    Names differ by more than case, which some file systems ignore.
    """
    stem = _UNSAFE_CHARACTER.sub("_", query[:MAX_STEM_BYTES]) or "_"
    stem_counts[stem.lower()] += 1
    count = stem_counts[stem.lower()]
    # No stem has a tilde, so a numbered name cannot be another id's.
    return stem + A3M_SUFFIX if count == 1 else f"{stem}~{count}{A3M_SUFFIX}"
