import random

import numpy as np
import pytest

from dctgpu.core.alignments import Alignments, compute_related_probabilities
from dctgpu.formats.alignments import format_alignments
from dctgpu.retrieval.sequence_fallback import (
    apply_sequence_fallback,
    unmask_low_complexity_proteins,
)
from tests.helpers.sequence_pairs import create_sequence_pairs
from tests.helpers.support import PROTEINS

KINASE = PROTEINS["KAD_TREPA"]
ISOMERASE = PROTEINS["TPIS_MYCHR"]
MUTANT = "".join(letter if index % 3 else "A" for index, letter in enumerate(KINASE[:100]))


def apply_to_diagonal(query, target, bits, is_local=True, shift=0):
    """Return the row for a learned alignment without gaps, whose posteriors are 0.5."""
    positions = np.arange(min(len(query), len(target) - shift))
    confidence = np.full(len(positions), compute_related_probabilities(bits) / 2, np.float32)
    offsets = np.array([0, len(positions)])
    learned = Alignments(offsets, positions, positions + shift, confidence, np.array([float(bits)]))
    pairs = unmask_low_complexity_proteins(create_sequence_pairs((query, target)))
    alignments, is_replaced = apply_sequence_fallback(learned, pairs, is_local)
    (row,) = format_alignments(alignments, [query], [target]).to_pylist()
    return {**row, "is_replaced": is_replaced[0]}


def test_a_learned_alignment_stays_if_its_score_is_far_higher():
    assert not apply_to_diagonal(KINASE, MUTANT, bits=300, shift=5)["is_replaced"]
    row = apply_to_diagonal(KINASE, MUTANT, bits=3, shift=5)
    assert row["query_start"] == row["target_start"]
    assert row["bits"] > 70


def test_a_semiglobal_alignment_that_agrees_keeps_its_columns_and_gains_the_bits():
    target = MUTANT + ISOMERASE[:40]
    local = apply_to_diagonal(KINASE, target, bits=3)
    semiglobal = apply_to_diagonal(KINASE, target, bits=3, is_local=False)
    assert local["target_end"] < 110
    assert semiglobal["cigar"] == "140M"
    assert semiglobal["bits"] == local["bits"]
    assert semiglobal["confidence"] == pytest.approx(0.5)
    assert apply_to_diagonal(KINASE, target, bits=3, is_local=False, shift=5)["is_replaced"]


@pytest.mark.parametrize("is_local", [False, True])
def test_a_long_insertion_before_a_short_end_is_one_gap(is_local):
    target = KINASE[:-30] + ISOMERASE + KINASE[-30:]
    row = apply_to_diagonal(KINASE, target, bits=400, is_local=is_local)
    assert (row["alignment_length"], row["gap_openings"], row["mismatches"]) == (len(target), 1, 0)


def test_confidence_falls_at_the_ends_of_an_ungapped_block():
    sequence = f"A{KINASE[40:70]}A"
    row = apply_to_diagonal(sequence, sequence, bits=0)
    assert row["column_confidence"] == f"8{'9' * 30}8"  # A scores 2 bits


def test_unrelated_low_complexity_proteins_keep_their_learned_score():
    rng = random.Random(0)
    for alphabet in ("Q", "NNQS", "KKRRA", "X"):
        query, target = ("".join(rng.choices(alphabet, k=200)) for _ in range(2))
        assert apply_to_diagonal(query, target, bits=1)["bits"] == 1
