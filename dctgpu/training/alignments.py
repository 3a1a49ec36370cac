"""What the aligner is trained on: reference alignments, and the network inputs of their sequences."""

from dataclasses import dataclass

from torch import Tensor

from dctgpu.kernels.mea_align import pad_rows


@dataclass(frozen=True)
class AlignedPair:
    """A reference alignment of two training sequences."""

    query_index: int
    target_index: int
    positions: Tensor  # (2, match columns), zero-based: in the query, and in the target

    @property
    def sequence_indices(self) -> tuple[int, int]:
        return self.query_index, self.target_index

    @property
    def column_count(self) -> int:
        return self.positions.shape[1]


@dataclass(frozen=True)
class PackedInputs:
    """The network inputs of the training sequences, end to end."""

    values: Tensor  # (residues, input dim) float16
    offsets: Tensor  # (sequences + 1,)

    @property
    def dim(self) -> int:
        return self.values.shape[1]

    def pad_crops(self, sequence_indices: Tensor, starts: Tensor, lengths: Tensor) -> Tensor:
        """Return (crops, max length, input dim). Each argument is (crops,)."""
        return pad_rows(self.values, self.offsets[sequence_indices] + starts, lengths)
