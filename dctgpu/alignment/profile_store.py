"""Embeds each distinct sequence once, and keeps its profile for the whole job."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dctgpu.alignment.contact_neighbors import reindex_contact_neighbors
from dctgpu.alignment.flanks import embed_with_masked_flanks
from dctgpu.alignment.kmers import encode_kmers
from dctgpu.alignment.layout import CONTACT_NEIGHBOR_COLUMNS, NETWORK_INPUT_COLUMNS, PROFILE_DIM
from dctgpu.alignment.low_complexity import compute_low_complexity_bias
from dctgpu.alignment.model import AlignerModel
from dctgpu.alignment.pairwise import PairwiseAligner
from dctgpu.alignment.profiles import PackedProfiles
from dctgpu.alignment.residue_types import AMINO_ACIDS, encode_residues
from dctgpu.alignment.row_buffer import RowBuffer
from dctgpu.core.device import upload
from dctgpu.core.ragged import Ints, compute_list_indices, compute_offsets
from dctgpu.core.weights import Weights
from dctgpu.database.records import hash_strings
from dctgpu.esm2.batching import Batch
from dctgpu.esm2.embedding import ModelOutput
from dctgpu.heads.null_model import NullDistribution
from dctgpu.pipeline import Pipeline

MAX_STORED_RESIDUES = 1 << 40  # the bound on a row in the key `region index * bound + row`
# The per-residue fields of `PackedProfiles`, with the type and shape in which a row is stored.
PROFILE_FIELDS = {
    "profile": (torch.float16, (PROFILE_DIM,)),
    "pssm": (torch.float16, (len(AMINO_ACIDS),)),
    "kmers": (torch.int32, (1,)),
    "residue_types": (torch.uint8, ()),
    "low_complexity_bias": (torch.float16, ()),
}


class ProfileStore:
    """The profiles that the aligner `weights` give for the embeddings of `pipeline`.

    With `average_masked_flanks`, short sequences are embedded as in `embed_with_masked_flanks`.
    """

    def __init__(
        self, pipeline: Pipeline, weights: Weights, average_masked_flanks: bool = False
    ) -> None:
        self._pipeline = pipeline
        self._average_masked_flanks = average_masked_flanks
        self._model = AlignerModel.from_tensors(weights.tensors, pipeline.device)
        self._rows = RowBuffer(PROFILE_FIELDS, pipeline.device)
        self._start_row_by_hash: dict[int, int] = {}

    @property
    def null_distribution(self) -> NullDistribution:
        """The distribution of structure score plus alignment score for unrelated pairs; on the CPU."""
        return self._model.null_distribution

    def add_sequences(self, sequences: Sequence[str]) -> Ints:
        """Embed those of `sequences` that are new, and return the first row of each one's profile."""
        device = self._pipeline.device
        hashes = hash_strings(list(sequences)).tolist()
        new_sequence_by_hash = {
            sequence_hash: sequence
            for sequence_hash, sequence in zip(hashes, sequences, strict=True)
            if sequence_hash not in self._start_row_by_hash
        }
        new_hashes = list(new_sequence_by_hash)
        new_sequences = list(new_sequence_by_hash.values())
        for indices, fields in self._pipeline.map_batches(new_sequences, self._compute_fields):
            batch_sequences = [new_sequences[index] for index in indices]
            fields["kmers"] = upload(encode_kmers(batch_sequences), device)
            fields["residue_types"] = upload(encode_residues(batch_sequences), device)
            offsets = len(self._rows) + compute_offsets(list(map(len, batch_sequences)))
            self._rows.append(fields)
            for index, start_row in zip(indices, offsets[:-1].tolist(), strict=True):
                self._start_row_by_hash[new_hashes[index]] = start_row
        return np.array([self._start_row_by_hash[sequence_hash] for sequence_hash in hashes])

    def load_regions(
        self, start_rows: Ints, lengths: Ints, interval_offsets: Ints | None = None
    ) -> PackedProfiles:
        """Return the profiles of some regions. Contacts that leave a region are dropped.

        Interval `n` has `lengths[n]` rows from `start_rows[n]` on. Region `n` consists of the
        intervals `interval_offsets[n]:interval_offsets[n + 1]`; by default each interval is a region.
        """
        device = self._pipeline.device
        if interval_offsets is None:
            interval_offsets = np.arange(len(lengths) + 1)
        row_offsets = compute_offsets(lengths)
        row_count = int(row_offsets[-1])
        interval_indices = torch.repeat_interleave(upload(lengths, device), output_size=row_count)
        row_shifts = upload(start_rows - row_offsets[:-1], device)
        rows = row_shifts[interval_indices] + torch.arange(row_count, device=device)
        fields = self._rows.take(rows)

        # These keys ascend, and those of different regions are too far apart for a contact.
        region_indices = upload(compute_list_indices(np.diff(interval_offsets)), device)
        keys = region_indices[interval_indices] * MAX_STORED_RESIDUES + rows
        contact_neighbors = fields["profile"][:, CONTACT_NEIGHBOR_COLUMNS]
        contact_neighbors[:] = reindex_contact_neighbors(contact_neighbors, keys)
        return PackedProfiles(**fields, offsets=row_offsets[interval_offsets])

    def create_aligner(
        self,
        queries: PackedProfiles,
        targets: PackedProfiles,
        query_indices: Ints,
        target_indices: Ints,
    ) -> PairwiseAligner:
        """Pair region `query_indices[n]` of `queries` with `target_indices[n]` of `targets`."""
        dtype = self._pipeline.model.dtype
        network = self._model.network
        return PairwiseAligner(network, dtype, queries, targets, query_indices, target_indices)

    def _compute_fields(self, batch: Batch) -> dict[str, Tensor]:
        """Return those of PROFILE_FIELDS that depend on the embeddings."""
        network = self._model.network
        input_features = self._model.input_encoder(self._embed_batch(batch))
        profile = network.compute_profile(input_features)
        bias = compute_low_complexity_bias(profile, batch.offsets, network.local_logit_scale)
        return {
            "profile": profile,
            "pssm": self._model.pssm_probe(input_features[:, NETWORK_INPUT_COLUMNS]),
            "low_complexity_bias": bias,
        }

    def _embed_batch(self, batch: Batch) -> ModelOutput:
        if self._average_masked_flanks:
            return embed_with_masked_flanks(self._pipeline, batch)
        return self._pipeline.embed(batch)
