"""Loads the models of a `ModelSpec` at first use, so that a job with nothing to embed needs none."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from dctgpu.core.callbacks import ResidueCallback, ignore_progress
from dctgpu.core.errors import ModelError
from dctgpu.core.iterators import pair_results
from dctgpu.core.proteins import Proteins
from dctgpu.database.manifest import Provenance
from dctgpu.execution.model_spec import ModelSpec

if TYPE_CHECKING:
    from dctgpu.alignment.profile_store import ProfileStore
    from dctgpu.pipeline import Pipeline


def load_pipeline(spec: ModelSpec) -> "Pipeline":
    """Load the language model and the structure head of `spec` onto its device."""
    from dctgpu.core.device import choose_device, get_device_name
    from dctgpu.esm2.checkpoint import load_checkpoint
    from dctgpu.pipeline import Pipeline

    checkpoint = load_checkpoint(spec.runtime.model or spec.config.model)
    if checkpoint.digest != spec.config.weights:
        raise ModelError(f"{checkpoint.name} is not the database's model, {spec.config.model}")
    runtime = spec.runtime
    previous = spec.previous_provenance
    recorded_configs = None
    if previous and previous.device == get_device_name(choose_device(runtime)):
        runtime = replace(runtime, batch_tokens=runtime.batch_tokens or previous.batch_tokens)
        recorded_configs = previous.kernel_configs
    return Pipeline.load(
        checkpoint, spec.config.method, runtime, spec.head, spec.repr_layers, recorded_configs
    )


class ModelLoader:
    """One process's loaded models.

    Args:
        spec: What to load. Its runtime must name a single device.
        on_progress: Receives the residue count of each batch that is embedded.
    """

    def __init__(self, spec: ModelSpec, on_progress: ResidueCallback = ignore_progress) -> None:
        self.spec = spec
        self.on_progress = on_progress

    @cached_property
    def pipeline(self) -> "Pipeline":
        pipeline = load_pipeline(self.spec)
        self.on_progress(0)  # starts the progress tracker's clock
        return pipeline

    @cached_property
    def profile_store(self) -> "ProfileStore":
        from dctgpu.alignment.profile_store import ProfileStore

        assert self.spec.aligner
        return ProfileStore(self.pipeline, self.spec.aligner)

    @property
    def provenance(self) -> Provenance:
        """How this loader's results are computed. Reading it loads the pipeline."""
        from dctgpu.core.device import choose_precision, get_device_name

        return Provenance(
            device=get_device_name(self.pipeline.device),
            precision=choose_precision(self.spec.runtime, self.pipeline.device),
            batch_tokens=self.pipeline.batch_tokens,
            kernel_configs=dict(self.pipeline.model.kernel_configs),
        )

    def embed_records(self, records: pa.Table) -> Proteins:
        """Return `records`, a table with a `sequence` column, with their domains and vectors."""
        (proteins,) = self.embed_tables([records])
        return proteins

    def embed_tables(self, tables: Iterable[pa.Table]) -> Iterator[Proteins]:
        """Yield `embed_records` of each table. On a GPU, one starts before the previous is yielded."""
        # Empty tables bypass the pipeline, so that they do not load the model.
        for is_empty, group in groupby(tables, lambda records: len(records) == 0):
            if is_empty:
                yield from map(_create_empty_proteins, group)
                continue
            for records, proteins in pair_results(self._run_pipeline, group):
                columns = records.columns + proteins.table.columns
                names = records.column_names + proteins.table.column_names
                yield replace(proteins, table=pa.table(columns, names))

    def _run_pipeline(self, tables: Iterable[pa.Table]) -> Iterator[Proteins]:
        sequence_lists = (records["sequence"].to_pylist() for records in tables)
        return self.pipeline.run_chunks(sequence_lists, self.on_progress, self.spec.keep_resident)


def _create_empty_proteins(records: pa.Table) -> Proteins:
    table = records.append_column("segments", pa.array([], pa.list_(pa.string())))
    return Proteins(table, np.zeros(1, np.int64), {})
