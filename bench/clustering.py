"""The accuracy of `cluster`.

python -m bench.clustering [calibrate growth scope chains ecoli nulls]
"""

import subprocess
import tempfile
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pyarrow as pa

import dctgpu
from bench.datasets import read_scope_labels, read_tsv, write_fasta, write_scope_fasta
from bench.domain_sets import read_chain_classes, read_chains
from bench.held_out_head import build_held_out_database
from bench.metrics import truncate_label
from bench.model_outputs import build_from_outputs, build_scope_database
from bench.null_pairs import write_null_set
from bench.reporting import print_figures, run_requested
from dctgpu.clustering.levels import LEVELS, Level, LevelName
from dctgpu.commands.cluster_job import ClusterStages, create_cluster_job
from dctgpu.core.ragged import Ints
from dctgpu.database.subset import write_subset
from tests.helpers.datasets import DATA

LABEL_DEPTHS = {"family": 4, "superfamily": 3, "fold": 2}
THRESHOLD_STEPS = {"family": 0.2, "superfamily": 0.05, "fold": 0.05}
SPLIT_COUNT = 3
SAMPLE_FRACTIONS = (1 / 8, 1 / 4, 1 / 2, 1)
NULL_KINDS = ("disordered", "coiled_coil", "shuffled", "reversed", "wrong_frame")

Groups = Mapping[str, Hashable]  # a cluster or a label for each id


def get_clusters(table: pa.Table) -> dict[str, str]:
    return dict(zip(table["member"].to_pylist(), table["representative"].to_pylist(), strict=True))


def read_level_labels(split: str, level: str) -> dict[str, str]:
    """SCOPe's families `.0` hold automated matches, so their domains have no family."""
    return {
        name: truncate_label(label, LABEL_DEPTHS[level])
        for name, label in read_scope_labels(split).items()
        if level != "family" or not label.endswith(".0")
    }


def count_pairs(groups: Iterable[Hashable]) -> int:
    return sum(size * (size - 1) // 2 for size in Counter(groups).values())


def list_cluster_pairs(clusters: Groups, names: Iterable[str]) -> Iterator[tuple[str, str]]:
    members = defaultdict(list)
    for name in names:
        members[clusters[name]].append(name)
    return (pair for group in members.values() for pair in combinations(group, 2))


def compute_pair_accuracy(clusters: Groups, labels: Groups) -> tuple[float, float]:
    """Return the precision and the recall of the pairs in one cluster, over the ids that both have."""
    names = clusters.keys() & labels.keys()
    correct_count = count_pairs((clusters[name], labels[name]) for name in names)
    precision = correct_count / count_pairs(clusters[name] for name in names)
    return precision, correct_count / count_pairs(labels[name] for name in names)


def cluster_at_level(path: Path, level: Level) -> dict[str, str]:
    stages = ClusterStages(dctgpu.Database(path), False, level, None)
    return get_clusters(pa.concat_tables(create_cluster_job(stages, dctgpu.Runtime(), None)))


def run_mmseqs_cluster(fasta: Path) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as directory:
        command = ["mmseqs", "easy-cluster", str(fasta), f"{directory}/result", f"{directory}/tmp"]
        options = ["-s", "7.5", "-c", "0.5", "-v", "1"]
        subprocess.run([*command, *options], check=True, stdout=subprocess.DEVNULL)
        lines = Path(directory, "result_cluster.tsv").read_text().splitlines()
    return {member: representative for representative, member in map(str.split, lines)}


def write_sample(database: dctgpu.Database, rows: Ints, directory: str) -> Path:
    path = Path(tempfile.mkdtemp(dir=directory)) / "sample.dctdb"
    write_subset(database, rows, path)
    return path


def list_level_variants(name: LevelName) -> dict[str, Level]:
    level = LEVELS[name]
    variants = {
        f"{threshold:.2f}": replace(level, threshold=threshold)
        for threshold in level.threshold + THRESHOLD_STEPS[name] * np.arange(-1, 2)
    }
    if name == "superfamily":
        for threshold in (0.7, 0.75):
            variants[f"vectors alone, {threshold}"] = replace(
                level, threshold=threshold, vector_threshold=threshold, sequence_weight=0
            )
    return variants


def calibrate_thresholds() -> None:
    """Random halves of the `train` domains whose folds the head has not seen.

    One wrong merge of large superfamilies decides the precision, so one sample is not enough.
    """
    database = dctgpu.Database(build_held_out_database())
    with tempfile.TemporaryDirectory() as directory:
        samples = [
            write_sample(database, rows, directory)
            for seed in range(SPLIT_COUNT)
            for rows in np.array_split(np.random.default_rng(seed).permutation(len(database)), 2)
        ]
        for name in LEVELS:
            labels = read_level_labels("train", name)
            for title, level in list_level_variants(name).items():
                precision, recall = np.transpose(
                    [
                        compute_pair_accuracy(cluster_at_level(path, level), labels)
                        for path in samples
                    ]
                )
                figures = precision.min(), precision.mean(), recall.mean()
                print_figures(f"{name}, {title}: lowest precision / mean / recall", *figures)


def measure_growth() -> None:
    """Nested random samples of the held-out domains."""
    database = dctgpu.Database(build_held_out_database())
    labels = read_level_labels("train", "superfamily")
    order = np.random.default_rng(0).permutation(len(database))
    for fraction in SAMPLE_FRACTIONS:
        with tempfile.TemporaryDirectory() as directory:
            path = write_sample(database, order[: round(fraction * len(order))], directory)
            clusters = get_clusters(dctgpu.cluster(path))
        title = f"{len(clusters):,} held-out domains: precision / recall"
        print_figures(title, *compute_pair_accuracy(clusters, labels))


def measure_scope() -> None:
    mmseqs_clusters = run_mmseqs_cluster(write_scope_fasta("val"))
    for level in LEVELS:
        labels = read_level_labels("val", level)
        clusters = get_clusters(dctgpu.cluster(build_scope_database("val"), level=level))
        for program, result in (("cluster", clusters), ("MMseqs2", mmseqs_clusters)):
            title = f"val {level}, {program}, {len(set(result.values()))} clusters"
            print_figures(f"{title}: precision / recall", *compute_pair_accuracy(result, labels))
    clusters = get_clusters(dctgpu.cluster(build_scope_database("train")))
    accuracy = compute_pair_accuracy(clusters, read_level_labels("train", "superfamily"))
    print_figures("train superfamily, cluster: precision / recall", *accuracy)


def measure_chains() -> None:
    """Whether a shared domain joins whole chains. Only chains that SCOPe labels in full count."""
    chains = read_chains("val")
    fasta = write_fasta("val_chains", ((name, chain.sequence) for name, chain in chains.items()))
    clusters = get_clusters(dctgpu.cluster(build_from_outputs(fasta)))
    classes = read_chain_classes()
    folds = {
        name: frozenset(truncate_label(label, 2) for label in classes[name])
        for name, chain in chains.items()
        if chain.is_complete
    }
    pairs = list(list_cluster_pairs(clusters, folds))
    is_partial = [folds[a] != folds[b] and bool(folds[a] & folds[b]) for a, b in pairs]
    print_figures(f"{len(pairs):,} pairs of chains: share only some folds", np.mean(is_partial))


def measure_ecoli() -> None:
    fasta = DATA / "pfam" / "ecoli.fa.gz"
    database = build_from_outputs(fasta)
    annotations = defaultdict(set)
    for row in read_tsv(DATA / "pfam" / "ecoli_pfam.tsv"):
        has_clan = row["clan"].startswith("CL")
        annotations[row["id"]].add(row["clan"] if has_clan else row["pfam"])
    results = {level: get_clusters(dctgpu.cluster(database, level=level)) for level in LEVELS}
    results["MMseqs2"] = run_mmseqs_cluster(fasta)
    for title, clusters in results.items():
        accessions = {name.split("|")[1] if "|" in name else name: name for name in clusters}
        labels = {name: annotations[key] for key, name in accessions.items() if key in annotations}
        is_shared = [bool(labels[a] & labels[b]) for a, b in list_cluster_pairs(clusters, labels)]
        counts = f"{len(set(clusters.values())):,} clusters, {len(is_shared):,} pairs"
        print_figures(f"E. coli, {title}, {counts}: share Pfam", np.mean(is_shared))


def measure_nulls() -> None:
    database = build_from_outputs(write_null_set("val"))
    for level in LEVELS:
        clusters = get_clusters(dctgpu.cluster(database, level=level))
        for kind in NULL_KINDS:
            sizes = Counter(clusters[name] for name in clusters if name.startswith(f"{kind}:"))
            print(
                f"{level}: at most {max(sizes.values())} of {sizes.total()} {kind} in one cluster"
            )


if __name__ == "__main__":
    run_requested(
        {
            "calibrate": calibrate_thresholds,
            "growth": measure_growth,
            "scope": measure_scope,
            "chains": measure_chains,
            "ecoli": measure_ecoli,
            "nulls": measure_nulls,
        }
    )
