"""Alignments as columns of a table, as aligned FASTA, and as blocks for a person to read."""

from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dctgpu.core.alignments import SUMMARY_DTYPE, Alignments, summarize_alignments
from dctgpu.core.config import PRIOR_BITS
from dctgpu.core.intervals import create_list_array
from dctgpu.core.ragged import Ints, compute_offsets, create_binary_array, flatten_strings
from dctgpu.formats.columns import ALIGNMENT_COLUMNS

Characters = NDArray[np.uint8]

GAP = "-"
# The CIGAR operations.
INSERTION = ord("I")  # a column with only a query residue
DELETION = ord("D")  # a column with only a target residue
MATCH = ord("M")

BLOCK_COLUMN_COUNT = 60
BLOCK_INDENT = 14  # the width of a line's role and start position
MIN_RELATED_CONFIDENCE = 0.5


def format_alignments(
    alignments: Alignments, query_sequences: Sequence[str], target_sequences: Sequence[str]
) -> pa.Table:
    """Return a row of ALIGNMENT_COLUMNS for each of `alignments`, of which there is at least one.

    The two lists have each pair's whole sequences. The gapped strings cover those; the CIGAR and the
    statistics cover the columns from the first match to the last.
    """
    first_matches = alignments.offsets[:-1]
    last_matches = alignments.offsets[1:] - 1
    match_counts = np.diff(alignments.offsets)

    operations, column_offsets = _compute_operations(alignments, query_sequences, target_sequences)
    (match_columns,) = (operations == MATCH).nonzero()
    query_letters, query_offsets = flatten_strings(pa.array(query_sequences))
    target_letters, target_offsets = flatten_strings(pa.array(target_sequences))
    gapped_queries = _insert_gaps(query_letters, operations != DELETION)
    gapped_targets = _insert_gaps(target_letters, operations != INSERTION)
    deciles = (10 * alignments.confidence).clip(0, 9).astype(np.uint8)
    confidence_digits = _insert_gaps(ord("0") + deciles, operations == MATCH)

    confidence_sums = np.add.reduceat(alignments.confidence.astype(np.float64), first_matches)
    first_columns = match_columns[first_matches]
    last_columns = match_columns[last_matches]
    summaries = summarize_alignments(
        alignments, query_letters, query_offsets[:-1], target_letters, target_offsets[:-1]
    )
    columns: dict[str, Any] = {
        **{name: summaries[name] for name in SUMMARY_DTYPE.names or ()},
        "confidence": confidence_sums / match_counts,
        "cigar": _format_cigars(operations, first_columns, last_columns),
        "column_confidence": _create_string_array(confidence_digits, column_offsets),
        "query_aln": _create_string_array(gapped_queries, column_offsets),
        "target_aln": _create_string_array(gapped_targets, column_offsets),
    }
    return pa.table(columns, schema=pa.schema(ALIGNMENT_COLUMNS.items()))


def _compute_operations(
    alignments: Alignments, query_sequences: Sequence[str], target_sequences: Sequence[str]
) -> tuple[Characters, Ints]:
    """Return the CIGAR operation of every column, and the offsets of each pair's columns.

    A pair consists of groups of insertions, deletions and one match. Its last group has no match.
    """
    offsets = alignments.offsets
    insertion_counts = _count_unaligned(alignments.query_positions, offsets, query_sequences)
    deletion_counts = _count_unaligned(alignments.target_positions, offsets, target_sequences)
    match_counts = np.insert(np.ones_like(alignments.query_positions), offsets[1:], 0)
    counts = np.stack([insertion_counts, deletion_counts, match_counts], 1)
    group_operations = np.array([INSERTION, DELETION, MATCH], np.uint8)
    operations = np.repeat(np.tile(group_operations, len(counts)), counts.ravel())
    group_offsets = offsets + np.arange(len(offsets))
    return operations, compute_offsets(counts.sum(1))[group_offsets]


def _count_unaligned(positions: Ints, offsets: Ints, sequences: Sequence[str]) -> Ints:
    """Count the unaligned residues before each of a pair's `positions`, and after its last one."""
    first_matches = offsets[:-1]
    counts = np.diff(positions, prepend=0) - 1
    counts[first_matches] = positions[first_matches]
    lengths = np.fromiter(map(len, sequences), np.int64)
    trailing_counts = lengths - positions[offsets[1:] - 1] - 1
    return np.insert(counts, offsets[1:], trailing_counts)


def _insert_gaps(characters: Characters, is_occupied: NDArray[np.bool_]) -> Characters:
    """Return a character for each column: the next of `characters` if `is_occupied`, else GAP."""
    gapped = np.full(len(is_occupied), ord(GAP), np.uint8)
    gapped[is_occupied] = characters
    return gapped


def _create_string_array(characters: Characters, offsets: Ints) -> pa.Array:
    return create_binary_array(characters, offsets).view(pa.string())


def _format_cigars(operations: Characters, first_columns: Ints, last_columns: Ints) -> pa.Array:
    """Return each pair's CIGAR from its first column to its last."""
    # Run-length encoding. A run also ends at either end of a pair's range.
    changes = np.flatnonzero(np.diff(operations)) + 1
    run_starts = np.union1d(changes, np.concatenate([first_columns, last_columns + 1]))
    pair_indices = np.searchsorted(first_columns, run_starts, "right") - 1
    is_in_range = (pair_indices >= 0) & (run_starts <= last_columns[pair_indices])
    (run_indices,) = is_in_range.nonzero()
    run_operations = operations[run_starts[run_indices]]
    run_lengths = run_starts[run_indices + 1] - run_starts[run_indices]
    run_offsets = compute_offsets(np.bincount(pair_indices[run_indices]))

    length_texts = pa.array(run_lengths).cast(pa.string())
    operation_texts = _create_string_array(run_operations, np.arange(len(run_operations) + 1))
    run_texts = pc.binary_join_element_wise(length_texts, operation_texts, "")
    return pc.binary_join(create_list_array(run_offsets, run_texts), "")


def write_aligned_fasta(tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    """Write two gapped records for each row of `tables`: the query's and the target's."""
    template = ">{query}\n{query_aln}\n>{target}\n{target_aln}\n"
    for table in tables:
        file.writelines(template.format(**row).encode() for row in table.to_pylist())


def write_blocks(tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    """Write each row of `tables` as a title, and blocks of columns in the style of BLAST."""
    for table in tables:
        file.writelines("".join(_format_blocks(row)).encode() for row in table.to_pylist())


class _GappedSequence(NamedTuple):
    role: str  # "query" or "target"
    id: str
    text: str

    def count_residues(self, stop_column: int) -> int:
        """Count the residues before `stop_column`."""
        return stop_column - self.text.count(GAP, 0, stop_column)

    def format_span(self, start_column: int, stop_column: int) -> str:
        first = self.count_residues(start_column) + 1
        last = self.count_residues(stop_column)
        return f"{self.id} ({first}-{last} of {self.count_residues(len(self.text))})"

    def format_line(self, start_column: int, stop_column: int) -> str:
        first = self.count_residues(start_column) + 1
        last = self.count_residues(stop_column)
        text = self.text[start_column:stop_column]
        if first > last:  # only gaps
            return f"{self.role:<{BLOCK_INDENT}}{text}"
        return f"{self.role:<6} {first:>6} {text} {last}"


def _format_blocks(row: dict[str, Any]) -> Iterator[str]:
    """Yield the text of one pair: a title, and the columns from the first match to the last."""
    query = _GappedSequence("query", row["query"], row["query_aln"])
    target = _GappedSequence("target", row["target"], row["target_aln"])
    digits = row["column_confidence"]
    start_column = len(digits) - len(digits.lstrip(GAP))
    stop_column = len(digits.rstrip(GAP))

    yield query.format_span(start_column, stop_column)
    yield " and "
    yield target.format_span(start_column, stop_column)
    yield ": {bits:.1f} bits, {identity:.0%} identical, confidence {confidence:.2f}".format(**row)
    if row["bits"] < PRIOR_BITS and row["confidence"] < MIN_RELATED_CONFIDENCE:
        yield "; no evidence that they are related"
    yield "\n"
    for start in range(start_column, stop_column, BLOCK_COLUMN_COUNT):
        stop = min(start + BLOCK_COLUMN_COUNT, stop_column)
        columns = zip(query.text[start:stop], target.text[start:stop], strict=True)
        marks = "".join("|" if upper == lower != "X" else " " for upper, lower in columns)
        yield f"\n{query.format_line(start, stop)}\n"
        yield f"{'':{BLOCK_INDENT}}{marks}\n"
        yield f"{target.format_line(start, stop)}\n"
        yield f"{'confidence':{BLOCK_INDENT}}{digits[start:stop].replace(GAP, ' ')}\n"
    yield "\n"
