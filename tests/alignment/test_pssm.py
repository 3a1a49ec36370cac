from itertools import product

import torch
from hypothesis import given
from hypothesis import strategies as st

from dctgpu.alignment.parameters import PSSM_BLEND
from dctgpu.alignment.pssm import blend_pssm_scores
from dctgpu.alignment.residue_types import AMINO_ACIDS, encode_residues
from dctgpu.kernels.mea_align import ResidueScores, ScoringScheme

sequences = st.text("ACWYXU", min_size=1, max_size=6)


def create_random_inputs(sequence):
    """Return the residue scores, the PSSM and the residue types of `sequence`."""
    length = len(sequence)
    scores = ResidueScores(torch.randn(length, 2), torch.zeros(length, 3))
    pssm = torch.rand(length, len(AMINO_ACIDS)) * 4 - 2
    return scores, pssm, torch.from_numpy(encode_residues([sequence]))


def get_log_odds(pssm_row, residue):
    return pssm_row[AMINO_ACIDS.index(residue)] if residue in AMINO_ACIDS else 0


@given(sequences, sequences)
def test_each_pssm_scores_the_other_sequences_residue(query, target):
    torch.manual_seed(0)
    query_scores, query_pssm, query_types = create_random_inputs(query)
    target_scores, target_pssm, target_types = create_random_inputs(target)
    scoring = ScoringScheme(torch.tensor(3.0), query_scores, target_scores)
    blended = blend_pssm_scores(scoring, query_pssm, query_types, target_pssm, target_types)

    assert blended.logit_scale == scoring.logit_scale * PSSM_BLEND.match_weight
    original = query_scores.extra_features @ target_scores.extra_features.T
    actual = blended.query.extra_features @ blended.target.extra_features.T
    for i, j in product(range(len(query)), range(len(target))):
        log_odds = get_log_odds(query_pssm[i], target[j]) + get_log_odds(target_pssm[j], query[i])
        expected = PSSM_BLEND.match_weight * original[i, j] + PSSM_BLEND.pssm_weight * log_odds
        assert abs(actual[i, j] - expected) < 1e-5
