import numpy as np
import pytest
import torch

from dctgpu.alignment import pairwise
from dctgpu.alignment.contact_neighbors import reindex_contact_neighbors
from dctgpu.alignment.layout import CONTACT_NEIGHBOR_COLUMNS
from dctgpu.core.ragged import expand_ragged
from tests.helpers.synthetic import create_random_aligner


def drop_contacts_between_regions(profiles):
    """As `ProfileStore.load_regions` does; the alignment score requires it."""
    region_indices, positions = expand_ragged(np.diff(profiles.offsets))
    keys = torch.from_numpy(1000 * region_indices + positions)
    neighbors = profiles.profile[:, CONTACT_NEIGHBOR_COLUMNS]
    neighbors[:] = reindex_contact_neighbors(neighbors, keys)


def test_results_do_not_depend_on_the_batch_size(monkeypatch):
    aligner = create_random_aligner([30, 45, 20], torch.device("cpu"), torch.float32)
    drop_contacts_between_regions(aligner.queries)  # which are also the targets
    expected = aligner.align(is_local=False)
    expected_scores = aligner.compute_alignment_score()
    monkeypatch.setattr(pairwise, "CPU_BATCH_CELLS", 2 * pairwise.MIN_BUDGETED_LENGTH**2)
    assert len(list(aligner._iterate_batches())) == 5
    actual = aligner.align(is_local=False)
    np.testing.assert_array_equal(actual.offsets, expected.offsets)
    np.testing.assert_array_equal(actual.query_positions, expected.query_positions)
    np.testing.assert_array_equal(actual.target_positions, expected.target_positions)
    assert actual.bits == pytest.approx(expected.bits, abs=1e-3)
    assert aligner.compute_alignment_score() == pytest.approx(expected_scores, abs=1e-3)
