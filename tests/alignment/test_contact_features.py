import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dctgpu.alignment.contact_neighbors import (
    MIN_NEIGHBOR_SEPARATION,
    compute_contact_map_norms,
    find_contact_neighbors,
    reindex_contact_neighbors,
)
from dctgpu.alignment.layout import CONTACT_NEIGHBOR_COUNT
from dctgpu.kernels.shared_contacts import shared_contacts
from dctgpu.segmentation.contact_features import compute_contact_features


def create_random_map(length, seed):
    """Return an upper triangular map with at most CONTACT_NEIGHBOR_COUNT contacts in a row."""
    generator = torch.Generator().manual_seed(seed)
    contact_map = torch.rand(length, length, generator=generator).triu(MIN_NEIGHBOR_SEPARATION)
    thresholds = contact_map.topk(CONTACT_NEIGHBOR_COUNT).values[:, -1:]
    return contact_map.where(contact_map >= thresholds, 0)


def to_band(contact_map, width=None):
    band = torch.zeros(len(contact_map), width or len(contact_map))
    for index, row in enumerate(contact_map):
        band[index, : len(row) - index] = row[index:]
    return band


@given(st.integers(5, 40), st.integers(5, 40), st.integers(0, 999))
def test_neighbors_give_the_product_and_the_norms_of_the_maps(query_length, target_length, seed):
    query_map = create_random_map(query_length, seed)
    target_map = create_random_map(target_length, seed + 1)
    generator = torch.Generator().manual_seed(seed)
    match_count = min(query_length, target_length) - 2
    i = torch.randperm(query_length, generator=generator)[:match_count].sort().values
    j = torch.randperm(target_length, generator=generator)[:match_count].sort().values
    target_positions = torch.full((1, query_length + 3), -1)  # with padding
    target_positions[0, i] = j

    maps = [target_map, query_map]
    neighbors = torch.cat([find_contact_neighbors(to_band(contact_map)) for contact_map in maps])
    starts = torch.tensor([[target_length, 0]])
    product = shared_contacts(neighbors, neighbors, starts, target_positions)
    expected_product = (query_map[i][:, i] * target_map[j][:, j]).sum()
    assert float(product) == pytest.approx(float(expected_product), abs=1e-4)

    offsets = torch.tensor([0, target_length, target_length + query_length])
    norms = compute_contact_map_norms(neighbors, offsets, pseudocount=10)
    expected_norms = [float((contact_map.square().sum() + 10).sqrt()) for contact_map in maps]
    assert norms.tolist() == pytest.approx(expected_norms, abs=1e-4)


def test_a_discontinuous_domain_keeps_its_internal_contacts():
    contact_map = create_random_map(50, seed=0)
    positions = torch.cat([torch.arange(3, 20), torch.arange(31, 47)])
    neighbors = find_contact_neighbors(to_band(contact_map))[positions]
    separations, probabilities = reindex_contact_neighbors(neighbors, positions).chunk(2, 1)
    columns = torch.arange(len(positions))[:, None] + separations.long()
    rebuilt = torch.zeros(len(positions), len(positions)).scatter_add_(1, columns, probabilities)
    assert torch.equal(rebuilt, contact_map[positions][:, positions])


@given(st.lists(st.integers(5, 30), min_size=2, max_size=4))
def test_contact_features_do_not_depend_on_the_rest_of_the_batch(lengths):
    generator = torch.Generator().manual_seed(0)
    maps = [torch.rand(length, length, generator=generator) ** 4 for length in lengths]
    batch_band = torch.cat([to_band(contact_map, max(lengths)) for contact_map in maps])
    expected = torch.cat([compute_contact_features(to_band(contact_map)) for contact_map in maps])
    assert torch.equal(compute_contact_features(batch_band), expected)
