"""The resumable job that `search` and `annotate` share."""

from dataclasses import replace

import pyarrow as pa

from dctgpu.core.config import Runtime
from dctgpu.database.reader import Database
from dctgpu.execution.model_spec import ModelSpec, add_aligner
from dctgpu.execution.progress import ProgressCallback
from dctgpu.execution.query_job import MAX_CHUNK_PROTEINS, ProcessChunk, QueryJob, compute_digest
from dctgpu.formats.record_reader import RecordReader
from dctgpu.formats.text import PathLike
from dctgpu.retrieval.searcher import HitSearcher

MAX_CHUNK_HITS = 1 << 20  # limits an input chunk's query count times k
MAX_ALIGNED_CHUNK_PROTEINS = 4096


def create_query_spec(database: Database, runtime: Runtime) -> ModelSpec:
    """Return the specification that embeds queries as the proteins of `database` were embedded."""
    return ModelSpec(database.config, runtime, database.head)


def create_search_job(
    searcher: HitSearcher,
    source: Database | RecordReader,
    process_chunk: ProcessChunk,
    schema: pa.Schema,
    runtime: Runtime,
    progress: ProgressCallback | None,
    *options: object,
) -> QueryJob:
    """Return a job that applies `process_chunk`, which returns tables of `schema`, to `source`.

    `options` are all other values that decide the rows; saved rows are reused only if they match.
    """
    database = searcher.database
    settings = (
        searcher.space,
        searcher.k,
        searcher.max_evalue,
        searcher.index_shards,
        searcher.probes,
        searcher.filters,
        searcher.sensitive,
        searcher.subset and searcher.subset.compute_digest(),
        database.manifest.label_names,
        searcher.scorer.sequence_scorer and searcher.scorer.sequence_scorer.parameters,
        runtime.precision,
    )
    return QueryJob(
        source=source,
        spec=create_query_spec(database, runtime),
        process_chunk=process_chunk,
        empty_table=schema.empty_table(),
        identity=compute_digest(
            database.config, database.manifest.chunks, schema.names, settings, options
        ),
        progress=progress,
        max_chunk_proteins=min(max(MAX_CHUNK_HITS // searcher.k, 1), MAX_CHUNK_PROTEINS),
    )


def add_aligner_to_job(job: QueryJob, aligner: PathLike | None) -> QueryJob:
    """Return `job` with the weights in the file `aligner`, by default the bundled ones."""
    spec = add_aligner(job.spec, aligner)
    assert spec.aligner
    return replace(
        job,
        spec=spec,
        identity=f"{job.identity} {spec.aligner.digest}",
        max_chunk_proteins=min(job.max_chunk_proteins, MAX_ALIGNED_CHUNK_PROTEINS),
    )
