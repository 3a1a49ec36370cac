"""The benchmark data sets, and their cached databases. docs/benchmarks.md names the sources."""

import csv
import os
import random
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

import numpy as np

from bench.processes import run_dctgpu
from dctgpu.formats.text import open_text
from tests.helpers.datasets import DATA, read_sequences

# Databases are kept here between runs, because a CPU takes many minutes to build each.
WORK_DIRECTORY = Path(os.environ.get("DCTGPU_WORK", Path.home() / ".cache" / "dctgpu-bench"))
OUTPUT_CACHE = WORK_DIRECTORY / "embeddings"  # 7 KB for each residue

SCOPE40_FASTA = DATA / "scope40" / "scope40.fa.gz"
SCOPE40_LABELS = DATA / "scope40" / "labels.tsv"
SCOPE40_TRACES = DATA / "structures" / "scope40_ca.npz"
SCOPE40_ALL_TRACES = DATA / "scope40_ca" / "scope40_ca_all.npz"
TRACE_UNITS_PER_ANGSTROM = 10
SAMPLED_TM_PAIRS = DATA / "tm_pairs" / "scope40_sampled.tsv.gz"
ALIGNED_TM_PAIRS = DATA / "tm_pairs" / "scope40_tmalign.tsv.gz"
CATH20_FASTA = DATA / "cath20" / "cath20.fa.gz"
PFAM_FASTA = DATA / "pfam_max50" / "pfam_max50.fa.gz"
ECOLI_FASTA = DATA / "proteomes" / "ecoli_k12.fa.gz"
YEAST_FASTA = DATA / "proteomes" / "yeast.fa.gz"
MMSEQS_EXAMPLES = Path("/usr/share/doc/mmseqs2/example-data")  # Debian's mmseqs2-examples
DOMCUT_FASTA = DATA / "domcut" / "domcut.fa.gz"
DOMCUT_DOMAINS = DATA / "domcut" / "truth.dom"

Row = dict[str, str]


def read_tsv(path: Path) -> list[Row]:
    with open_text(path) as (text, _):
        return list(csv.DictReader(text, delimiter="\t"))


def read_traces(path: Path) -> dict[str, np.ndarray]:
    """Return each record's C-alpha coordinates, (residues, 3) in angstroms."""
    arrays = np.load(path)
    coordinates = arrays["ca"].astype(np.float32) / TRACE_UNITS_PER_ANGSTROM
    spans = zip(arrays["id"].tolist(), pairwise(arrays["offset"]), strict=True)
    return {name: coordinates[start:stop] for name, (start, stop) in spans}


def compute_mean_tm_score(row: Row) -> float:
    """Return the mean of TM-align's two scores in a row of a table of pairs."""
    return (float(row["tm1"]) + float(row["tm2"])) / 2


def write_work_file(name: str, lines: Iterable[str]) -> Path:
    WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
    path = WORK_DIRECTORY / name
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def write_fasta(stem: str, records: Iterable[tuple[object, str]]) -> Path:
    """Write (header, sequence) `records` to `stem`.fa in the work directory."""
    return write_work_file(f"{stem}.fa", (f">{header}\n{sequence}" for header, sequence in records))


def write_pairs(pairs: Iterable[tuple[str, str]]) -> Path:
    return write_work_file("pairs.tsv", map("\t".join, pairs))


def read_scope_labels(split: str) -> dict[str, str]:
    """Return the SCOPe class of each domain of `split`, which is `train` or `val`."""
    return {row["id"]: row["sccs"] for row in read_tsv(SCOPE40_LABELS) if row["split"] == split}


def write_scope_fasta(split: str) -> Path:
    labels = read_scope_labels(split)
    records = read_sequences(SCOPE40_FASTA).items()
    return write_fasta(f"scope40_{split}", (record for record in records if record[0] in labels))


def sample_training_domains(count: int) -> dict[str, str]:
    """Return sequences by id, from random `train` superfamilies of at least three short domains."""
    rng = random.Random(0)
    sequences = read_sequences(SCOPE40_FASTA)
    superfamilies = defaultdict(list)
    for name, label in read_scope_labels("train").items():
        if len(sequences[name]) <= 300:
            superfamilies[label.rpartition(".")[0]].append(name)
    groups = [names for names in superfamilies.values() if len(names) >= 3]
    rng.shuffle(groups)
    sample = [name for names in groups for name in rng.sample(names, min(len(names), 25))]
    return {name: sequences[name] for name in sample[:count]}


def write_yeast_sample(protein_count: int = 300) -> Path:
    records = list(read_sequences(YEAST_FASTA).items())
    return write_fasta(f"yeast{protein_count}", random.Random(0).sample(records, protein_count))


def build_cached_database(fasta: Path) -> Path:
    """Build with default settings. `build-db` computes nothing if the database is complete."""
    path = WORK_DIRECTORY / f"{fasta.name.split('.')[0]}.dctdb"
    run_dctgpu("build-db", fasta, "-o", path)
    return path
