"""Domains as intervals, and as text."""

from itertools import groupby, pairwise

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from dctgpu.core.intervals import (
    CONFIDENCE_COLUMN,
    DOMAINS_COLUMN,
    Intervals,
    format_domain_columns,
    format_unassigned_intervals,
    renumber_labels,
)
from dctgpu.core.ragged import compute_offsets
from tests.helpers.support import list_residues


def list_domain_residues(labels, domain_labels):
    return [
        [residue for residue, label in enumerate(labels) if label == domain_label]
        for domain_label in domain_labels
    ]


def test_take_and_sort_keep_each_domains_residues():
    domains = Intervals.from_text(pa.array(["178-350,1-56", "57-57", "101-177,58-100"]))
    selected = domains.take(np.array([2, 0, 2]))
    assert selected.to_text().to_pylist() == ["101-177,58-100", "178-350,1-56", "101-177,58-100"]
    assert selected.sort_intervals().to_text().to_pylist() == ["58-177", "1-56,178-350", "58-177"]
    assert selected.count_residues().tolist() == [120, 229, 120]


def test_an_interval_ends_at_a_new_label_or_at_a_break():
    labels = np.array([-1, 0, 0, 0, 1, -1, 0])
    domains = Intervals.from_labels(labels, has_break_after=np.arange(6) == 2)
    assert domains.to_text().to_pylist() == ["2-3,4-4,7-7", "5-5"]


@given(st.lists(st.lists(st.integers(-1, 3), min_size=1, max_size=9), min_size=1, max_size=4))
def test_labels_are_grouped_into_each_proteins_domains_and_gaps(labels_by_protein):
    lengths = np.array(list(map(len, labels_by_protein)))
    batch_labels = [
        label if label < 0 else 10 * protein_index + label
        for protein_index, labels in enumerate(labels_by_protein)
        for label in labels
    ]
    # With its position for a confidence, each boundary can be identified in the result.
    positions = np.concatenate([np.arange(length, dtype=np.float32) for length in lengths])
    columns = format_domain_columns(compute_offsets(lengths), np.array(batch_labels), positions)
    domains = Intervals.from_text(columns[DOMAINS_COLUMN].flatten())
    domain_offsets = np.asarray(columns[DOMAINS_COLUMN].offsets)
    columns["gaps"] = format_unassigned_intervals(domains, domain_offsets, lengths)
    for labels, row in zip(labels_by_protein, pa.table(columns).to_pylist(), strict=True):
        assigned = [residue for residue, label in enumerate(labels) if label >= 0]
        expected = list_domain_residues(labels, dict.fromkeys(labels[i] for i in assigned))
        assert [list_residues(domain) for domain in row[DOMAINS_COLUMN]] == expected
        boundaries = [i for i, j in pairwise(assigned) if labels[i] != labels[j]]
        assert row[CONFIDENCE_COLUMN] == boundaries
        runs = groupby(range(len(labels)), labels.__getitem__)
        gaps = [list(residues) for label, residues in runs if label < 0]
        assert [list_residues(gap) for gap in row["gaps"]] == gaps
        protein_domains = Intervals.from_text(pa.array(row[DOMAINS_COLUMN], pa.string()))
        actual_labels = protein_domains.label_residues(len(labels))
        assert actual_labels.tolist() == renumber_labels(np.array(labels)).tolist()
