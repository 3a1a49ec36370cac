"""The labels of a reference's proteins, their names, and their superfamilies and folds."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dctgpu.core.ragged import Ints
from dctgpu.database.reader import Database

HIERARCHY_SAMPLE_SIZE = 10_000  # proteins whose labels decide the hierarchy
MIN_MATCHING_FRACTION = 0.9  # of those labels


@dataclass(frozen=True)
class Hierarchy:
    """A classification of domains whose labels are dotted paths."""

    pattern: str  # of a whole label. The first group is its superfamily, and the second its fold

    def extract_superfamilies(self, labels: pa.Array) -> pa.Array:
        """A label of another form stays as it is."""
        return pc.replace_substring_regex(labels, self.pattern, r"\1")

    def extract_folds(self, labels: pa.Array) -> pa.Array:
        return pc.replace_substring_regex(labels, self.pattern, r"\2")


SCOP = Hierarchy(r"^(([a-l]\.\d+)\.\d+)(?:\.\d+)?$")
# Unlike EC numbers and ECOD's labels, CATH's have a second field such as 10, 25 or 102.
CATH = Hierarchy(r"^(([1-6]\.\d{1,2}[025]\.\d+)\.\d+)$")


@dataclass(frozen=True)
class ReferenceLabels:
    """The labels of `database`. Those that a user gives take precedence over stored ones."""

    database: Database
    given_indices: pa.Array  # of proteins
    given_labels: pa.Array
    names: Mapping[str, str]  # by label
    hierarchy: Hierarchy | None

    @staticmethod
    def from_database(
        database: Database, given_labels: Mapping[int, str], given_names: Mapping[str, str]
    ) -> "ReferenceLabels":
        """`given_labels` are by protein index."""
        labels = list(given_labels.values())
        sample_indices = np.arange(min(len(database), HIERARCHY_SAMPLE_SIZE))
        stored_labels = database.take_labels(sample_indices).to_pylist()
        sample = {index: label for index, label in enumerate(stored_labels) if label}
        sample.update(islice(given_labels.items(), HIERARCHY_SAMPLE_SIZE))
        return ReferenceLabels(
            database=database,
            given_indices=pa.array(given_labels.keys(), pa.int64()),
            given_labels=pa.array(labels, pa.string()),
            names={**database.label_names, **given_names},
            hierarchy=detect_hierarchy(list(sample.values())),
        )

    def take_labels(self, protein_indices: Ints) -> pa.Array:
        """Return null for a protein without a label."""
        given = self.given_labels.take(pc.index_in(protein_indices, self.given_indices))
        return pc.coalesce(given, self.database.take_labels(protein_indices))


def detect_hierarchy(labels: Sequence[str]) -> Hierarchy | None:
    for hierarchy in (SCOP, CATH):
        match_count = sum(bool(re.match(hierarchy.pattern, label)) for label in labels)
        if match_count > MIN_MATCHING_FRACTION * len(labels):
            return hierarchy
    return None


def fill_missing_labels(labels: pa.Array, descriptions: pa.Array, ids: pa.Array) -> pa.Array:
    """Return each reference's label, else its description, else its id."""
    return pc.coalesce(labels, pc.if_else(pc.equal(descriptions, ""), ids, descriptions), ids)
