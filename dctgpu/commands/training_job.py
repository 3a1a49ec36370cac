"""What the three `train` commands share: reading the training set, and running a job to a file."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import torch
from torch import Tensor

from dctgpu.core.config import EmbeddingConfig, Runtime
from dctgpu.core.errors import InputError
from dctgpu.core.weights import Tensors, Weights
from dctgpu.execution.chunk_reader import read_records
from dctgpu.execution.inputs import ProteinSource
from dctgpu.execution.model_loader import ModelLoader
from dctgpu.execution.model_spec import ModelSpec, create_embedding_config, scale_layers
from dctgpu.execution.progress import ProgressCallback, ProgressTracker
from dctgpu.execution.record_sets import RecordSet
from dctgpu.execution.stream_inputs import list_input_files
from dctgpu.formats.memory_lists import LabelSource
from dctgpu.formats.output import open_output
from dctgpu.formats.text import PathLike
from dctgpu.training.alignments import AlignedPair
from dctgpu.training.output_cache import add_cache
from dctgpu.training.tables import (
    TM_THRESHOLDS,
    ScoredPairs,
    cluster_by_tm_score,
    list_pair_tables,
    read_label_levels,
    read_pair_tables,
)
from dctgpu.training.tm_network import TmPairs

MIN_TRAINING_SEQUENCES = 20
MAX_TRAINING_SEQUENCES = 200_000
FEATURE_LAYERS = (24, 27, 29)  # of t30: the input of the structure head and of the aligner


@dataclass(frozen=True)
class TrainingSet:
    """Sequences, and what is known about pairs of them. Pairs hold indices into `sequences`."""

    sequences: list[str]
    tm_pairs: TmPairs | None  # None if no table has TM-scores
    alignments: list[AlignedPair]
    levels: Tensor  # (4, sequences): the index of each one's class, fold, superfamily and family
    pairs_name: str  # of the first table of pairs, for messages
    pair_paths: list[PathLike]


def read_training_records(fasta: ProteinSource, max_count: int) -> dict[str, str]:
    """Return the sequences by id. Raise InputError for too few, or more than `max_count`."""
    record_set = RecordSet(fasta, "fasta")
    if not MIN_TRAINING_SEQUENCES <= len(record_set) <= max_count:
        raise InputError(
            f"{record_set.name}: this training takes {MIN_TRAINING_SEQUENCES} to {max_count:,} "
            "sequences"
        )
    records = record_set.take(np.arange(len(record_set)))
    return dict(zip(records["id"].to_pylist(), records["sequence"].to_pylist(), strict=True))


def read_sequences(source: ProteinSource | None, parameter: str) -> list[str]:
    """Return the sequences of an optional input."""
    return [] if source is None else read_records(source, parameter)["sequence"].to_pylist()


def read_training_set(
    fasta: ProteinSource, pairs: ScoredPairs, labels: LabelSource | None
) -> TrainingSet:
    """Read the arguments of `train`. Without `labels`, the levels come from clustering `pairs`."""
    records = read_training_records(fasta, MAX_TRAINING_SEQUENCES)
    ids = list(records)
    sequences = list(records.values())
    tables = list_pair_tables(pairs)
    tm_pairs, alignments = read_pair_tables(tables, ids, list(map(len, sequences)))
    if labels is None:
        levels = cluster_by_tm_score(tm_pairs or _score_as_same_fold(alignments), len(ids))
    else:
        levels = read_label_levels(labels, ids)
    pair_paths = list_input_files(*tables.values())
    return TrainingSet(sequences, tm_pairs, alignments, levels, next(iter(tables)), pair_paths)


def _score_as_same_fold(alignments: list[AlignedPair]) -> TmPairs:
    query, target = torch.tensor([pair.sequence_indices for pair in alignments]).T
    return TmPairs(query, target, torch.full((len(alignments),), TM_THRESHOLDS[0]))


@dataclass(frozen=True)
class TrainingJob:
    """The model, the cache and the output of one training command. See `open_training_job`."""

    config: EmbeddingConfig
    layers: list[int]  # whose hidden states the job trains on
    runtime: Runtime
    progress: ProgressCallback | None
    cache_directory: Path | None
    output_file: IO[bytes]

    def create_loader(self, head: Weights | None, sequences: Iterable[str]) -> ModelLoader:
        """Return a loader with this structure `head`. `sequences` are all that it will embed."""
        residue_count = sum(map(len, sequences))
        tracker = ProgressTracker(self.progress, lambda: residue_count)
        layers = set(self.layers)
        if (
            self.cache_directory
        ):  # the same layers for every kind of training, which share the cache
            layers.update(scale_layers(FEATURE_LAYERS, self.config, self.runtime))
        spec = ModelSpec(self.config, self.runtime, head, sorted(layers))
        loader = ModelLoader(spec, tracker.add_residues)
        if self.cache_directory:
            loader.pipeline = add_cache(loader.pipeline, self.cache_directory, self.config)
        return loader

    def write_weights(self, tensors: Tensors, kind: str) -> None:
        """Write `tensors`, by their stored names, as weights of this `kind` for the job's model."""
        self.output_file.write(Weights.from_tensors(tensors, kind, self.config.weights).data)


@contextmanager
def open_training_job(
    output: PathLike,
    inputs: Sequence[object],
    t30_layers: Sequence[int],
    *,
    cache: PathLike | None,
    force: bool,
    runtime: Runtime,
    progress: ProgressCallback | None,
) -> Iterator[TrainingJob]:
    """Open `output`, which may not be a file of `inputs`; restore torch's random state on exit.

    `t30_layers` are scaled to the model's depth. The keywords are those of `train`.
    """
    with open_output(output, force, list_input_files(*inputs)) as file, torch.random.fork_rng([]):
        config = create_embedding_config(None, runtime)
        yield TrainingJob(
            config=config,
            layers=scale_layers(t30_layers, config, runtime),
            runtime=runtime,
            progress=progress,
            cache_directory=Path(cache) if cache else None,
            output_file=file,
        )
