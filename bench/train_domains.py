"""Rebuilds the domain models, for sequences and for coordinates."""

import random
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from bench.datasets import (
    OUTPUT_CACHE,
    SCOPE40_FASTA,
    read_scope_labels,
    read_tsv,
    write_fasta,
    write_work_file,
)
from bench.domain_sets import (
    SCOPE208_LABELS,
    Reference,
    add_discontinuous_domains,
    assemble_scope208_chains,
    read_chain_classes,
    read_chain_traces,
    read_chains,
    read_disordered_proteins,
    read_domcut,
)
from bench.near_duplicates import NearDuplicateIndex
from bench.peers import run_mmseqs
from bench.processes import run_dctgpu
from dctgpu.core.intervals import Intervals, renumber_labels
from dctgpu.core.weights import Weights, get_bundled_weights_path
from dctgpu.segmentation.coordinates import COORDINATES_KIND, create_trace_batch
from dctgpu.training.domain_examples import DISORDERED_LABEL, DomainExamples
from dctgpu.training.domain_model import COORDINATE_TRAINING, fit_domain_model
from tests.helpers.datasets import read_sequences

MAX_EXTRA_LENGTH = 800  # of a chain from SCOPe 2.08 or domcut, to limit the time of embedding
# Single domains. Long ones are sampled more thinly, since they take most of the time of embedding.
MAX_SHORT_LENGTH = 210
SHORT_DOMAIN_COUNT = 2400
LONG_DOMAIN_COUNT = 600
NITROGENASE_FAMILY = (
    "c.92.2.3"  # held out: SCOPe has one domain for a chain in which CATH has three
)

# Deposited chains seldom have disordered residues, so some get a copy with a random coil.
COIL_CHAIN_STRIDE = 15
COIL_LENGTHS = (15, 150)
COIL_NOISES = (0.1, 1.0)  # the deviation of each step's change of direction
COIL_OUTWARD_DRIFT = 0.3
CA_DISTANCE = 3.8  # angstroms


def index_test_sequences() -> NearDuplicateIndex:
    domains = read_sequences(SCOPE40_FASTA)
    references = [*read_chains("val").values(), *read_domcut("test").values()]
    sequences = [reference.sequence for reference in references]
    sequences += [domains[name] for name in read_scope_labels("val")]
    return NearDuplicateIndex([*sequences, *read_disordered_proteins().values()])


def select_multidomain_chains(test_sequences: NearDuplicateIndex) -> dict[str, Reference]:
    """Return those of SCOPe40, and the further ones of SCOPe 2.08 and of domcut's training half."""
    chains = {
        name: reference
        for name, reference in read_chains("train").items()
        if reference.is_multidomain and reference.sequence not in test_sequences
    }
    multidomain = NearDuplicateIndex(reference.sequence for reference in chains.values())
    chains = add_discontinuous_domains(chains)
    for source, references in (
        ("scope208", assemble_scope208_chains()),
        ("domcut", read_domcut("train")),
    ):
        for name, reference in references.items():
            sequence = reference.sequence
            is_usable = reference.is_multidomain and len(sequence) <= MAX_EXTRA_LENGTH
            if is_usable and sequence not in test_sequences and sequence not in multidomain:
                multidomain.add_sequence(sequence)
                chains[f"{source}_{name}"] = reference
    return chains


def sample_single_domains(test_sequences: NearDuplicateIndex) -> dict[str, Reference]:
    """Return `train` domains, each as a protein. A third of them are whole chains."""
    labels = read_scope_labels("train")
    records = [record for record in read_sequences(SCOPE40_FASTA).items() if record[0] in labels]
    random.Random(0).shuffle(records)
    short_records = [record for record in records if len(record[1]) <= MAX_SHORT_LENGTH]
    long_records = [record for record in records if len(record[1]) > MAX_SHORT_LENGTH]
    return {
        name: Reference(sequence, np.zeros(len(sequence), np.int64))
        for name, sequence in short_records[:SHORT_DOMAIN_COUNT] + long_records[:LONG_DOMAIN_COUNT]
        if sequence not in test_sequences
    }


def exclude_disorder_homologs(fasta: Path) -> dict[str, str]:
    """Return the UniProt records of `fasta` that no protein of the disorder test set finds."""
    queries = write_fasta("known_disorder", read_disordered_proteins().items())
    hit_lists = run_mmseqs(queries, fasta, "-s", "7.5")
    accessions = {*hit_lists, *(target for targets in hit_lists.values() for target in targets)}
    records = read_sequences(fasta).items()
    return {name: sequence for name, sequence in records if name.split("|")[1] not in accessions}


def format_domains(reference: Reference) -> str:
    labels = renumber_labels(reference.labels)
    domains = Intervals.from_labels(labels, np.zeros(len(labels) - 1, bool))
    return ";".join(domains.to_text().to_pylist())


def write_fold_labels(names: Iterable[str]) -> Path:
    """Write the commonest fold of each training protein. A chain of domcut is a fold of its own."""
    classes = {name: [label] for name, label in read_scope_labels("train").items()}
    classes |= read_chain_classes()
    for row in read_tsv(SCOPE208_LABELS):
        classes.setdefault(f"scope208_{row['id'][1:6]}", []).append(row["sccs"])
    folds = find_commonest_folds(classes)
    rows = (f"{name}\t{folds.get(name, f'unknown.{name}')}.1.1" for name in names)
    return write_work_file("domain_folds.tsv", rows)


def train_sequence_domains(background: Path) -> None:
    """Replace the domain model of the bundled structure head. It reads no other part of the head.

    `background` is FASTA of whole UniProt proteins.
    """
    test_sequences = index_test_sequences()
    references = select_multidomain_chains(test_sequences) | sample_single_domains(test_sequences)
    fasta = write_fasta(
        "domain_chains", ((name, chain.sequence) for name, chain in references.items())
    )
    rows = (f"{name}\t{format_domains(chain)}" for name, chain in references.items())
    proteins = exclude_disorder_homologs(background).items()
    unlabeled = [(name, sequence) for name, sequence in proteins if sequence not in test_sequences]
    options = ["--kind", "domains", "--domains", write_work_file("domain_chains.tsv", rows)]
    options += ["--labels", write_fold_labels(references)]
    options += ["--background", write_fasta("domain_background", unlabeled)]
    options += ["--cache", OUTPUT_CACHE]
    run_dctgpu("train", fasta, *options, "-o", get_bundled_weights_path("structure"), "--force")


def create_coil(trace: Tensor, rng: random.Random) -> Tensor:
    """Return a random walk that continues the C-alpha `trace`, and drifts away from its center."""
    outward = normalize(trace[-1] - trace.mean(0), dim=0)
    direction = outward
    steps = []
    for noise in rng.uniform(*COIL_NOISES) * torch.randn(rng.randint(*COIL_LENGTHS), 3):
        direction = normalize(direction + COIL_OUTWARD_DRIFT * outward + noise, dim=0)
        steps.append(CA_DISTANCE * direction)
    return trace[-1] + torch.stack(steps).cumsum(0)


def add_coil(trace: Tensor, labels: Tensor, rng: random.Random) -> tuple[Tensor, Tensor]:
    """Return a chain's `trace` and `labels` with a disordered tail at one of its ends."""
    if rng.random() < 0.5:
        coil = create_coil(trace, rng)
        return torch.cat([trace, coil]), pad(labels, (0, len(coil)), value=DISORDERED_LABEL)
    coil = create_coil(trace.flip(0), rng).flip(0)
    return torch.cat([coil, trace]), pad(labels, (len(coil), 0), value=DISORDERED_LABEL)


def find_commonest_folds(classes: dict[str, list[str]]) -> dict[str, str]:
    """Return for each chain that of its folds which the most domains have."""
    folds = {
        name: [label.rsplit(".", 2)[0] for label in labels] for name, labels in classes.items()
    }
    counts = Counter(fold for chain_folds in folds.values() for fold in chain_folds)
    return {name: max(chain_folds, key=counts.__getitem__) for name, chain_folds in folds.items()}


def train_coordinate_domains() -> None:
    """Replace the bundled domain model for structures, from the chains without a `val` domain."""
    torch.manual_seed(0)
    rng = random.Random(0)
    traces = read_chain_traces()
    classes = read_chain_classes()
    folds = find_commonest_folds(classes)
    examples = []
    groups = []
    for index, (name, reference) in enumerate(
        add_discontinuous_domains(read_chains("train")).items()
    ):
        if NITROGENASE_FAMILY in classes[name]:
            continue
        variants = [(torch.from_numpy(traces[name]), torch.from_numpy(reference.labels))]
        if index % COIL_CHAIN_STRIDE == 0:
            variants.append(add_coil(*variants[0], rng))
        for trace, labels in variants:
            examples.append(DomainExamples.from_reference(create_trace_batch(trace), labels))
            groups.append(folds[name])
    model = fit_domain_model(examples, groups, COORDINATE_TRAINING, step_scale=1)
    weights = Weights.from_tensors(model.to_tensors(), COORDINATES_KIND, model_digest="")
    get_bundled_weights_path(COORDINATES_KIND).write_bytes(weights.data)
