import random
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch

from dctgpu.core.weights import Weights, add_prefix
from dctgpu.retrieval.combined_score import (
    BLOSUM_SCORE,
    PROFILE_SCORE,
    QUANTILE_P_VALUES,
    VectorEvidence,
    get_null_fit_prefix,
    load_combined_score,
)
from dctgpu.retrieval.sequence_pairs import MIN_SIGNIFICANT_BITS
from dctgpu.retrieval.sequence_scoring import SequenceScorer
from tests.helpers.support import PROTEINS


def score_pairs(queries, targets):
    """Return the BLOSUM62 sequence score of each query with the target of the same index."""
    scorer = SequenceScorer.from_codebook(None)
    encoded = [
        scorer.aligner.encode_proteins(pa.table({"sequence": sequences}), torch.device("cpu"))
        for sequences in (queries, targets)
    ]
    indices = np.arange(len(queries))
    return scorer.score_pairs(*encoded, indices, indices).numpy()


@pytest.mark.parametrize("parameters", [PROFILE_SCORE, BLOSUM_SCORE])
def test_p_values_pass_through_the_quantiles_and_keep_falling(parameters):
    statistics = torch.tensor([*parameters.null_quantiles, 100, 600], dtype=torch.float64)
    log_p_values = parameters.compute_log_p_values(statistics)
    assert log_p_values[:-2].exp().tolist() == pytest.approx(QUANTILE_P_VALUES, abs=0, rel=1e-9)
    assert (log_p_values.diff() < 0).all()


def test_a_head_scores_by_its_own_null_fit_and_an_older_one_by_the_default():
    fitted = replace(BLOSUM_SCORE, null_slope=1.1, null_quantiles=tuple(range(8)))
    tensors = add_prefix(fitted.export_null_fit(), get_null_fit_prefix(has_profile_codes=False))
    head = Weights.from_tensors(tensors, "structure", model_digest="")
    assert load_combined_score(head, has_profile_codes=False) == fitted
    assert load_combined_score(head, has_profile_codes=True) == PROFILE_SCORE


def compute_p_value(vector_bits, min_score_bias, sequence_score, reversed_bits=0):
    values = torch.tensor([vector_bits, min_score_bias, sequence_score, reversed_bits]).double()[
        :, None
    ]
    statistic = PROFILE_SCORE.compute_statistics(VectorEvidence(*values[:2]), *values[2:])
    return PROFILE_SCORE.compute_log_p_values(statistic).exp().item()


def test_vectors_alone_list_a_folded_domain_but_are_never_highly_significant():
    assert compute_p_value(12, 0, sequence_score=-8) < 1e-3
    assert compute_p_value(12, 0.1, sequence_score=-8) > 0.05
    assert compute_p_value(12, 0, sequence_score=-8, reversed_bits=30) > 0.05
    assert compute_p_value(40, 0, sequence_score=-100) > 1e-5
    assert compute_p_value(12, 0.1, sequence_score=40) < 1e-10


@pytest.mark.parametrize("length", [40, 600])
def test_shuffled_proteins_score_near_zero_at_any_length(length):
    rng = random.Random(0)
    residues = "".join(PROTEINS.values())
    sequences = ["".join(rng.choices(residues, k=length)) for _ in range(600)]
    scores = score_pairs(sequences[:300], sequences[300:])
    assert abs(np.median(scores)) < 2
    assert scores.max() < MIN_SIGNIFICANT_BITS


def test_unrelated_coiled_coils_are_insignificant_and_a_copy_of_one_is_significant():
    rng = random.Random(0)
    heptad = ["LLIVMA" if position in "ad" else "EEKKQRDNSAT" for position in "abcdefg"]
    coils = ["".join(rng.choice(choices) for choices in heptad * 40) for _ in range(21)]
    assert score_pairs(coils[:-1], coils[1:]).max() < MIN_SIGNIFICANT_BITS
    assert score_pairs(coils, coils).min() > 100
