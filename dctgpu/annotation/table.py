"""Formats regions and their best hits as the table of `annotate`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from dctgpu.annotation.best_hits import BestHits
from dctgpu.annotation.reference_labels import ReferenceLabels, fill_missing_labels
from dctgpu.annotation.regions import Regions
from dctgpu.core.device import download
from dctgpu.core.proteins import Proteins
from dctgpu.formats.annotation_columns import (
    ANNOTATION_COLUMNS,
    BEST_HIT_COLUMNS,
    DISORDERED,
    UNANNOTATED,
)
from dctgpu.retrieval.hit_table import HitTableBuilder, get_label_names
from dctgpu.retrieval.hits import OutputRequest

_LABEL_COLUMNS = ("label", "label_name", "probability")
_STORED_QUERY_COLUMNS = {
    "query": "id",
    "query_length": "length",
    "query_description": "description",
}


def create_annotation_schema(column_names: Sequence[str]) -> pa.Schema:
    return pa.schema([(name, ANNOTATION_COLUMNS[name]) for name in column_names])


@dataclass(frozen=True)
class BestHitFormatter:
    """Computes those of `column_names` that describe a hit, and the label."""

    column_names: Sequence[str]
    reference: ReferenceLabels

    @cached_property
    def _hit_table_builder(self) -> HitTableBuilder:
        names = [name for name in self.column_names if name in BEST_HIT_COLUMNS]
        return HitTableBuilder(list(dict.fromkeys(["target", "target_description", *names])))

    @property
    def request(self) -> OutputRequest:
        return self._hit_table_builder.request

    @property
    def schema(self) -> pa.Schema:
        return create_annotation_schema([*self._hit_table_builder.column_names, *_LABEL_COLUMNS])

    def build_table(self, regions: Regions, best_hits: BestHits) -> pa.Table:
        """Return a row of `schema` for each of `regions`, which is null without a hit."""
        hits = best_hits.hits
        table = self._hit_table_builder.build_table(hits, best_hits.records)
        columns = {name: table[name].combine_chunks() for name in table.column_names}
        region_index = download(hits.query)
        for name in {"query_start", "query_end"} & columns.keys():
            columns[name] = regions.convert_positions(region_index, columns[name].to_numpy())
        if "target_label" in columns or "target_label_name" in columns:  # may be given, not stored
            columns["target_label"] = self.reference.take_labels(download(hits.target))
            columns["target_label_name"] = get_label_names(
                columns["target_label"], self.reference.names
            )
        columns["label"] = fill_missing_labels(
            best_hits.labels, columns["target_description"], columns["target"]
        )
        columns["label_name"] = get_label_names(best_hits.labels, self.reference.names)
        columns["probability"] = pa.array(best_hits.probabilities, from_pandas=True)
        hit_rows = pc.index_in(pa.array(range(len(regions))), pa.array(region_index))
        return pa.table(columns, schema=self.schema).take(hit_rows)


def build_annotation_table(
    proteins: Proteins, regions: Regions, hit_table: pa.Table, column_names: Sequence[str]
) -> pa.Table:
    """`hit_table` has a row for each of `regions`. A column without values is null."""
    columns = dict(zip(hit_table.column_names, hit_table.columns, strict=True))
    for name, stored_name in _STORED_QUERY_COLUMNS.items():
        if name == "query" or name in column_names:
            columns[name] = proteins.table[stored_name].take(regions.protein_index)
    columns["query_domain"] = regions.intervals.to_text()
    columns["domain_id"] = pc.binary_join_element_wise(columns["query"], regions.names, "_")
    labels = columns["label"].fill_null(UNANNOTATED)
    columns["label"] = pc.if_else(regions.is_disordered, DISORDERED, labels)
    for name in ("label_name", "probability"):
        columns[name] = pc.if_else(regions.is_disordered, None, columns[name])
    if "query_sequence" in column_names:
        segment_indices = proteins.offsets[regions.protein_index]
        extracted = proteins.extract_domains(regions.intervals, segment_indices).table
        if "sequence" in extracted.column_names:
            columns["query_sequence"] = extracted["sequence"]
    schema = create_annotation_schema(column_names)
    arrays = [columns.get(field.name, pa.nulls(len(regions), field.type)) for field in schema]
    return pa.table(arrays, schema=schema)
