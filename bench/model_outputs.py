"""Databases of the sets that the heads are trained and scored on, built from cached model outputs.

The cache is that of `dctgpu train --cache`, so a new head needs no new forward pass.
"""

import shutil
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from bench.datasets import OUTPUT_CACHE, WORK_DIRECTORY, write_scope_fasta
from dctgpu import Database
from dctgpu.core.config import DCTDOMAIN_CONFIG, Method, Runtime
from dctgpu.core.weights import Weights, get_bundled_weights_path
from dctgpu.database.compact import ChunkContents, write_new_database
from dctgpu.esm2.checkpoint import load_checkpoint
from dctgpu.execution.chunk_reader import read_records
from dctgpu.execution.model_loader import ModelLoader
from dctgpu.execution.model_spec import ModelSpec
from dctgpu.pipeline import Pipeline
from dctgpu.training.output_cache import add_cache
from tests.helpers.synthetic_databases import write_synthetic_database


def load_cached_pipeline(repr_layers: Collection[int]) -> Pipeline:
    pipeline = Pipeline.load(
        load_checkpoint("t30"), Method(), Runtime(device="cpu"), None, repr_layers
    )
    return add_cache(pipeline, OUTPUT_CACHE, DCTDOMAIN_CONFIG)


def build_from_outputs(fasta: Path, head_path: Path | None = None) -> Path:
    """Return the database that `build-db` would write, up to float16's rounding.

    `head_path` is by default the bundled head.
    """
    head = Weights.read(head_path or get_bundled_weights_path("structure"), "structure")
    config = replace(DCTDOMAIN_CONFIG, head=head.digest)
    path = WORK_DIRECTORY / f"{fasta.name.split('.')[0]}-{head.digest}.dctdb"
    records = read_records(fasta)
    if path.exists():
        names = ["id", "sequence"]
        stored = Database(path).read(names, ()).table
        if stored.select(names).equals(records.select(names)):
            return path
        shutil.rmtree(path)
    loader = ModelLoader(ModelSpec(config, Runtime(), head))
    loader.pipeline = add_cache(loader.pipeline, OUTPUT_CACHE, config)
    write_new_database(path, config, head, [ChunkContents(loader.embed_records(records))])
    return path


def build_scope_database(split: str) -> Path:
    return build_from_outputs(write_scope_fasta(split))


def build_synthetic_database(segment_count: int, segments_per_protein: int, seed: int = 0) -> Path:
    """Derive the vectors from those of SCOPe40 `val`, unless the database exists already."""
    path = WORK_DIRECTORY / f"synthetic_{segment_count}_{segments_per_protein}_{seed}.dctdb"
    if not path.exists():
        source = build_scope_database("val")
        write_synthetic_database(path, source, segment_count, segments_per_protein, seed)
    return path
