"""Pairs of records to align, shared by `align` and `plot alignment`."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import torch

from dctgpu.alignment.pairwise import PairwiseAligner
from dctgpu.alignment.profile_store import ProfileStore
from dctgpu.alignment.profiles import PackedProfiles
from dctgpu.core.config import MAX_ALIGNED_CELLS, MAX_ALIGNED_RESIDUES, Runtime
from dctgpu.core.errors import InputError
from dctgpu.core.ragged import Ints
from dctgpu.execution.model_loader import load_pipeline
from dctgpu.execution.model_spec import ModelSpec, add_aligner, create_embedding_config
from dctgpu.formats.text import PathLike
from dctgpu.retrieval.sequence_fallback import unmask_low_complexity_proteins
from dctgpu.retrieval.sequence_pairs import SequencePairs
from dctgpu.retrieval.sequence_scoring import SequenceScorer


@dataclass(frozen=True)
class RecordPairs:
    """Pair `n` is row `query_indices[n]` of `queries` with row `target_indices[n]` of `targets`.

    Both tables have the columns `id`, `sequence` and `length`.
    """

    queries: pa.Table
    targets: pa.Table
    query_indices: Ints
    target_indices: Ints

    @property
    def query_lengths(self) -> Ints:
        return _get_lengths(self.queries)[self.query_indices]

    @property
    def target_lengths(self) -> Ints:
        return _get_lengths(self.targets)[self.target_indices]

    def take(self, pair_indices: Ints) -> "RecordPairs":
        """Return the pairs `pair_indices`, in that order."""
        return replace(
            self,
            query_indices=self.query_indices[pair_indices],
            target_indices=self.target_indices[pair_indices],
        )

    def validate_lengths(self) -> None:
        """Raise `InputError` for the first pair that is too long to align."""
        query_lengths = self.query_lengths
        target_lengths = self.target_lengths
        is_too_long = np.maximum(query_lengths, target_lengths) > MAX_ALIGNED_RESIDUES
        is_too_long |= query_lengths * target_lengths > MAX_ALIGNED_CELLS
        if is_too_long.any():
            pair_index = is_too_long.argmax()
            query_id = self.queries["id"][self.query_indices[pair_index]]
            target_id = self.targets["id"][self.target_indices[pair_index]]
            raise InputError(
                f"{query_id} and {target_id} are too long to align: the limits are "
                f"{MAX_ALIGNED_RESIDUES:,} residues each, and {MAX_ALIGNED_CELLS:,} for their product"
            )

    def create_aligner(self, store: ProfileStore) -> PairwiseAligner:
        """Embed the sequences that `store` lacks, and return an aligner for these pairs."""
        queries, query_indices = _load_profiles(store, self.queries, self.query_indices)
        targets, target_indices = _load_profiles(store, self.targets, self.target_indices)
        return store.create_aligner(queries, targets, query_indices, target_indices)

    def encode_sequences(self, device: torch.device) -> SequencePairs:
        """Return these pairs for Smith-Waterman, by BLOSUM62: no embedding can mislead that."""
        query_rows, query_indices = np.unique(self.query_indices, return_inverse=True)
        target_rows, target_indices = np.unique(self.target_indices, return_inverse=True)
        pairs = SequencePairs.from_tables(
            SequenceScorer.from_codebook(None),
            self.queries.take(query_rows),
            self.targets.take(target_rows),
            query_indices,
            target_indices,
            device,
        )
        return unmask_low_complexity_proteins(pairs)


def create_profile_store(aligner: PathLike | None, runtime: Runtime) -> ProfileStore:
    """Load the language model and the weights file `aligner` (None: the bundled weights)."""
    spec = add_aligner(ModelSpec(create_embedding_config(None, runtime), runtime), aligner)
    assert spec.aligner
    return ProfileStore(load_pipeline(spec), spec.aligner, average_masked_flanks=True)


def _get_lengths(records: pa.Table) -> Ints:
    return np.asarray(records["length"], np.int64)


def _load_profiles(
    store: ProfileStore, records: pa.Table, row_indices: Ints
) -> tuple[PackedProfiles, Ints]:
    """Return the profiles of the distinct rows, and the profile index of each of `row_indices`."""
    distinct_indices, inverse_index = np.unique(row_indices, return_inverse=True)
    distinct_records = records.take(distinct_indices)
    start_rows = store.add_sequences(distinct_records["sequence"].to_pylist())
    return store.load_regions(start_rows, _get_lengths(distinct_records)), inverse_index
