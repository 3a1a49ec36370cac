import math

import pytest
import torch

import dctgpu
from dctgpu.segmentation.contact_batch import ContactBatch
from dctgpu.segmentation.contacts import Graph
from dctgpu.segmentation.residue_network import Signal
from dctgpu.training.domain_examples import DISORDERED_LABEL, UNLISTED_LABEL, DomainExamples
from dctgpu.training.domain_model import split_by_group


def create_example(runs, folded_length):
    """`runs` are (label, length). The first `folded_length` residues have contacts."""
    reference = torch.tensor([label for label, length in runs for _ in range(length)])
    low = torch.arange(folded_length - 15)
    contacts = Graph(low, low + 15, torch.full_like(low, 100))
    protein = ContactBatch.from_protein(contacts, torch.zeros(len(reference), 1))
    return DomainExamples.from_reference(protein, reference)


def test_a_short_linker_is_divided_between_its_domains():
    example = create_example([(0, 50), (UNLISTED_LABEL, 10), (1, 50)], 110)
    assert example.labels.tolist() == [0] * 55 + [1] * 55
    assert example.targets[:, Signal.BOUNDARY].argmax() == 54
    assert example.targets[:, Signal.DISORDER].tolist() == [0] * 110
    assert example.targets[[0, 54], Signal.INTERFACE].tolist() == [0, 0.5]
    assert example.targets[0, Signal.DOMAIN_SIZE] == pytest.approx(math.log(55 / 150))


def test_unlisted_residues_are_disordered_only_without_contacts():
    example = create_example([(0, 50), (UNLISTED_LABEL, 120)], 110)
    assert example.labels[50:109].unique().tolist() == [UNLISTED_LABEL]
    assert example.labels[110:].unique().tolist() == [DISORDERED_LABEL]
    assert example.targets[[80, 140], Signal.DISORDER].tolist() == [0, 1]
    boundary = example.targets[:, Signal.BOUNDARY]
    assert boundary[49] == 1
    assert boundary[70:].isnan().all()


def test_a_listed_domain_without_contacts_is_ordered():
    example = create_example([(0, 100)], 15)
    assert example.targets[:, Signal.DISORDER].tolist() == [0] * 100


def test_a_group_stays_in_one_split():
    groups = list("aaaabbbccd")
    assert split_by_group(groups, groups) == [list("aaaa"), list("bbb"), list("ccd")]
    with pytest.raises(dctgpu.InputError, match="at least 3 distinct"):
        split_by_group("aab", "aab")
