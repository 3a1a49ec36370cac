"""Proteins with reference domains: the test sets of `bench.domains`, and what training draws on."""

from collections import defaultdict
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bench.datasets import (
    DOMCUT_DOMAINS,
    DOMCUT_FASTA,
    ECOLI_FASTA,
    YEAST_FASTA,
    read_traces,
    read_tsv,
)
from dctgpu.core.ragged import Ints
from dctgpu.formats.domain_text import parse_intervals, split_list
from tests.helpers.datasets import DATA, read_sequences

CHAINS_DIRECTORY = DATA / "scope40_chains"
SCOPE208_LABELS = DATA / "scope208" / "labels.tsv"
MIN_LABELED_FRACTION = 0.9
MAX_NUMBERING_STEP = 3  # from the end of an interval to the start of an adjacent one
MATCH_LENGTH = 6  # of the k-mers that locate a CATH domain in its chain


class Reference(NamedTuple):
    sequence: str
    labels: Ints  # each residue's domain index, or -1 if it is not listed

    @property
    def is_multidomain(self) -> bool:
        return bool(self.labels.max() > 0)

    @property
    def is_complete(self) -> bool:
        return bool((self.labels >= 0).mean() >= MIN_LABELED_FRACTION)


class _Piece(NamedTuple):
    """An interval of a domain, in the author's residue numbers."""

    first: int
    last: int
    sequence: str
    domain_index: int


class KnownDisorder(NamedTuple):
    name: str
    disordered: str
    folded: str = ""


# By UniProt accession. The intervals are model-labelled: well-studied cases, with approximate ends.
KNOWN_DISORDER = {
    "P38634": KnownDisorder("Sic1", "1-284"),
    "P27705": KnownDisorder("Mig1", "121-504", "38-90"),
    "P34233": KnownDisorder("Ash1", "420-500"),
    "P14907": KnownDisorder("Nsp1", "1-600"),
    "P32499": KnownDisorder("Nup2", "186-561", "605-720"),
    "P05453": KnownDisorder("Sup35", "1-250", "258-685"),
    "P23202": KnownDisorder("Ure2", "1-90", "110-354"),
    "P03069": KnownDisorder("Gcn4", "1-220"),
    "P22943": KnownDisorder("Hsp12", "1-109"),
    "Q04964": KnownDisorder("Sml1", "1-104"),
    "P01094": KnownDisorder("IA3", "1-68"),
    "O94742": KnownDisorder("Sem1", "1-89"),
    "P21513": KnownDisorder("RNase E", "530-1061", "1-510"),
    "P77173": KnownDisorder("ZipA", "30-185", "190-328"),
    "P0A9A6": KnownDisorder("FtsZ", "320-383", "12-316"),
}


def label_residues(domains: str, length: int) -> Ints:
    """Return each residue's index in `domains`, such as `1-56,178-350;57-177`, or -1."""
    labels = np.full(length, -1)
    for domain_index, domain in enumerate(split_list(domains)):
        for first, last in parse_intervals(domain):
            labels[first - 1 : last] = domain_index
    return labels


@cache
def read_chains(split: str) -> dict[str, Reference]:
    """Return the whole chains that hold a `val` domain or, for the `split` `train`, the others."""
    rows_by_chain = defaultdict(list)
    for row in read_tsv(CHAINS_DIRECTORY / "domains.tsv"):
        rows_by_chain[row["chain"]].append(row)
    chains = {}
    for name, sequence in read_sequences(CHAINS_DIRECTORY / "chains.fa.gz").items():
        rows = rows_by_chain[name]
        if any(row["split"] == "val" for row in rows) == (split == "val"):
            domains = ";".join(row["range"] for row in rows)
            chains[name] = Reference(sequence, label_residues(domains, len(sequence)))
    return chains


def read_chain_classes() -> dict[str, list[str]]:
    """Return the SCOPe classes, such as `a.1.1.2`, of each chain's listed domains."""
    classes = defaultdict(list)
    for row in read_tsv(CHAINS_DIRECTORY / "domains.tsv"):
        classes[row["chain"]].append(row["sccs"])
    return classes


def read_chain_traces() -> dict[str, np.ndarray]:
    return read_traces(CHAINS_DIRECTORY / "ca.npz")


def read_domcut(split: str) -> dict[str, Reference]:
    """Return the 1st, 3rd, 5th... record for the `split` `train`, and the others for `test`."""
    lines = map(str.split, DOMCUT_DOMAINS.read_text().splitlines())
    domains = {fields[0]: fields[2] for fields in lines}
    records = list(read_sequences(DOMCUT_FASTA).items())[split == "test" :: 2]
    return {
        name: Reference(sequence, label_residues(domains[name], len(sequence)))
        for name, sequence in records
    }


def read_disordered_proteins() -> dict[str, str]:
    """Return the sequences of `KNOWN_DISORDER`, by accession."""
    records = read_sequences(YEAST_FASTA) | read_sequences(ECOLI_FASTA)
    sequences = {name.split("|")[1]: sequence for name, sequence in records.items()}
    return {accession: sequences[accession] for accession in KNOWN_DISORDER}


def assemble_scope208_chains() -> dict[str, Reference]:
    """Return the chains that adjacent domains of SCOPe 2.08 make up, without those of `val` folds."""
    sequences = read_sequences(DATA / "scope208" / "scope40_208.fa.gz")
    rows_by_chain = defaultdict(list)
    for row in read_tsv(SCOPE208_LABELS):
        rows_by_chain[row["id"][1:6]].append(row)
    chains = {}
    for name, rows in rows_by_chain.items():
        if len(rows) == 1 or any(row["fold_split"] == "val" for row in rows):
            continue
        pieces = []
        for domain_index, row in enumerate(rows):
            intervals = parse_intervals(row["region"])
            sequence = sequences[row["id"]]
            # An X separates the intervals of a discontinuous domain.
            parts = sequence.split("X") if len(intervals) > 1 else [sequence]
            if len(parts) != len(intervals):
                break
            pieces += [
                _Piece(*span, part, domain_index)
                for span, part in zip(intervals, parts, strict=True)
            ]
        else:
            pieces.sort()
            if all(
                0 < after.first - before.last <= MAX_NUMBERING_STEP
                for before, after in pairwise(pieces)
            ):
                labels = [piece.domain_index for piece in pieces for _ in piece.sequence]
                chains[name] = Reference(
                    "".join(piece.sequence for piece in pieces), np.array(labels)
                )
    return chains


def add_discontinuous_domains(chains: dict[str, Reference]) -> dict[str, Reference]:
    """Label the unlisted residues around a listed domain, if CATH has them in one domain.

    The chains' own table lacks discontinuous domains.
    """
    chains = dict(chains)
    for domain_id, domain_sequence in read_sequences(DATA / "cath44" / "cath44.fa.gz").items():
        name = domain_id[:5].lower()
        if name not in chains or chains[name].is_complete:
            continue
        sequence, labels = chains[name]
        is_matched = np.zeros(len(sequence), bool)
        for start in range(len(sequence) - MATCH_LENGTH + 1):
            span = slice(start, start + MATCH_LENGTH)
            is_matched[span] |= sequence[span] in domain_sequence
        (residues,) = (is_matched & (labels < 0)).nonzero()
        if len(residues) <= MIN_LABELED_FRACTION * is_matched.sum():
            continue
        if (labels[residues[0] : residues[-1]] >= 0).any():
            labels = labels.copy()
            labels[residues] = labels.max() + 1
            chains[name] = Reference(sequence, labels)
    return chains
