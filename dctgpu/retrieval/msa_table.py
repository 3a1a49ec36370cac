"""The format stage of `search --format a3m`: a row for each query, with its multiple alignment."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dctgpu.core.device import download
from dctgpu.core.intervals import create_list_array
from dctgpu.core.ragged import Ints, compute_offsets, flatten_strings
from dctgpu.formats.a3m import format_hit_rows
from dctgpu.formats.columns import MSA_COLUMNS
from dctgpu.retrieval.hit_records import HitRecords
from dctgpu.retrieval.hits import Hits, OutputRequest

MSA_BATCH_SIZE = 512  # hits; formatting makes several indices for each residue

_TEXT_TYPE = pa.large_string()  # the alignments of one input chunk can exceed 2 GiB


@dataclass(frozen=True)
class MsaTableBuilder:
    """The counterpart of `HitTableBuilder`."""

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(MSA_COLUMNS.items())

    @property
    def request(self) -> OutputRequest:
        return OutputRequest(
            hit_fields={"alignments", "alignment_summary"},
            target_columns={"id", "description", "sequence"},
        )

    def build_table(self, hits: Hits, records: HitRecords) -> pa.Table:
        """`hits` are sorted by query. A query without any has an alignment of itself alone."""
        queries = records.queries.table
        ids = queries["id"].combine_chunks()
        sequences = _replace_pyrrolysine(queries["sequence"])
        hit_texts, query_index = _format_hits(hits, records, sequences)
        hit_counts = np.bincount(query_index, minlength=len(queries))
        hit_lists = create_list_array(compute_offsets(hit_counts), hit_texts)
        query_texts = _format_records(ids, queries["description"].combine_chunks(), sequences)
        separator = pa.scalar("", _TEXT_TYPE)
        hit_blocks = pc.binary_join(hit_lists, separator)
        texts = pc.binary_join_element_wise(query_texts, hit_blocks, separator)
        return pa.table([ids, hit_counts + 1, texts], schema=self.schema)


def _format_hits(
    hits: Hits, records: HitRecords, query_sequences: pa.Array
) -> tuple[pa.Array, Ints]:
    """Return the record and the query of each hit, but those that are their query itself."""
    query_index = download(hits.query)
    if len(hits) == 0:
        return pa.array([], _TEXT_TYPE), query_index
    query = records.select_queries(hits)
    target = records.select_targets(hits)
    query_lengths = np.asarray(query.take_column("length"), np.int64)
    letters, offsets = flatten_strings(_replace_pyrrolysine(records.targets.table["sequence"]))
    target_ids = target.take_column("id")
    descriptions = target.take_column("description")
    starts = pa.array(hits.alignment_summary["target_start"]).cast(pa.string())
    ends = pa.array(hits.alignment_summary["target_end"]).cast(pa.string())
    names = pc.binary_join_element_wise(target_ids, "/", starts, "-", ends, "")
    is_self = np.array(pc.equal(target_ids, query.take_column("id")))

    batches = []
    for start in range(0, len(hits), MSA_BATCH_SIZE):
        rows = np.arange(start, min(start + MSA_BATCH_SIZE, len(hits)))
        target_starts = offsets[target.protein_index[rows]]
        lines = format_hit_rows(
            hits.alignments.take(rows), query_lengths[rows], letters, target_starts
        )
        is_self[rows] &= np.asarray(pc.equal(lines, query_sequences.take(query_index[rows])))
        texts = _format_records(names.take(rows), descriptions.take(rows), lines)
        batches.append(texts.filter(~is_self[rows]))
    return pa.concat_arrays(batches), query_index[~is_self]


def _format_records(names: pa.Array, descriptions: pa.Array, lines: pa.Array) -> pa.Array:
    headers = pc.utf8_rtrim(
        pc.binary_join_element_wise(names, descriptions.fill_null(""), " "), " "
    )
    return pc.binary_join_element_wise(">", headers, "\n", lines, "\n", "").cast(_TEXT_TYPE)


def _replace_pyrrolysine(sequences: pa.ChunkedArray) -> pa.Array:
    """HMMER skips O, which in A2M is no residue, and would then count too few columns."""
    return pc.replace_substring(sequences.combine_chunks(), "O", "X")
