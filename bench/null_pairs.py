"""Sets of real domains and null sequences, and which of their pairs are unrelated."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench.datasets import (
    ECOLI_FASTA,
    SCOPE40_FASTA,
    YEAST_FASTA,
    read_scope_labels,
    read_tsv,
    sample_training_domains,
    write_fasta,
)
from bench.null_sequences import create_nulls
from bench.peers import run_mmseqs
from dctgpu.core.ragged import Ints
from tests.helpers.datasets import DATA, read_sequences

Records = dict[str, str]

FIT_DOMAIN_COUNT = 1000
NULL_COUNTS = {"train": 1000, "val": 2400}
COILED_COIL_TOPOLOGY = "1.20.5."  # of CATH
HELICAL_CLASSES = ("a", "f")  # of SCOPe; their domains can hold a homologous coiled coil
# These are parts of real proteins, which can be homologous.
NATIVE_KINDS = ("domain", "fragment", "disordered", "coiled_coil")
# These transformations keep two homologs similar.
HOMOLOGY_PRESERVING_KINDS = ("reversed", "wrong_frame")


@cache
def _read_proteomes() -> Records:
    return read_sequences(YEAST_FASTA) | read_sequences(ECOLI_FASTA)


@cache
def _read_cath() -> Records:
    return read_sequences(DATA / "cath44" / "cath44.fa.gz")


def _read_coiled_coils(split: str) -> Records:
    """Return up to four domains of each coiled-coil superfamily; a third of those are `train`."""
    sequences = _read_cath()
    superfamilies = defaultdict(list)
    for row in read_tsv(DATA / "cath44" / "labels.tsv.gz"):
        is_coiled_coil = row["cath"].startswith(COILED_COIL_TOPOLOGY) and int(row["level"]) <= 35
        if is_coiled_coil and 40 <= len(sequences[row["id"]]) <= 150:
            superfamilies[row["cath"]].append(row["id"])
    return {
        f"coiled_coil:{label}:{name}": sequences[name]
        for index, label in enumerate(sorted(superfamilies))
        if (index % 3 == 0) == (split == "train")
        for name in superfamilies[label][:4]
    }


def create_null_set(split: str) -> Records:
    """Return SCOPe domains of `split` and null sequences. The two splits share no source."""
    is_train = split == "train"
    proteins = {
        name: sequence
        for index, (name, sequence) in enumerate(_read_proteomes().items())
        if (index % 4 == 0) == is_train
    }
    scope = read_sequences(SCOPE40_FASTA)
    domains = {name: scope[name] for name in read_scope_labels(split)}
    records = sample_training_domains(FIT_DOMAIN_COUNT) if is_train else dict(domains)
    records |= _read_coiled_coils(split)
    seed = 0 if is_train else 1
    records |= islice(create_nulls(proteins, domains, seed), NULL_COUNTS[split])
    return records


def write_null_set(split: str) -> Path:
    return write_fasta(f"nulls_{split}", create_null_set(split).items())


class NullPairs:
    """Says which pairs of the records `ids`, of `create_null_set`, are unrelated."""

    def __init__(self, ids: Sequence[str]) -> None:
        fields = [name.split(":") if ":" in name else ["domain", name] for name in ids]
        labels = read_scope_labels("train") | read_scope_labels("val")
        self.kinds = np.array([kind for kind, *_ in fields])
        sources = [source for _, source, *_ in fields]  # of one of CATH's coils, its superfamily
        classes = np.array([labels.get(source, " ")[0] for source in sources])
        # Records with equal groups are related: those of one class, one transformation or one source.
        preserved_kinds = np.where(
            np.isin(self.kinds, HOMOLOGY_PRESERVING_KINDS), self.kinds, sources
        )
        groups = np.where(classes != " ", classes, preserved_kinds)
        self._groups = np.unique(groups, return_inverse=True)[1]
        self._sources = np.unique(sources, return_inverse=True)[1]
        self._is_coiled_coil = self.kinds == "coiled_coil"
        self._is_helical = np.isin(classes, HELICAL_CLASSES)
        self._is_native = np.isin(self.kinds, NATIVE_KINDS)
        self._are_homologs = _find_homologs(fields, self._sources, self._is_native)

    def check_pairs(self, query: Ints, target: Ints) -> NDArray[np.bool_]:
        """Return whether each pair is unrelated. The two arrays of indices broadcast."""
        query_source = self._sources[query]
        target_source = self._sources[target]
        is_related = (self._groups[query] == self._groups[target]) | (query_source == target_source)
        is_related |= self._is_coiled_coil[query] & self._is_helical[target]
        is_related |= self._is_helical[query] & self._is_coiled_coil[target]
        are_native = self._is_native[query] & self._is_native[target]
        return ~(is_related | (are_native & self._are_homologs[query_source, target_source]))

    def count_pairs_by_query(self, query_count: int) -> Ints:
        """Return the number of unrelated records for each of the first `query_count`."""
        indices = np.arange(len(self.kinds))
        return np.array([self.check_pairs(query, indices).sum() for query in range(query_count)])


def _find_homologs(
    id_fields: Sequence[list[str]], source_index: Ints, is_native: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Return a matrix that marks the pairs of sources whose whole sequences MMseqs2 matches."""
    proteins = _read_proteomes() | read_sequences(SCOPE40_FASTA) | _read_cath()
    sources = {
        name: source_index[row]
        for row in np.flatnonzero(is_native)
        for name in id_fields[row]
        if name in proteins
    }
    fasta = write_fasta("null_sources", enumerate(proteins[name] for name in sources))
    record_sources = np.array(list(sources.values()))
    are_homologs = np.zeros((source_index.max() + 1,) * 2, bool)
    for query, targets in run_mmseqs(fasta, fasta, "-e", "1e-10", "-s", "4").items():
        are_homologs[record_sources[int(query)], record_sources[list(map(int, targets))]] = True
    return are_homologs | are_homologs.T
