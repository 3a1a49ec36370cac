"""Smith-Waterman alignment of stored proteins, by BLOSUM62 and their profile codes. No model runs.

    cell(i, j) = blosum_weight * BLOSUM62[x_i, y_j] + profile_weight * (pssm_i[y_j] + pssm_j[x_i])

A masked or unknown residue scores MASKED_SCORE against everything.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from dctgpu.alignment.blosum import get_amino_acid_matrix
from dctgpu.alignment.encoding import (
    ALPHABET_SIZE,
    MASKED_OFFSET,
    UNKNOWN_RESIDUE,
    ResidueArrays,
    encode_table,
    mask_low_complexity,
)
from dctgpu.alignment.residue_types import AMINO_ACIDS
from dctgpu.core.alignments import Alignments
from dctgpu.core.device import download, upload
from dctgpu.core.proteins import PROFILE_COLUMN
from dctgpu.core.ragged import Ints, compute_offsets
from dctgpu.heads.profile import NEUTRAL_CODE
from dctgpu.kernels.smith_waterman import (
    EncodedSequences,
    SubstitutionTables,
    smith_waterman_align,
    smith_waterman_scores,
)

SCORE_UNITS_PER_BIT = 8
MASKED_SCORE = -1  # in those units: an alignment can cross a masked region, but not end in one
# In printed alignments only, so that they extend through a masked region that both proteins have.
MASKED_IDENTITY_SCORE = 1


@dataclass(frozen=True, kw_only=True)
class LocalScoring:
    """The weights of a cell's score, and the cost of a gap of k residues, all in bits."""

    blosum_weight: float
    profile_weight: float
    gap_open: float  # a gap costs gap_open + k * gap_extend
    gap_extend: float


@dataclass(frozen=True)
class EncodedProteins:
    """Protein `p` has the residues `offsets[p]:offsets[p + 1]`."""

    residues: NDArray[np.uint8]  # masked, on the host
    offsets: Ints
    sequences: EncodedSequences  # on the device

    def list_regions(self, protein_index: Ints) -> Ints:
        """Return the start and the length of each of these proteins, (len(protein_index), 2)."""
        starts = self.offsets[protein_index]
        return np.stack([starts, self.offsets[protein_index + 1] - starts], 1)


@dataclass(frozen=True)
class LocalAligner:
    """A scoring scheme. Without a `codebook`, (codes, 20) in bits, it uses BLOSUM62 alone.

    Its methods take regions as from `EncodedProteins.list_regions`, one of each for a pair.
    """

    scoring: LocalScoring
    codebook: Tensor | None = None

    @property
    def stored_columns(self) -> list[str]:
        """The columns of a database that `encode_proteins` reads."""
        return ["sequence"] if self.codebook is None else ["sequence", PROFILE_COLUMN]

    def encode_proteins(self, table: pa.Table, device: torch.device) -> EncodedProteins:
        return self.mask_proteins(encode_table(table), device)

    def mask_proteins(self, arrays: ResidueArrays, device: torch.device) -> EncodedProteins:
        """Mask the low-complexity regions, and upload the proteins to `device`."""
        residues = mask_low_complexity(arrays.residues, arrays.offsets)
        codes = np.full_like(residues, NEUTRAL_CODE)
        if self.codebook is not None:
            assert arrays.codes is not None
            np.copyto(codes, arrays.codes, where=residues < UNKNOWN_RESIDUE)
        sequences = EncodedSequences(upload(residues, device), upload(codes, device))
        return EncodedProteins(residues, arrays.offsets, sequences)

    def compute_bits(
        self,
        queries: EncodedProteins,
        targets: EncodedProteins,
        query_regions: Ints,
        target_regions: Ints,
        reverse_queries: bool = False,
    ) -> Tensor:
        """Return each pair's optimal local score, as float64 on the device."""
        sequences = queries.sequences
        regions = np.concatenate([query_regions, target_regions], 1)
        if reverse_queries:
            sequences = EncodedSequences(sequences.residues.flip(0), sequences.codes.flip(0))
            regions[:, 0] = len(queries.residues) - query_regions.sum(1)
        device = sequences.device
        tables = self._create_tables(device, MASKED_SCORE)
        scores = smith_waterman_scores(
            sequences, targets.sequences, upload(regions, device), tables
        )
        return scores.double() / SCORE_UNITS_PER_BIT

    def align_regions(
        self,
        queries: EncodedProteins,
        targets: EncodedProteins,
        query_regions: Ints,
        target_regions: Ints,
    ) -> Alignments:
        """Return each pair's optimal local alignment, with positions in its two regions."""
        device = queries.sequences.device
        regions = upload(np.concatenate([query_regions, target_regions], 1), device)
        tables = self._create_tables(device, MASKED_IDENTITY_SCORE)
        scores, device_index = smith_waterman_align(
            queries.sequences, targets.sequences, regions, tables
        )
        bits = download(scores) / SCORE_UNITS_PER_BIT
        target_index = download(device_index)
        query_offsets = compute_offsets(query_regions[:, 1])
        # `Alignments` has a column for every pair, so one with no positive cell gets its first.
        target_index[query_offsets[:-1][bits == 0]] = 0
        (columns,) = (target_index >= 0).nonzero()
        offsets = np.searchsorted(columns, query_offsets)
        query_positions = columns - np.repeat(query_offsets[:-1], np.diff(offsets))
        confidence = np.zeros(len(columns), np.float32)
        return Alignments(offsets, query_positions, target_index[columns], confidence, bits)

    def _create_tables(
        self, device: torch.device, masked_identity_score: int
    ) -> SubstitutionTables:
        scoring = self.scoring
        blosum = get_amino_acid_matrix()
        unmasked = slice(len(AMINO_ACIDS))
        amino_acid = torch.arange(ALPHABET_SIZE) % MASKED_OFFSET
        is_identical = (amino_acid[:, None] == amino_acid) & (amino_acid != UNKNOWN_RESIDUE)
        residue_scores = torch.where(is_identical, masked_identity_score, MASKED_SCORE).short()
        residue_scores[unmasked, unmasked] = _quantize_bits(scoring.blosum_weight * blosum)
        code_count = 1 if self.codebook is None else len(self.codebook)
        profile_scores = torch.zeros(code_count, ALPHABET_SIZE, dtype=torch.int16)
        if self.codebook is not None:
            profile_scores[:, unmasked] = _quantize_bits(scoring.profile_weight * self.codebook)
        return SubstitutionTables(
            upload(residue_scores.numpy(), device),
            upload(profile_scores.numpy(), device),
            gap_open=round(scoring.gap_open * SCORE_UNITS_PER_BIT),
            gap_extend=round(scoring.gap_extend * SCORE_UNITS_PER_BIT),
        )


def _quantize_bits(bits: Tensor) -> Tensor:
    return (bits * SCORE_UNITS_PER_BIT).round().short()
