from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dctgpu import Method
from dctgpu.core.intervals import Intervals
from dctgpu.core.ragged import compute_list_indices, compute_offsets, gather_ragged
from dctgpu.kernels.cut_scores import cut_scores
from dctgpu.segmentation.contacts import Graph, add_backbone_edges, select_top_contacts
from dctgpu.segmentation.reccut import reccut
from dctgpu.segmentation.segments import list_intervals, list_segments
from tests.helpers import reference
from tests.helpers.backends import expect_backend
from tests.helpers.support import FAST_BACKENDS, GOLDEN, list_residues, needs_data

MAX_TEST_LENGTH = 260
BAND_WIDTH = 270


def create_batch_layout(lengths):
    """Return the proteins' offsets and each residue's protein index."""
    lengths = np.asarray(lengths)
    offsets = torch.from_numpy(compute_offsets(lengths))
    return offsets, torch.from_numpy(compute_list_indices(lengths))


def compute_domain_texts(contacts, lengths):
    """Return each protein's RecCut domains, as strings such as "178-350,1-56"."""
    offsets, protein_index = create_batch_layout(lengths)
    graph = add_backbone_edges(contacts, offsets, protein_index)
    raw_domains = reccut(graph, offsets, protein_index, Method())
    segments = list_segments(raw_domains, offsets, protein_index)
    segment, first, last = list_intervals(segments, offsets).numpy().T
    texts = Intervals(compute_offsets(np.bincount(segment)), first, last).to_text().to_pylist()
    domain_texts = []
    for start, stop in pairwise(compute_offsets(np.bincount(segments.protein))):
        has_whole_chain_segment = stop - start > 1
        domain_texts.append(texts[start : stop - 1 if has_whole_chain_segment else stop])
    return domain_texts


def select_small_examples(golden):
    """Return the four shortest multidomain proteins, and the four with a discontinuous domain."""
    by_length = np.argsort(golden["length"])
    multidomain = [index for index in by_length if ";" in golden["domains"][index]]
    discontinuous = [index for index in multidomain if "," in golden["domains"][index]]
    return np.array(multidomain[:4] + discontinuous[:4])


@needs_data
@pytest.mark.parametrize("backend", ["reference", *FAST_BACKENDS])
def test_domains_match_dctdomain(backend):
    golden = dict(np.load(GOLDEN / "reccut.npz"))
    # Only the CPU backend is fast enough for all proteins.
    selected = np.arange(400) if backend == "cpu" else select_small_examples(golden)
    lengths = golden["length"][selected]
    edges, edge_offsets = gather_ragged(golden["offset"], selected)
    base_offsets = np.repeat(compute_offsets(lengths)[:-1], np.diff(edge_offsets))
    low, high = torch.from_numpy(golden["pair"][edges].T + base_offsets)
    contacts = Graph(low, high, torch.from_numpy(golden["weight"][edges].astype(np.int64)))
    with expect_backend(backend, cut_scores):
        actual = compute_domain_texts(contacts, lengths)
    assert [";".join(domains) for domains in actual] == golden["domains"][selected].tolist()


def create_random_contact_map(length, rng, level_count):
    """Return a map with up to three domains, some discontinuous. A low `level_count` makes ties."""
    interval_labels = rng.integers(0, 3, 6)
    boundaries = np.sort(rng.integers(0, length, 5))
    labels = interval_labels[np.searchsorted(boundaries, np.arange(length))]
    probability = rng.random((length, length)) ** 8 * np.where(labels[:, None] == labels, 1, 0.3)
    return (np.floor(probability * level_count) / level_count).astype(np.float32)


def convert_to_band(contact_map):
    band = np.zeros((len(contact_map), BAND_WIDTH), np.float32)
    for residue, row in enumerate(contact_map):
        band[residue, : len(row) - residue] = row[residue:]
    return torch.from_numpy(band)


@given(
    lengths=st.lists(st.integers(5, MAX_TEST_LENGTH), min_size=1, max_size=4),
    level_count=st.sampled_from([1, 4, 10**6]),
    contacts_per_residue=st.sampled_from([0, 2.6, 9]),
    seed=st.integers(0, 99),
)
def test_batch_matches_recursive_reference_and_partitions_each_protein(
    lengths, level_count, contacts_per_residue, seed
):
    rng = np.random.default_rng(seed)
    contact_maps = [create_random_contact_map(length, rng, level_count) for length in lengths]
    contact_band = torch.cat([convert_to_band(contact_map) for contact_map in contact_maps])
    offsets, protein_index = create_batch_layout(lengths)
    contacts = select_top_contacts(contact_band, offsets, protein_index, contacts_per_residue)
    domain_texts = compute_domain_texts(contacts, lengths)
    for contact_map, domains in zip(contact_maps, domain_texts, strict=True):
        actual = [list_residues(domain) for domain in domains]
        expected = reference.reccut(
            reference.build_contact_graph(contact_map, contacts_per_residue)
        )
        assert actual == expected
        assert np.sort(np.concatenate(actual)).tolist() == list(range(len(contact_map)))
