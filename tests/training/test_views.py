import torch

from dctgpu.training.examples import SegmentExamples
from dctgpu.training.views import (
    Occurrence,
    Views,
    find_domains_in_chains,
    sample_truncations,
    select_view_examples,
)
from tests.helpers.synthetic import create_random_sequences


def test_every_copy_of_a_domain_is_found_in_a_longer_chain():
    first, second, other = create_random_sequences([30, 40, 50])
    similar = first[:-1] + ("A" if first[-1] != "A" else "C")
    chains = [other, first, f"{first}GS{second}{first}"]
    views = find_domains_in_chains([first, second, similar], chains)
    assert views.sequences == chains[2:]
    assert views.occurrences == [(0, 0, 30, 0), (0, 32, 72, 1), (0, 72, 102, 0)]


def test_a_truncation_is_most_of_its_domain():
    domains = create_random_sequences([20, 60, 100, 250, 400])
    views = sample_truncations(domains, seed=0)
    assert sorted(occurrence.domain_index for occurrence in views.occurrences) == [1, 2, 3]
    for sequence_index, start, stop, domain_index in views.occurrences:
        truncation = views.sequences[sequence_index][start:stop]
        assert truncation in domains[domain_index]
        assert 0.49 < len(truncation) / len(domains[domain_index]) < 0.86


def test_a_segment_stands_for_the_domain_that_it_overlaps_by_half():
    """The second chain has a discontinuous segment, an inserted one, and the whole chain."""
    examples = SegmentExamples(
        sequence=torch.tensor([0, 1, 1, 1]),
        size=torch.tensor([50, 70, 30, 100]),
        features=torch.arange(4),
        fingerprint=torch.empty(4),
        interval_count=torch.tensor([1, 2, 1, 1]),
        intervals=torch.tensor([[0, 50], [0, 40], [70, 100], [40, 70], [0, 100]]),
    )
    occurrences = [Occurrence(0, 0, 20, 5), Occurrence(1, 38, 75, 6), Occurrence(1, 0, 100, 7)]
    selected = select_view_examples(Views(["", ""], occurrences), examples)
    assert selected.features.tolist() == [2, 1, 3]
    assert selected.domain_index.tolist() == [6, 7, 7]
