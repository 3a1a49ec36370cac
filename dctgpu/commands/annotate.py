"""`annotate`: a label for each domain, from its best significant reference."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pyarrow as pa

from dctgpu.annotation.annotator import Annotator
from dctgpu.annotation.best_hits import CANDIDATE_COUNT, RegionSearcher
from dctgpu.annotation.probability import MAX_RUNNER_UP_EVALUE
from dctgpu.annotation.published import CANDIDATES_PER_DOMAIN, PUBLISHED_SCHEMA, PublishedAnnotator
from dctgpu.annotation.reference_labels import ReferenceLabels
from dctgpu.annotation.table import create_annotation_schema
from dctgpu.commands.search_job import add_aligner_to_job, create_search_job
from dctgpu.core.config import Runtime
from dctgpu.core.errors import DatabaseError, InputError, UsageError
from dctgpu.core.proteins import Proteins
from dctgpu.database.id_lookup import find_proteins
from dctgpu.database.reader import Database, open_database
from dctgpu.execution.eager import make_eager
from dctgpu.execution.inputs import ProteinSource, open_query
from dctgpu.execution.model_loader import ModelLoader
from dctgpu.execution.progress import ProgressCallback
from dctgpu.execution.query_job import QueryJob
from dctgpu.execution.side_outputs import DetailRequest
from dctgpu.execution.stream_inputs import declare_inputs
from dctgpu.formats.annotation_columns import ANNOTATION_COLUMNS, DEFAULT_ANNOTATION_COLUMNS
from dctgpu.formats.column_option import parse_column_option
from dctgpu.formats.columns import ALIGNMENT_COLUMNS, CONFIDENCE_COLUMNS
from dctgpu.formats.id_lists import get_list_name
from dctgpu.formats.memory_lists import LabelSource, load_labels
from dctgpu.formats.text import PathLike
from dctgpu.retrieval.searcher import HitSearcher, SearchBackend
from dctgpu.retrieval.vector_space import DCT, Rank

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _AnnotateChunk:
    """Turns one input chunk's proteins into rows. It implements `DetailedChunk`."""

    command: ClassVar[str] = "annotate"
    annotator: Annotator
    column_names: Sequence[str]
    align: bool

    @property
    def target_database(self) -> Database:
        return self.annotator.region_searcher.searcher.database

    def __call__(self, proteins: Proteins, loader: ModelLoader) -> pa.Table:
        return self.compute_details(proteins, loader, DetailRequest())[0]

    def compute_details(
        self, proteins: Proteins, loader: ModelLoader, request: DetailRequest
    ) -> tuple[pa.Table, pa.Table]:
        known_names = [name for name in request.column_names if name in ANNOTATION_COLUMNS]
        details = self.annotator.annotate_proteins(
            proteins,
            loader.spec.runtime,
            list(dict.fromkeys([*self.column_names, *known_names])),
            loader.profile_store if self.align else None,
        )
        return details.select(self.column_names), details


@dataclass(frozen=True)
class _PublishedChunk:
    annotator: PublishedAnnotator

    def __call__(self, proteins: Proteins, loader: ModelLoader) -> pa.Table:
        return self.annotator.annotate_proteins(proteins, loader.spec.runtime)


@declare_inputs("query", "labels", "aligner")
def stream_annotate(
    query: ProteinSource,
    database: PathLike | Database,
    *,
    labels: LabelSource | None = None,
    evalue: float = 0.01,
    columns: Sequence[str] | None = None,
    align: bool = False,
    aligner: PathLike | None = None,
    published: bool = False,
    rank: Rank | None = None,
    engine: SearchBackend = "auto",
    unfinished: bool = False,
    runtime: Runtime = Runtime(),
    progress: ProgressCallback | None = None,
) -> QueryJob:
    """A row for each domain and disordered region of each query, with its best hit within `evalue`.

    The domains are those of `domains`, refined by significant alignments. `labels` maps reference
    ids to labels, and takes precedence over the stored ones; a reference without a label is labeled
    by its description. `published` gives a row for each RecCut domain instead, with fewer columns.
    The other options are those of `search`.
    """
    column_names = parse_column_option(columns, DEFAULT_ANNOTATION_COLUMNS, ANNOTATION_COLUMNS)
    if published and (columns or align):
        raise UsageError("--columns and --align cannot be used with --published")
    if aligner and not align:
        raise UsageError("--aligner needs --align")
    if not align and (names := [name for name in column_names if name in CONFIDENCE_COLUMNS]):
        raise UsageError(f"the column {names[0]} needs --align")
    targets = open_database(database, unfinished)
    source = open_query(query, unfinished)
    searcher = HitSearcher.from_options(
        targets, source, CANDIDATES_PER_DOMAIN, rank, evalue, engine
    )
    if searcher.scorer.null_model is None:
        raise DatabaseError(f"{targets.path}: without E-values no hit can be called significant")
    if searcher.space == DCT:
        _reject_alignment_options(align, column_names)
    reference = _load_reference_labels(targets, labels)
    label_identity = (
        reference.given_indices.to_pylist(),
        reference.given_labels.to_pylist(),
        reference.names,
    )
    if published:
        published_chunk = _PublishedChunk(PublishedAnnotator(searcher, reference))
        return create_search_job(
            searcher, source, published_chunk, PUBLISHED_SCHEMA, runtime, progress, label_identity
        )
    searcher = replace(
        searcher,
        k=min(CANDIDATE_COUNT, len(targets)),
        max_evalue=max(evalue, MAX_RUNNER_UP_EVALUE),
    )
    chunk = _AnnotateChunk(
        Annotator(RegionSearcher(searcher, reference, evalue)), column_names, align
    )
    schema = create_annotation_schema(column_names)
    job = create_search_job(
        searcher, source, chunk, schema, runtime, progress, label_identity, evalue
    )
    return add_aligner_to_job(job, aligner) if align else job


annotate = make_eager(stream_annotate)


def _reject_alignment_options(align: bool, column_names: Sequence[str]) -> None:
    if align:
        raise UsageError("--align needs the ranking by structure, not by DCT")
    for name in column_names:
        if name in ALIGNMENT_COLUMNS and name not in DEFAULT_ANNOTATION_COLUMNS:
            raise UsageError(f"the column {name} needs the ranking by structure, not by DCT")


def _load_reference_labels(database: Database, source: LabelSource | None) -> ReferenceLabels:
    """Keep the labels of the ids that are in `database`, and warn of the others."""
    if source is None:
        return ReferenceLabels.from_database(database, {}, {})
    table = load_labels(source)
    source_name = get_list_name(source, "labels")
    ids = list(table.labels)
    protein_indices = find_proteins(database, ids)
    if (protein_indices < 0).all():
        raise InputError(f"{source_name}: none of its ids is in {database.path}")
    unknown_rows = np.flatnonzero(protein_indices[1:] < 0) + 1  # the first row may be a header
    if len(unknown_rows):
        log.warning(
            "%s: ids not in %s: %d, such as %s",
            source_name,
            database.path,
            len(unknown_rows),
            ids[unknown_rows[0]],
        )
    labels = dict(zip(protein_indices.tolist(), table.labels.values(), strict=True))
    labels.pop(-1, None)
    return ReferenceLabels.from_database(database, labels, table.names)
