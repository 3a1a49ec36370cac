"""The per-residue inputs of `PairwiseAligner`."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from dctgpu.alignment.contact_neighbors import compute_contact_map_norms
from dctgpu.alignment.layout import (
    CONTACT_NEIGHBOR_COLUMNS,
    LOCAL_TERM_COLUMNS,
    MATCH_FEATURE_COLUMNS,
    SELF_SCORE_TERM,
    get_term_columns,
)
from dctgpu.alignment.network import ScoringInputs
from dctgpu.alignment.parameters import ALIGNMENT_SCORE_WEIGHTS
from dctgpu.core.device import upload
from dctgpu.core.ragged import Floats, Ints
from dctgpu.kernels.mea_align import ResidueFeatures


@dataclass(frozen=True)
class PackedProfiles:
    """Some regions (sequences, windows or domains), end to end on the device."""

    profile: Tensor  # (residues, PROFILE_DIM); `layout` has the columns
    pssm: Tensor  # (residues, 20) bits
    kmers: Tensor  # (residues, 1) from `encode_kmers`
    residue_types: Tensor  # (residues,) from `encode_residues`
    low_complexity_bias: Tensor  # (residues,) bits
    offsets: Ints  # (regions + 1,)

    @property
    def device(self) -> torch.device:
        return self.profile.device

    @cached_property
    def contact_neighbors(self) -> Tensor:
        return self.profile[:, CONTACT_NEIGHBOR_COLUMNS].float()

    @cached_property
    def contact_map_norms(self) -> Floats:
        """The norm of each region's contact map, (regions,)."""
        offsets = torch.from_numpy(self.offsets)
        pseudocount = ALIGNMENT_SCORE_WEIGHTS.contact_pseudocount
        return compute_contact_map_norms(self.contact_neighbors, offsets, pseudocount).cpu().numpy()

    @cached_property
    def relative_positions(self) -> Tensor:
        """The center of each residue as a fraction of its region's length, (residues,)."""
        offsets = upload(self.offsets, self.device)
        lengths = offsets.diff()
        residue_count = len(self.profile)
        region_indices = torch.repeat_interleave(lengths, output_size=residue_count)
        positions = torch.arange(residue_count, device=self.device) - offsets[region_indices]
        return (positions + 0.5) / lengths[region_indices]

    def to_residue_features(self, dtype: torch.dtype) -> ResidueFeatures:
        """Return the inputs of `mea_align`, with match features of type `dtype`."""
        match_features = self.profile[:, MATCH_FEATURE_COLUMNS].to(dtype).contiguous()
        return ResidueFeatures(match_features, self.contact_neighbors, self.kmers)

    def get_scoring_inputs(self, is_local: bool) -> ScoringInputs:
        """Return the inputs of the local or of the semiglobal model."""
        return ScoringInputs(self.profile[:, get_term_columns(is_local)], self.relative_positions)

    def compute_bit_score_inputs(self) -> ScoringInputs:
        """Return the inputs of the local model, with the low-complexity bias subtracted."""
        terms = self.profile[:, LOCAL_TERM_COLUMNS].to(torch.float32, copy=True)
        terms[:, SELF_SCORE_TERM] -= self.low_complexity_bias
        return ScoringInputs(terms, self.relative_positions)
