"""The steps of the domain model, on synthetic contacts and signals."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from dctgpu.segmentation.contact_batch import (
    SEPARATION_BIN_COUNT,
    ContactBatch,
    compute_contact_profile,
)
from dctgpu.segmentation.contacts import Graph
from dctgpu.segmentation.coordinates import load_coordinate_model
from dctgpu.segmentation.domain_model import MIN_DOMAIN_SIZE, DomainModel, assign_domains
from dctgpu.segmentation.residue_network import PatchGraph, Signal, _NeighborSum
from dctgpu.training.domain_examples import DomainExamples, concatenate_examples
from tests.helpers.simulated_device import simulate_device

LENGTHS = st.lists(st.integers(6, 120), min_size=1, max_size=4)


def create_protein(length):
    """Return a protein with random contacts, and as many features as a C-alpha trace has."""
    pairs = (torch.rand(length, length) < 4 / length).triu(5).nonzero()
    contacts = Graph(*pairs.T, torch.randint(101, (len(pairs),)))
    return ContactBatch.from_protein(contacts, 10 * torch.rand(length, 6))


def join_proteins(proteins):
    examples = [
        DomainExamples(protein, protein.protein_index, protein.features) for protein in proteins
    ]
    return concatenate_examples(examples).batch


@given(st.integers(6, 300))
def test_the_contact_profile_counts_the_contacts_that_a_cut_severs(length):
    torch.manual_seed(length)
    contacts = create_protein(length).contacts
    profile = compute_contact_profile(contacts, length).unflatten(1, (3, SEPARATION_BIN_COUNT))
    residue = torch.arange(length)[:, None]
    is_severed = (contacts.low <= residue) & (residue < contacts.high)
    masks = torch.stack([contacts.low == residue, contacts.high == residue, is_severed], 1)
    torch.testing.assert_close(profile.sum(2), (masks * contacts.weight).sum(2) / 100)


@given(LENGTHS)
def test_signals_do_not_depend_on_the_other_proteins_of_a_batch(lengths):
    torch.manual_seed(0)
    model = load_coordinate_model()
    proteins = [create_protein(length) for length in lengths]
    expected = torch.cat([model.compute_signals(protein) for protein in proteins])
    actual = model.compute_signals(join_proteins(proteins))
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-4)


@given(LENGTHS, st.integers(0, 3))
def test_message_passing_has_the_gradient_of_its_matrix(lengths, phase):
    torch.manual_seed(0)
    graph = PatchGraph.from_batch(join_proteins(list(map(create_protein, lengths))), phase)
    x = torch.randn(len(graph.protein_index), 3, requires_grad=True)
    upstream = torch.randn_like(x)
    (actual,) = torch.autograd.grad(_NeighborSum.apply(x, graph), x, upstream)
    matrix = graph.sum_neighbors(torch.eye(len(x)))
    torch.testing.assert_close(actual, matrix.T @ upstream)


@given(LENGTHS, st.integers(0, 1000))
def test_domains_have_a_minimum_size_and_lie_in_one_protein(lengths, seed):
    torch.manual_seed(seed)
    batch = join_proteins(list(map(create_protein, lengths)))
    signals = 2 * torch.randn(sum(lengths), len(Signal))
    labels = assign_domains(batch, signals, load_coordinate_model().classifier).labels
    for label in labels[labels >= 0].unique():
        proteins = batch.protein_index[labels == label]
        assert len(proteins) >= MIN_DOMAIN_SIZE
        assert len(proteins.unique()) == 1


def test_peaks_are_cut_and_only_long_disordered_regions_are_left_out():
    torch.manual_seed(0)
    signals = torch.full((200, len(Signal)), -9.0)
    signals[56, Signal.BOUNDARY] = 0
    signals[20:28, Signal.DISORDER] = 9
    signals[100:150, Signal.DISORDER] = 9
    batch = ContactBatch.from_protein(Graph(*torch.empty(3, 0).long()), torch.zeros(200, 1))
    assignment = assign_domains(batch, signals, lambda features: -torch.ones(len(features)))
    labels, lengths = assignment.labels.unique_consecutive(return_counts=True)
    assert lengths.tolist() == [57, 43, 50, 50]
    assert (labels >= 0).tolist() == [True, True, False, True]
    expected = torch.tensor([1, torch.inf]).sigmoid()  # the second pair of domains has no edge
    torch.testing.assert_close(assignment.confidence[[56, 99]], expected)


def test_a_batch_can_be_disordered_throughout():
    torch.manual_seed(0)
    signals = torch.ones(60, len(Signal))
    assignment = assign_domains(create_protein(60), signals, load_coordinate_model().classifier)
    assert assignment.labels.tolist() == [-1] * 60


def test_the_waits_for_the_device_do_not_depend_on_the_number_of_proteins():
    torch.manual_seed(0)
    protein = create_protein(120)
    tensors = load_coordinate_model().to_tensors()
    wait_counts = []
    for copy_count in (1, 20):
        batch = join_proteins([protein] * copy_count)
        with simulate_device() as device:
            model = DomainModel.from_tensors({name: tensors[name].to("cuda") for name in tensors})
            contacts = Graph(*(tensor.to("cuda") for tensor in vars(batch.contacts).values()))
            indices = [batch.offsets.to("cuda"), batch.protein_index.to("cuda")]
            labels = model(ContactBatch(*indices, contacts, batch.features.to("cuda"))).labels
            assert labels.is_cuda
        wait_counts.append(len(device.synchronizations))
    assert wait_counts[0] == wait_counts[1]
