"""The aligner's hand-set scoring constants: one frozen dataclass for each score."""

from dataclasses import dataclass, replace

from dctgpu.kernels.mea_align import MeaParameters

# Maximum expected accuracy (MEA) alignment, for the alignments that are printed.
PRINTED_MEA = MeaParameters(
    relative_threshold=0.6,
    max_threshold=0.35,  # below 0.5, so that a gap with two possible positions gets one of them
    posterior_floor=0.03,
    contact_weight=1.5,
    kmer_match_bonus=6.0,
)
# For the alignment score, improbable columns may still show shared contacts.
RANKING_MEA = replace(PRINTED_MEA, relative_threshold=0.1)


@dataclass(frozen=True)
class AlignmentScoreWeights:
    """The weights of the term that `search --align` adds to a hit's structure score.

    score = (bits * bit score + sum over columns of posterior * (1 + blosum * BLOSUM62 score))
            / (sqrt(query length * target length) + length_offset)
            + contact_overlap * cosine of the two aligned contact maps
    """

    bits: float = 1.5
    blosum: float = 0.5
    contact_overlap: float = 1.7
    length_offset: int = 50  # residues; a short match is less significant
    # Added to each map's squared norm, so that two maps cannot match by their only contact.
    contact_pseudocount: int = 10


@dataclass(frozen=True)
class PssmBlend:
    """The match score of printed alignments, for residues i and j.

    score = match_weight * learned match score + pssm_weight * (PSSM_i[type_j] + PSSM_j[type_i])
    """

    match_weight: float = 0.7  # below 1, since the two scores are correlated
    pssm_weight: float = 0.175


@dataclass(frozen=True)
class LowComplexityParameters:
    """bias = max(0, mean score of all pairs in a window, coil_weight * mean score of coil pairs)."""

    window_radius: int = 8
    coil_period: int = 7  # the separation of a coil pair: one heptad
    coil_window_radius: int = 20  # the window is longer than the helices of a globular domain
    coil_weight: float = 0.7


ALIGNMENT_SCORE_WEIGHTS = AlignmentScoreWeights()
PSSM_BLEND = PssmBlend()
LOW_COMPLEXITY = LowComplexityParameters()
