"""`domains`: each protein's domains."""

import logging
import os
from collections.abc import Iterable
from functools import partial

import numpy as np
import pyarrow as pa

from dctgpu.core.config import Method, Runtime
from dctgpu.core.errors import DatabaseError, UsageError
from dctgpu.core.intervals import DISORDERED_COLUMN, format_unassigned_intervals
from dctgpu.core.proteins import Proteins
from dctgpu.database.reader import Database
from dctgpu.execution.eager import make_eager
from dctgpu.execution.inputs import OpenedSource, ProteinSource, open_query
from dctgpu.execution.model_loader import ModelLoader
from dctgpu.execution.model_spec import ModelSpec, choose_head, create_embedding_config
from dctgpu.execution.progress import ProgressCallback
from dctgpu.execution.query_job import QueryJob, compute_digest
from dctgpu.execution.stream_inputs import declare_inputs
from dctgpu.formats.domain_lists import parse_domain_columns
from dctgpu.formats.domains import can_mark_disorder, create_domain_schema, format_domain_table
from dctgpu.formats.record_reader import RecordReader
from dctgpu.formats.text import PathLike

log = logging.getLogger(__name__)


@declare_inputs("source", "head")
def stream_domains(
    source: ProteinSource,
    *,
    published: bool = False,
    sequences: bool = False,
    lists: bool = False,
    predicted: bool | None = None,
    head: PathLike | None = None,
    method: Method | None = None,
    unfinished: bool = False,
    runtime: Runtime = Runtime(),
    progress: ProgressCallback | None = None,
) -> Iterable[pa.Table]:
    """A row for each protein of `source`. The chains of structure files are cut by their coordinates.

    `published` gives RecCut domains instead of the domain model's. `sequences` adds the column
    `domain_sequences`. `lists` gives list columns, as `parse_domain_columns` does. `predicted`
    says whether the structures' B-factors are pLDDT; by default each file decides. `head` and
    `method` replace the defaults, but not those of a database.
    """
    schema = create_domain_schema(with_boundaries=not published, with_sequences=sequences)
    opened = open_query(source, unfinished, "source")
    if isinstance(opened, RecordReader) and (paths := select_structure_files(opened)):
        # These import torch, which reading a database does not need.
        from dctgpu.commands.structure_domains import stream_structure_domains
        from dctgpu.core.device import set_thread_count

        if head:
            raise UsageError("--head cannot be used with structure files")
        set_thread_count(runtime)
        tables = stream_structure_domains(paths, method, published, schema, predicted)
        return (parse_domain_columns(table) for table in tables) if lists else tables
    reject_predicted_option(predicted)
    spec = create_domain_spec(opened, published, head, method, runtime)
    head_digest = spec.head and spec.head.digest
    identity = compute_digest(
        "domains", spec.config, head_digest, schema.names, runtime.precision, lists
    )
    marks_disorder = can_mark_disorder(spec.head)
    process_chunk = partial(_format_chunk, published, marks_disorder, schema, lists)
    empty_table = parse_domain_columns(schema.empty_table()) if lists else schema.empty_table()
    return QueryJob(opened, spec, process_chunk, empty_table, identity, progress)


domains = make_eager(stream_domains)


def reject_predicted_option(predicted: bool | None) -> None:
    """Raise `UsageError` if `predicted` was given for an input that is not a structure."""
    if predicted is not None:
        raise UsageError("--predicted and --no-predicted apply only to structure files")


def create_domain_spec(
    source: OpenedSource,
    published: bool,
    head: PathLike | None,
    method: Method | None,
    runtime: Runtime,
) -> ModelSpec:
    """Validate these options of `stream_domains`, and return the model and head that they select."""
    if isinstance(source, Database) and (head or method):
        raise UsageError(f"head and method cannot be changed for the database {source.path}")
    if head and published:
        raise UsageError("--head cannot be used with --published")
    config = (
        source.config if isinstance(source, Database) else create_embedding_config(method, runtime)
    )
    if published:
        return ModelSpec(config, runtime)
    weights = source.head if isinstance(source, Database) else choose_head(head, config)
    if not (weights and weights.has_prefix("boundaries")):
        name = source.path if isinstance(source, Database) else config.model
        log.warning("showing RecCut domains: %s has no head with a domain model", name)
    return ModelSpec(config, runtime, weights)


def select_structure_files(reader: RecordReader) -> list[str]:
    """Return the structure files. Their residue numbers do not mix with those of sequences."""
    structure_paths = reader.structure_paths
    fasta_paths = sorted(set(reader.paths) - set(structure_paths))
    if structure_paths and fasta_paths:
        structure_directories = set(map(os.path.dirname, structure_paths))
        is_beside_structures = set(map(os.path.dirname, fasta_paths)) <= structure_directories
        if set(fasta_paths) & set(reader.given_paths) or not is_beside_structures:
            raise UsageError("give structure files, or FASTA files, or one database")
        log.warning(
            "FASTA files beside the structures are not read: %d, such as %s",
            len(fasta_paths),
            fasta_paths[0],
        )
    return structure_paths


def _format_chunk(
    published: bool,
    marks_disorder: bool,
    schema: pa.Schema,
    has_lists: bool,
    proteins: Proteins,
    _loader: ModelLoader,
) -> pa.Table:
    if "domain_sequences" in schema.names and proteins.table["sequence"].null_count:
        raise DatabaseError("a database imported from an npz file has no sequences")
    intervals, domain_offsets = proteins.parse_domains(raw=published)
    records = proteins.table
    if marks_disorder:
        lengths = np.asarray(records["length"], np.int64)
        disordered = format_unassigned_intervals(intervals, domain_offsets, lengths)
        records = records.append_column(DISORDERED_COLUMN, disordered)
    table = format_domain_table(records, intervals.sort_intervals(), domain_offsets, schema)
    return parse_domain_columns(table) if has_lists else table
