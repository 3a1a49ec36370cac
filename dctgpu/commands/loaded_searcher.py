"""`Searcher`: `search` with the model and the database kept loaded between calls."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from threading import Lock
from typing import Any

import pyarrow as pa

from dctgpu.commands.search import stream_search
from dctgpu.commands.temporary_database import open_as_database
from dctgpu.core.config import Runtime
from dctgpu.database.loaded import load_database
from dctgpu.database.reader import Database
from dctgpu.execution.devices import select_first_device
from dctgpu.execution.inputs import OpenedSource, ProteinSource, open_query
from dctgpu.execution.model_loader import ModelLoader
from dctgpu.execution.query_job import QueryJob
from dctgpu.formats.arguments import validate_argument_types

# Searched once, which loads the model and compiles the kernels. It is ubiquitin.
_WARM_UP_QUERY = "MQIFVKTLTGKTITLEVEPSDTIENVKAKIQDKEGIPPDQQRLIFAGKQLEDGRTLSDYNIQKESTLHLVLRLRGG"
_DOMAIN_MODEL_COLUMNS = {"query_domains", "query_disordered"}


class Searcher:
    """Searches one database many times, with the same rows as `search`.

    Create a new one after the database has changed. Calls from several threads run one at a time.

    Args:
        database: The targets, as in `search`. Sequences are embedded once, here.
        unfinished: Admit an unfinished database.
        runtime: As in `search`. Of several devices, the first is used.
        options: Any other keyword arguments of `search`, such as `k`, `evalue` or `taxon`.
    """

    @validate_argument_types
    def __init__(
        self,
        database: ProteinSource,
        *,
        unfinished: bool = False,
        runtime: Runtime = Runtime(),
        **options: Any,
    ) -> None:
        self._runtime = select_first_device(runtime)
        self._unfinished = unfinished
        self._options = _freeze_options(options)
        progress = options.get("progress")
        targets = open_as_database(database, "database", None, unfinished, runtime, progress)
        self.database = load_database(targets)
        self._lock = Lock()
        self._loader: ModelLoader | None = None
        self._cached_job: tuple[dict[str, Any], QueryJob] | None = None
        job = self._prepare_job(open_query([_WARM_UP_QUERY], unfinished), self._options)
        self._run_job(replace(job, empty_result_warning=None, progress=None))

    def __repr__(self) -> str:
        return f"<Searcher of {self.database.path}: {len(self.database):,} proteins>"

    def search(self, query: ProteinSource, **options: Any) -> pa.Table:
        """Return the hits of `query`. `options` replace those of the searcher, for this call."""
        source = open_query(query, self._unfinished)
        with self._lock:
            return self._run_job(
                self._prepare_job(source, self._options | _freeze_options(options))
            )

    def _prepare_job(self, source: OpenedSource, options: dict[str, Any]) -> QueryJob:
        """Reuse the last job if its options are the same, with its scorers, taxa and vectors."""
        # The job for queries that are a database, or become one, depends on that database.
        is_reusable = not isinstance(source, Database) and not options.get("reciprocal_best")
        if is_reusable and self._cached_job and self._cached_job[0] == options:
            return replace(self._cached_job[1], source=source)
        job = stream_search(source, self.database, runtime=self._runtime, **options)
        if is_reusable:
            self._cached_job = options, job
        return job

    def _run_job(self, job: QueryJob) -> pa.Table:
        aligner = job.spec.aligner
        loaded_aligner = self._loader and self._loader.spec.aligner
        lacks_aligner = aligner and not (loaded_aligner and loaded_aligner.digest == aligner.digest)
        if self._loader is None or lacks_aligner:
            self._loader = ModelLoader(job.spec)
        needs_domains = not _DOMAIN_MODEL_COLUMNS.isdisjoint(job.empty_table.column_names)
        with nullcontext() if needs_domains else _skip_domain_model(self._loader):
            return pa.concat_tables(job.run(loader=self._loader))


@contextmanager
def _skip_domain_model(loader: ModelLoader) -> Iterator[None]:
    """Hits depend only on RecCut's segments, and the model takes a fifth of one query's search."""
    head = loader.pipeline.head
    if head is None:
        yield
        return
    boundary_model = head.boundary_model
    head.boundary_model = None
    try:
        yield
    finally:
        head.boundary_model = boundary_model


def _freeze_options(options: dict[str, Any]) -> dict[str, Any]:
    """Copy lists and arrays into tuples, which the caller cannot change and `==` can compare."""
    return {
        name: tuple(value)
        if isinstance(value, Iterable) and not isinstance(value, str | bytes)
        else value
        for name, value in options.items()
    }
