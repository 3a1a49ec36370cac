"""The form in which a report stores an alignment."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dctgpu.core.errors import UsageError
from dctgpu.core.ragged import create_binary_array, flatten_strings
from dctgpu.formats.alignments import GAP

ALIGNMENT_COLUMN = "alignment"

_GAPPED_COLUMNS = ["query_aln", "target_aln"]
_BATCH_SIZE = 2048  # rows; their characters stay in the CPU's cache


def pack_alignments(table: pa.Table) -> pa.Table:
    """Replace `query_aln` and `target_aln` with one column, which is empty without an alignment.

    It has four fields, separated by spaces: the residue counts of the query and of the target
    before the first match, and their gapped strings from the first match to the last.
    """
    if not set(_GAPPED_COLUMNS) <= set(table.column_names):
        return table
    batches = table.select(_GAPPED_COLUMNS).to_batches(_BATCH_SIZE)
    packed = pa.chunked_array([_pack_batch(*batch.columns) for batch in batches], pa.string())
    return table.drop_columns(_GAPPED_COLUMNS).append_column(ALIGNMENT_COLUMN, packed)


def _pack_batch(gapped_queries: pa.Array, gapped_targets: pa.Array) -> pa.Array:
    query_characters, offsets = flatten_strings(gapped_queries)
    target_characters, target_offsets = flatten_strings(gapped_targets)
    if not np.array_equal(offsets, target_offsets):
        raise UsageError("query_aln and target_aln must have the same length in each row")
    is_match = (query_characters != ord(GAP)) & (target_characters != ord(GAP))
    match_columns = np.append(np.flatnonzero(is_match), 0)  # the last entry pads rows with none
    match_offsets = np.searchsorted(match_columns[:-1], offsets)
    has_match = np.diff(match_offsets) > 0
    starts = np.where(has_match, match_columns[match_offsets[:-1]], offsets[:-1])
    stops = np.where(has_match, match_columns[match_offsets[1:] - 1] + 1, offsets[:-1])

    # Each row is cut into three strings: before its first match, the span, and after its last.
    cuts = np.append(np.stack([offsets[:-1], starts, stops], 1), offsets[-1])
    leading_rows = np.arange(0, 3 * len(starts), 3)
    residue_counts = []
    spans = []
    for characters in (query_characters, target_characters):
        strings = create_binary_array(characters, cuts).view(pa.string())
        gap_counts = np.asarray(pc.count_substring(strings.take(leading_rows), GAP))
        residue_counts.append(pa.array(starts - offsets[:-1] - gap_counts).cast(pa.string()))
        spans.append(strings.take(leading_rows + 1))
    return pc.if_else(has_match, pc.binary_join_element_wise(*residue_counts, *spans, " "), "")
