import numpy as np
import pytest

from dctgpu.annotation.repeat_domains import cut_protein, find_repeats
from tests.helpers.sequence_pairs import create_sequence_pairs
from tests.helpers.support import PROTEINS

KINASE = PROTEINS["KAD_TREPA"]


def cut_domains(domain_sizes, *repeats):
    """Return each new domain's text, its RecCut domain, and whether it keeps that one's vectors."""
    domains = cut_protein(np.repeat(np.arange(len(domain_sizes)), domain_sizes), repeats)
    if domains is None:
        return None
    texts = domains.intervals.to_text().to_pylist()
    return list(zip(texts, domains.segment_indices, domains.has_vectors, strict=True))


def test_reccut_domains_stay_if_each_copy_has_its_own():
    assert cut_domains([55, 65, 100], [(0, 60), (60, 120)]) is None


@pytest.mark.parametrize(
    ("domain_sizes", "parents"), [([130], [0, 0]), ([40, 60, 30], [0, 1])], ids=["joined", "split"]
)
def test_copies_replace_reccut_domains_and_include_short_linkers(domain_sizes, parents):
    expected = [("1-65", parents[0], True), ("66-130", parents[1], True)]
    assert cut_domains(domain_sizes, [(65, 125), (5, 60)]) == expected


def test_only_the_larger_part_of_a_reccut_domain_keeps_its_vectors():
    copies = [(100, 130), (130, 160)]
    expected = [("1-100,161-200", 0, True), ("101-130", 0, False), ("131-160", 0, False)]
    assert cut_domains([200], copies) == expected
    expected = [("1-70", 0, True), ("71-100", 1, False), ("101-130", 1, True), ("131-160", 1, True)]
    assert cut_domains([70, 90], copies) == expected


def test_the_copies_of_a_better_reference_exclude_those_that_overlap_them():
    domains = cut_domains([200], [(0, 50), (50, 100)], [(10, 60), (100, 150), (150, 200)])
    assert [text for text, _, _ in domains] == ["1-50", "51-100", "101-150", "151-200"]


def test_a_copy_covers_most_of_the_reference():
    reference = KINASE[:100]
    queries = [reference[:70] * 2, reference[:40] * 2, reference[50:] + reference[:50], reference]
    pairs = create_sequence_pairs(*((query, reference) for query in queries))
    assert find_repeats(pairs, np.array([[0, 100]] * 4)) == {0: [[(0, 70), (70, 140)]]}
