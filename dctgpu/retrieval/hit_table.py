"""The format stage: hits as an Arrow table. No other stage knows the names of the columns.

To add a column, give it a type in `formats/columns.py` and an entry in `COLUMN_SOURCES`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dctgpu.core.alignments import SUMMARY_DTYPE
from dctgpu.core.device import download
from dctgpu.core.errors import UsageError
from dctgpu.core.intervals import (
    DOMAINS_COLUMN,
    create_list_array,
    format_unassigned_intervals,
    sort_domain_text,
)
from dctgpu.core.proteins import Proteins
from dctgpu.core.ragged import Floats
from dctgpu.core.weights import Weights
from dctgpu.database.reader import Database
from dctgpu.formats.alignments import format_alignments
from dctgpu.formats.column_option import parse_column_option
from dctgpu.formats.columns import (
    ALIGNMENT_COLUMNS,
    CONFIDENCE_COLUMNS,
    DEFAULT_ALIGNED_COLUMNS,
    DEFAULT_PAIR_COLUMNS,
    DEFAULT_STRUCTURE_COLUMNS,
    HIT_COLUMNS,
)
from dctgpu.formats.domain_text import LIST_SEPARATOR
from dctgpu.formats.domains import can_mark_disorder
from dctgpu.formats.taxonomy import parse_taxa
from dctgpu.retrieval.hit_records import HitRecords, MatchedSegments
from dctgpu.retrieval.hits import UNSET, Hits, OutputRequest
from dctgpu.retrieval.vector_space import DCT, VectorSpace

ALIGNMENT_TEXT_BATCH_SIZE = 512  # hits; formatting makes several indices for each residue

# The columns that need every column of an alignment. The others come from its summary.
_SUMMARY_NAMES = SUMMARY_DTYPE.names or ()
_PER_COLUMN_NAMES = [name for name in ALIGNMENT_COLUMNS if name not in _SUMMARY_NAMES]


@dataclass(frozen=True)
class HitRows:
    """All that a column can be computed from. Each part has a row for each hit."""

    hits: Hits
    query: MatchedSegments
    target: MatchedSegments
    column_names: Sequence[str]  # of the table
    database: Database  # of the targets

    @cached_property
    def target_labels(self) -> pa.Array:
        return self.database.take_labels(download(self.hits.target))

    @cached_property
    def alignment_table(self) -> pa.Table:
        """The table's alignment columns, which are formatted together."""
        names = [name for name in self.column_names if name in _PER_COLUMN_NAMES]
        query_sequences = self.query.proteins.table["sequence"].combine_chunks()
        target_sequences = self.target.proteins.table["sequence"].combine_chunks()
        tables = []
        for start in range(0, len(self.hits), ALIGNMENT_TEXT_BATCH_SIZE):
            rows = np.arange(start, min(start + ALIGNMENT_TEXT_BATCH_SIZE, len(self.hits)))
            table = format_alignments(
                self.hits.alignments.take(rows),
                query_sequences.take(self.query.protein_index[rows]).to_pylist(),
                target_sequences.take(self.target.protein_index[rows]).to_pylist(),
            )
            tables.append(table.select(names))
        return pa.concat_tables(tables)


@dataclass(frozen=True)
class ColumnSource:
    """How to compute one column, and what that reads."""

    compute: Callable[[HitRows], Any]  # returns a numpy or an Arrow array
    hit_fields: Sequence[str] = ()  # optional fields of `Hits`
    query_columns: Sequence[str] = ()  # stored columns; the queries have all their arrays
    target_columns: Sequence[str] = ()
    target_arrays: Sequence[str] = ()

    @staticmethod
    def from_hit_field(name: str) -> "ColumnSource":
        return ColumnSource(lambda rows: getattr(rows.hits, name).cpu().numpy(), hit_fields=[name])

    @staticmethod
    def from_query_column(name: str) -> "ColumnSource":
        return ColumnSource(lambda rows: rows.query.take_column(name), query_columns=[name])

    @staticmethod
    def from_target_column(name: str) -> "ColumnSource":
        return ColumnSource(lambda rows: rows.target.take_column(name), target_columns=[name])

    @staticmethod
    def from_summary_field(name: str) -> "ColumnSource":
        return ColumnSource(
            lambda rows: rows.hits.alignment_summary[name], hit_fields=["alignment_summary"]
        )

    @staticmethod
    def from_alignment_column(name: str) -> "ColumnSource":
        return ColumnSource(
            lambda rows: rows.alignment_table[name].combine_chunks(),
            hit_fields=["alignments"],
            query_columns=["sequence"],
            target_columns=["sequence"],
        )


def _format_domains(segments: MatchedSegments) -> pa.Array:
    """Format each distinct segment once: it may be in many hits."""
    is_matched = np.zeros(segments.proteins.offsets[-1], bool)
    is_matched[segments.segment_index] = True
    texts = sort_domain_text(segments.proteins.segments().filter(is_matched))
    return texts.take((is_matched.cumsum() - 1)[segments.segment_index])


def format_protein_domains(proteins: Proteins) -> pa.Array:
    """Return all domains of each protein, as `domains` prints them."""
    domains, domain_offsets = proteins.parse_domains()
    texts = create_list_array(domain_offsets, domains.sort_intervals().to_text())
    return pc.binary_join(texts, LIST_SEPARATOR)


def format_disordered(proteins: Proteins, head: Weights | None) -> pa.Array:
    """Return each protein's disordered regions, as `domains` prints them; null if `head` marks none."""
    if not can_mark_disorder(head):
        return pa.nulls(len(proteins), pa.string())
    lengths = np.asarray(proteins.table["length"], np.int64)
    texts = format_unassigned_intervals(*proteins.parse_domains(), lengths)
    return pc.binary_join(texts, LIST_SEPARATOR)


def get_label_names(labels: pa.Array, names: Mapping[str, str]) -> pa.Array:
    """Return null for a label that is not in `names`."""
    encoded = labels.dictionary_encode()
    distinct_names = [names.get(label) for label in encoded.dictionary.to_pylist()]
    return pa.array(distinct_names, pa.string()).take(encoded.indices)


def _take_taxa(segments: MatchedSegments) -> pa.Array:
    descriptions = segments.proteins.table["description"].combine_chunks()
    return parse_taxa(descriptions).take(segments.protein_index)


def _compute_coverage(hits: Hits, segments: MatchedSegments, role: str) -> Floats:
    """By DCT there is no alignment, so the matched segment stands in for it."""
    if hits.alignment_summary is UNSET:
        return segments.compute_coverage()
    return segments.compute_aligned_coverage(hits.alignment_summary, role)


COLUMN_SOURCES = {
    "query": ColumnSource.from_query_column("id"),
    "target": ColumnSource.from_target_column("id"),
    "query_domain": ColumnSource(
        lambda rows: _format_domains(rows.query),
        hit_fields=["query_segment"],
        query_columns=["segments"],
    ),
    "target_domain": ColumnSource(
        lambda rows: _format_domains(rows.target),
        hit_fields=["target_segment"],
        target_columns=["segments"],
    ),
    "similarity": ColumnSource.from_hit_field("similarity"),
    "global_similarity": ColumnSource.from_hit_field("global_similarity"),
    "score": ColumnSource.from_hit_field("score"),
    "tm_score": ColumnSource.from_hit_field("tm_score"),
    "evalue": ColumnSource.from_hit_field("evalue"),
    "direct_score": ColumnSource.from_hit_field("direct_score"),
    "query_length": ColumnSource.from_query_column("length"),
    "target_length": ColumnSource.from_target_column("length"),
    "query_coverage": ColumnSource(
        lambda rows: _compute_coverage(rows.hits, rows.query, "query"),
        hit_fields=["alignment_summary"],
        query_columns=["length"],
    ),
    "target_coverage": ColumnSource(
        lambda rows: _compute_coverage(rows.hits, rows.target, "target"),
        hit_fields=["alignment_summary"],
        target_columns=["length"],
        target_arrays=["size"],
    ),
    "query_description": ColumnSource.from_query_column("description"),
    "target_description": ColumnSource.from_target_column("description"),
    "query_taxon": ColumnSource(lambda rows: _take_taxa(rows.query), query_columns=["description"]),
    "target_taxon": ColumnSource(
        lambda rows: _take_taxa(rows.target), target_columns=["description"]
    ),
    "target_label": ColumnSource(lambda rows: rows.target_labels),
    "target_label_name": ColumnSource(
        lambda rows: get_label_names(rows.target_labels, rows.database.label_names)
    ),
    "query_domains": ColumnSource(
        lambda rows: format_protein_domains(rows.query.proteins).take(rows.query.protein_index),
        query_columns=["segments", DOMAINS_COLUMN],
    ),
    "query_disordered": ColumnSource(
        lambda rows: format_disordered(rows.query.proteins, rows.database.head).take(
            rows.query.protein_index
        ),
        query_columns=["segments", DOMAINS_COLUMN, "length"],
    ),
    **{name: ColumnSource.from_summary_field(name) for name in _SUMMARY_NAMES},
    **{name: ColumnSource.from_alignment_column(name) for name in _PER_COLUMN_NAMES},
}


@dataclass(frozen=True)
class HitTableBuilder:
    """Formats hits as a table with the columns `column_names`."""

    column_names: Sequence[str]

    @staticmethod
    def from_option(
        columns: Sequence[str] | None, space: VectorSpace, aligned: bool = False
    ) -> "HitTableBuilder":
        """Validate the option `columns`; see `parse_column_option`.

        `space` is what ranks the hits, and `aligned` says whether the learned aligner runs.
        """
        default_names: Sequence[str] = (
            DEFAULT_PAIR_COLUMNS if space == DCT else DEFAULT_STRUCTURE_COLUMNS
        )
        if aligned:
            default_names = DEFAULT_ALIGNED_COLUMNS
        names = parse_column_option(columns, default_names, HIT_COLUMNS)
        for name in names:
            if name in ALIGNMENT_COLUMNS and space == DCT:
                raise UsageError(f"the column {name} needs the ranking by structure, not by DCT")
            if name in CONFIDENCE_COLUMNS and not aligned:
                raise UsageError(f"the column {name} needs search --align")
        return HitTableBuilder(names)

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([(name, HIT_COLUMNS[name]) for name in self.column_names])

    @property
    def request(self) -> OutputRequest:
        """What `build_table` needs from the earlier stages."""
        return OutputRequest(
            hit_fields={name for source in self._sources for name in source.hit_fields},
            target_columns={name for source in self._sources for name in source.target_columns},
            target_arrays={name for source in self._sources for name in source.target_arrays},
        )

    @property
    def query_columns(self) -> list[str]:
        """The stored columns that `build_table` needs of the queries."""
        return sorted({name for source in self._sources for name in source.query_columns})

    @property
    def _sources(self) -> list[ColumnSource]:
        return [COLUMN_SOURCES[name] for name in self.column_names]

    def build_table(self, hits: Hits, records: HitRecords) -> pa.Table:
        """Return a row for each of `hits`. NaN becomes null."""
        schema = self.schema
        if len(hits) == 0:
            return schema.empty_table()
        rows = HitRows(
            hits,
            records.select_queries(hits),
            records.select_targets(hits),
            self.column_names,
            records.database,
        )
        arrays = [
            pa.array(source.compute(rows), field.type, from_pandas=True)
            for source, field in zip(self._sources, schema, strict=True)
        ]
        return pa.table(arrays, schema=schema)
