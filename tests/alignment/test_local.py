import numpy as np
import pyarrow as pa
import pytest
from Bio import Align

from dctgpu.core.alignments import summarize_alignments
from dctgpu.core.ragged import flatten_strings
from dctgpu.retrieval.sequence_scoring import SequenceScorer
from tests.helpers.backends import CPU_DEVICE
from tests.helpers.synthetic import create_random_sequences

SCORER = SequenceScorer.from_codebook(None)
ALIGNER = SCORER.aligner
FIRST = np.array([0])
SECOND = np.array([1])
DOMAIN = "MFQQEVTITAPNGLHTRPAAQFVKEAKGFTSEITVTSNGKSASAKSLFKLQTLGLTQGTVVTISAEGEDEQKAVEHLVKLMAELE"


def encode(*sequences):
    return ALIGNER.encode_proteins(pa.table({"sequence": sequences}), CPU_DEVICE)


def summarize(query, target):
    proteins = encode(query, target)
    regions = proteins.list_regions(FIRST), proteins.list_regions(SECOND)
    alignments = ALIGNER.align_regions(proteins, proteins, *regions)
    letters, offsets = flatten_strings(pa.array([query, target]))
    (summary,) = summarize_alignments(alignments, letters, offsets[:1], letters, offsets[1:2])
    return summary


def compute_sequence_score(query, target):
    proteins = encode(query, target)
    return float(SCORER.score_pairs(proteins, proteins, FIRST, SECOND))


def test_a_deletion_has_exact_coordinates_and_the_score_of_biopython():
    target = "WWCC" + DOMAIN[:30] + DOMAIN[37:]
    summary = summarize(DOMAIN, target)
    scoring = ALIGNER.scoring
    oracle = Align.PairwiseAligner(
        mode="local",
        substitution_matrix=Align.substitution_matrices.load("BLOSUM62"),
        open_gap_score=-(scoring.gap_open + scoring.gap_extend) / scoring.blosum_weight,
        extend_gap_score=-scoring.gap_extend / scoring.blosum_weight,
    )
    assert summary["bits"] == pytest.approx(scoring.blosum_weight * oracle.score(DOMAIN, target))
    assert summary.tolist()[1:] == (78 / 85, 85, 0, 1, 1, 85, 5, 82)


def test_x_is_no_identity_and_no_evidence():
    sequence = DOMAIN[:40] + "X" * 15 + DOMAIN[40:]
    assert summarize(sequence, sequence)["identity"] == 0.85
    query, target = create_random_sequences([40, 40])
    assert compute_sequence_score(query + "X" * 60, "X" * 60 + target) < 5
    assert summarize("X" * 20, "X" * 20)["bits"] == 0


@pytest.mark.parametrize("unit", ["Q", "GPP", "LEAKIEELQARNDT"])
def test_a_repeat_adds_little_to_the_sequence_score(unit):
    repeat = (unit * 120)[:120]
    query, target = create_random_sequences([50, 50])
    self_score = compute_sequence_score(DOMAIN, DOMAIN)
    assert self_score > 150
    palindrome = repeat + repeat[::-1]
    assert compute_sequence_score(query + palindrome, palindrome + target) < 12


def test_an_alignment_extends_through_a_shared_masked_region():
    sequence = "Q" * 30 + DOMAIN + "SG" * 12
    assert summarize(sequence, sequence)["alignment_length"] == len(sequence)
