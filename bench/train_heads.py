"""Rebuilds the bundled weights and the E-value fit, from the training folds alone.

python -m bench.train_heads [STEP...]

Each step needs the ones before it. `structure_head` writes a new file, to which the others add.
"""

import random
from collections import defaultdict
from itertools import chain
from pathlib import Path

import torch

from bench.datasets import (
    ALIGNED_TM_PAIRS,
    ECOLI_FASTA,
    MMSEQS_EXAMPLES,
    OUTPUT_CACHE,
    PFAM_FASTA,
    SAMPLED_TM_PAIRS,
    SCOPE40_LABELS,
    YEAST_FASTA,
    read_scope_labels,
    read_tsv,
    sample_training_domains,
    write_fasta,
    write_scope_fasta,
    write_work_file,
)
from bench.domain_sets import read_chains
from bench.head_sections import replace_section
from bench.model_outputs import load_cached_pipeline
from bench.near_duplicates import list_kmers
from bench.null_sequences import create_nulls
from bench.processes import run_dctgpu
from bench.reporting import run_requested
from bench.significance import fit_combined_score
from bench.superpositions import Region, TrainingStructures
from bench.tm_scores import train_tm_correction
from bench.train_domains import train_coordinate_domains, train_sequence_domains
from dctgpu.alignment.model import AlignerModel
from dctgpu.core.weights import Weights, get_bundled_weights_path
from dctgpu.heads.head_file import PROFILE_ENCODER_PREFIX
from dctgpu.training.profile import fit_codebook, fold_pssm_probe
from tests.helpers.datasets import DATA, read_sequences

UNIPROT_FASTA = MMSEQS_EXAMPLES / "DB.fasta.gz"
TEST_FASTAS = (PFAM_FASTA, DATA / "prost_max50" / "max50.fa.gz", YEAST_FASTA, ECOLI_FASTA)
BACKGROUND_PROTEIN_COUNT = 600
DECOY_SOURCE_COUNT = 12_000
DECOY_COUNTS = {"coiled_coil": 300, "disordered": 200, "reversed": 200}
CODEBOOK_DOMAIN_COUNT = 500
OVERLAP_KMER_LENGTH = 20  # a training domain shares no such k-mer with an alignment test set


def run_training(kind: str, fasta: Path, *options: object) -> None:
    """Replace the bundled weights of `kind`."""
    output = get_bundled_weights_path(kind)
    run_dctgpu("train", fasta, *options, "--cache", OUTPUT_CACHE, "-o", output, "--force")


def list_uniprot_proteins() -> list[tuple[str, str]]:
    """Return records that are in no test set, in random order."""
    test_sequences = {
        sequence for fasta in TEST_FASTAS for sequence in read_sequences(fasta).values()
    }
    records = [
        (name, sequence)
        for name, sequence in read_sequences(UNIPROT_FASTA).items()
        if 30 <= len(sequence) <= 900 and sequence not in test_sequences
    ]
    random.Random(1).shuffle(records)
    return records


def write_background_fasta() -> Path:
    return write_fasta("background", list_uniprot_proteins()[:BACKGROUND_PROTEIN_COUNT])


def write_decoy_fasta() -> Path:
    """Null sequences that are harder than shuffled ones, from other proteins than the null sets'."""
    nulls = defaultdict(list)
    for name, sequence in create_nulls(
        dict(list_uniprot_proteins()[:DECOY_SOURCE_COUNT]), {}, seed=0
    ):
        nulls[name.partition(":")[0]].append((name, sequence))
    records = [record for kind, count in DECOY_COUNTS.items() for record in nulls[kind][:count]]
    return write_fasta("decoys", records)


def write_chain_fasta() -> Path:
    """The chains with several listed domains, none of them in `val`."""
    chains = read_chains("train").items()
    return write_fasta(
        "train_chains",
        ((name, reference.sequence) for name, reference in chains if reference.is_multidomain),
    )


def train_structure_head() -> None:
    options = ["--labels", SCOPE40_LABELS, "--background", write_background_fasta()]
    options += ["--chains", write_chain_fasta(), "--decoys", write_decoy_fasta()]
    options += ["--pairs", SAMPLED_TM_PAIRS, "--pairs", ALIGNED_TM_PAIRS]
    run_training("structure", write_scope_fasta("train"), *options)


def read_aligner_domains() -> dict[str, str]:
    """Return the training domains that do not overlap Malidup or Malisam."""
    test_kmers = set()
    for name in ("malidup", "malisam"):
        for row in read_tsv(DATA / name / "pairs.tsv"):
            test_kmers |= list_kmers(row["seq1"].upper(), OVERLAP_KMER_LENGTH)
            test_kmers |= list_kmers(row["seq2"].upper(), OVERLAP_KMER_LENGTH)
    domains = read_sequences(write_scope_fasta("train"))
    return {
        name: sequence
        for name, sequence in domains.items()
        if test_kmers.isdisjoint(list_kmers(sequence, OVERLAP_KMER_LENGTH))
    }


def train_aligner() -> None:
    domains = read_aligner_domains()
    sequences = dict(domains)
    labels = read_scope_labels("train")
    structures = TrainingStructures(domains, labels)

    def add_record(region: Region) -> str:
        """Return the id of `region`, which becomes a record unless it is a whole domain."""
        sequence = structures.get_sequence(region)
        if sequence == domains[region.domain]:
            return region.domain
        name = f"{region.domain}/{region.start}-{region.stop}"
        sequences[name] = sequence
        labels[name] = labels[region.domain]
        return name

    lines = ["id1\tid2\ttm\tcigar"]
    for pair in chain(
        structures.find_remote_domains(), structures.find_repeats(), structures.find_motifs()
    ):
        fields = [add_record(pair.query), add_record(pair.target), str(pair.tm_score), pair.cigar]
        lines.append("\t".join(fields))
    labels_path = write_work_file("aligner_labels.tsv", map("\t".join, labels.items()))
    options = ["--kind", "aligner", "--labels", labels_path]
    options += ["--pairs", ALIGNED_TM_PAIRS, "--pairs", write_work_file("harder.tsv", lines)]
    run_training("aligner", write_fasta("aligner", sequences.items()), *options)


def train_profile_encoder() -> None:
    """Add the aligner's PSSM probe and a codebook to the structure head."""
    aligner = Weights.read(get_bundled_weights_path("aligner"), "aligner")
    encoder = fold_pssm_probe(AlignerModel.from_tensors(aligner.tensors, torch.device("cpu")))
    pipeline = load_cached_pipeline(encoder.layers)
    sequences = list(sample_training_domains(CODEBOOK_DOMAIN_COUNT).values())
    batches = pipeline.map_batches(
        sequences, lambda batch: encoder.predict_pssm(pipeline.embed(batch))
    )
    encoder.codebook = fit_codebook(torch.cat([pssm for _, pssm in batches]))
    replace_section(PROFILE_ENCODER_PREFIX, encoder.to_tensors())


if __name__ == "__main__":
    run_requested(
        {
            "structure_head": train_structure_head,
            "sequence_domains": lambda: train_sequence_domains(write_background_fasta()),
            "coordinate_domains": train_coordinate_domains,
            "aligner": train_aligner,
            "profile": train_profile_encoder,
            "significance": fit_combined_score,
            "tm_correction": train_tm_correction,
        }
    )
