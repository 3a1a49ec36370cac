"""The vectors of some proteins as tensors, on the device that scores them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from dctgpu.core.device import upload
from dctgpu.core.proteins import Proteins


@dataclass(frozen=True)
class DeviceProteins:
    """As in `Proteins`, protein `p` has the rows `offsets[p]:offsets[p + 1]` of each array.

    A row is a segment. A protein's last segment is its whole chain.
    """

    offsets: Tensor
    arrays: dict[str, Tensor]

    @staticmethod
    def from_host(proteins: Proteins, device: torch.device) -> "DeviceProteins":
        """The kernels need row-major arrays. On a CPU, those are not copied."""
        arrays = {
            name: upload(np.ascontiguousarray(array), device)
            for name, array in proteins.arrays.items()
        }
        return DeviceProteins(upload(proteins.offsets, device), arrays)

    @staticmethod
    def concatenate(batches: Sequence["DeviceProteins"]) -> "DeviceProteins":
        if len(batches) == 1:
            return batches[0]
        segment_counts = torch.cat([batch.offsets.diff() for batch in batches])
        arrays = {
            name: torch.cat([batch.arrays[name] for batch in batches]) for name in batches[0].arrays
        }
        return DeviceProteins(pad(segment_counts.cumsum(0), (1, 0)), arrays)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def device(self) -> torch.device:
        return self.offsets.device

    def select_arrays(self, array_names: Iterable[str]) -> "DeviceProteins":
        return DeviceProteins(self.offsets, {name: self.arrays[name] for name in array_names})

    def take(self, protein_indices: Tensor) -> "DeviceProteins":
        """Copy the proteins `protein_indices`, in that order."""
        starts = self.offsets[protein_indices]
        segment_counts = self.offsets[protein_indices + 1] - starts
        offsets = pad(segment_counts.cumsum(0), (1, 0))
        rows = (starts - offsets[:-1]).repeat_interleave(segment_counts)
        rows += torch.arange(len(rows), device=self.device)
        arrays = {name: array.index_select(0, rows) for name, array in self.arrays.items()}
        return DeviceProteins(offsets, arrays)

    @cached_property
    def protein_index(self) -> Tensor:
        """The protein of each segment."""
        segment_count = len(next(iter(self.arrays.values())))
        return torch.repeat_interleave(self.offsets.diff(), output_size=segment_count)

    @cached_property
    def domain_counts(self) -> Tensor:
        """For each segment: its protein's count of RecCut domains, or 0 for a whole chain."""
        domain_counts = (self.offsets.diff() - 1)[self.protein_index]
        return domain_counts.index_fill_(0, self.offsets[1:] - 1, 0)


@dataclass(frozen=True)
class SegmentSelection:
    """The segments `rows` of `proteins`, for example one for each hit."""

    proteins: DeviceProteins
    rows: Tensor

    def take_array(self, name: str) -> Tensor:
        return self.proteins.arrays[name].index_select(0, self.rows)

    def deduplicate(self) -> tuple["SegmentSelection", Tensor]:
        """Return the distinct segments, and the index of each of `rows` among them."""
        rows, inverse_index = self.rows.unique(return_inverse=True)
        return SegmentSelection(self.proteins, rows), inverse_index
