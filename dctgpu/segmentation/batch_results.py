"""Collects the results of an input chunk's batches from the device, and restores the input order."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from dctgpu.core.device import upload
from dctgpu.core.intervals import Intervals, create_list_array, format_domain_columns
from dctgpu.core.proteins import PROFILE_COLUMN, Proteins, concatenate_proteins
from dctgpu.core.ragged import (
    Ints,
    compute_inverse_order,
    compute_offsets,
    create_binary_array,
    gather_ragged,
)
from dctgpu.core.weights import Tensors
from dctgpu.esm2.scheduler import SequenceChunk
from dctgpu.segmentation.domain_model import DomainAssignment


@dataclass(frozen=True)
class BatchResult:
    """The pipeline's output for one batch, on the device."""

    offsets: Tensor  # (proteins + 1,) each protein's first residue
    protein: Tensor  # (segments,) index in the batch
    intervals: Tensor  # (intervals, 3) segment index, first residue, last residue
    arrays: Tensors  # those of `Proteins.arrays`, with a row for each segment
    domains: DomainAssignment | None = None  # None without a boundary model
    profile: Tensor | None = None  # (residues,) uint8 codes; None without a profile encoder


@dataclass(frozen=True)
class ChunkResults(SequenceChunk):
    """An input chunk in progress. `sequences` are distinct, so that duplicates are computed once."""

    inverse_index: Ints  # for each input sequence, its index in `sequences`
    residue_counts: Ints  # for each of `sequences`, its length times its occurrences
    # These three have an item for each finished batch.
    batch_indices: list[Ints] = field(default_factory=list)
    batch_domains: list[Proteins] = field(default_factory=list)
    batch_arrays: list[Tensors] = field(default_factory=list)

    @staticmethod
    def from_sequences(sequences: Sequence[str]) -> "ChunkResults":
        encoded = pa.array(sequences).dictionary_encode()
        distinct = encoded.dictionary.to_pylist()
        inverse_index = np.asarray(encoded.indices, np.int64)
        lengths = np.fromiter(map(len, distinct), np.int64)
        return ChunkResults(distinct, inverse_index, np.bincount(inverse_index) * lengths)

    def add_batch(self, indices: Ints, result: BatchResult) -> None:
        """Record the `result` of the batch of `sequences` at `indices`."""
        self.batch_domains.append(download_domains(result))
        self.batch_indices.append(indices)
        self.batch_arrays.append(result.arrays)

    def assemble_proteins(
        self, indices: Ints, result: BatchResult, keep_resident: bool
    ) -> Proteins:
        """Return the recorded batches and this last one, in input order.

        The last is not recorded, so that it can be retried if this runs out of device memory.
        With `keep_resident`, the arrays also stay on the device.
        """
        domains = concatenate_proteins([*self.batch_domains, download_domains(result)])
        order = compute_inverse_order([*self.batch_indices, indices])[self.inverse_index]
        segment_order, _ = gather_ragged(domains.offsets, order)
        rows = upload(segment_order, result.protein.device)
        batch_arrays = [*self.batch_arrays, result.arrays]
        device_arrays = {
            name: torch.cat([arrays[name] for arrays in batch_arrays])[rows]
            for name in result.arrays
        }
        host_arrays = {name: array.cpu().numpy() for name, array in device_arrays.items()}
        resident = device_arrays if keep_resident else {}
        return replace(domains.take(order), arrays=host_arrays, resident=resident)


def download_domains(result: BatchResult) -> Proteins:
    """Return the segments, domains and profile of `result` as columns, without its arrays."""
    segment_offsets = compute_offsets(np.bincount(result.protein.cpu().numpy()))
    segment, first, last = result.intervals.cpu().numpy().T
    intervals = Intervals(compute_offsets(np.bincount(segment)), first, last)
    columns = {"segments": create_list_array(segment_offsets, intervals.to_text())}
    offsets = result.offsets.cpu().numpy()
    if domains := result.domains:
        labels = domains.labels.cpu().numpy()
        columns |= format_domain_columns(offsets, labels, domains.confidence.cpu().numpy())
    if result.profile is not None:
        columns[PROFILE_COLUMN] = create_binary_array(result.profile.cpu().numpy(), offsets)
    return Proteins(pa.table(columns), segment_offsets, {})
