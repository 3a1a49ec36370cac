from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dctgpu.kernels.mea_align import (
    NO_KMER,
    MeaParameters,
    PairBatch,
    ResidueFeatures,
    ResidueScores,
    ScoringScheme,
    mea_align,
)
from dctgpu.kernels.traceback import UNALIGNED
from tests.helpers.backends import expect_backend

PARAMETERS = MeaParameters(
    relative_threshold=0.5,
    max_threshold=0.35,
    posterior_floor=0.03,
    contact_weight=1.0,
    kmer_match_bonus=6.0,
)


def align_features(backend, query_features, target_features, gap_score, parameters):
    """Align one pair. Every residue has the same gap scores, and one contact 3 residues later."""

    def create_residues(features):
        contacts = torch.tensor([3, 0.9]).repeat(len(features), 1)
        kmers = torch.full((len(features), 1), NO_KMER, dtype=torch.int32)
        return ResidueFeatures(features, contacts, kmers)

    def create_scores(features):
        gaps = torch.full((len(features), 3), gap_score)
        return ResidueScores(torch.zeros(len(features), 2), gaps)

    batch = PairBatch(
        query=create_residues(query_features),
        target=create_residues(target_features),
        starts=torch.tensor([[0, 0]]),
        lengths=torch.tensor([[len(query_features), len(target_features)]], dtype=torch.int32),
    )
    scoring = ScoringScheme(
        torch.tensor(1.0), create_scores(query_features), create_scores(target_features)
    )
    with expect_backend(backend, mea_align):
        return mea_align(batch, scoring, scoring, parameters)


@given(
    length=st.integers(20, 200), deletion_length=st.integers(0, 9), match_score=st.integers(8, 20)
)
def test_duplicate_with_a_deletion_has_high_posteriors(length, deletion_length, match_score):
    remaining = torch.cat([torch.arange(5), torch.arange(5 + deletion_length, length)])
    one_hot = torch.eye(length, 200)

    result = align_features("cpu", match_score * one_hot, one_hot[remaining], -2.0, PARAMETERS)

    assert result.target_index[0, remaining].tolist() == list(range(len(remaining)))
    assert result.posteriors[0, remaining].min() > 0.9
    assert result.posteriors.sum() <= len(remaining)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_threshold_is_relative_to_the_mean_posterior(backend):
    """A residue with four equal matches is aligned if it is alone, but not beside unique matches."""
    parameters = replace(PARAMETERS, relative_threshold=0.6, contact_weight=0.0)
    features = 4 * torch.eye(8)

    def align_residue_types(query, target):
        result = align_features(backend, features[query], features[target], 0.0, parameters)
        return result.target_index[0].tolist()

    assert align_residue_types([0], [0, 0, 0, 0]) != [UNALIGNED]
    assert align_residue_types([0, 2, 3, 4], [0, 0, 0, 0, 1, 2, 3, 4]) == [UNALIGNED, 5, 6, 7]
