"""Search accuracy through the real commands, beside MMseqs2.

python -m bench.accuracy [scope scope_all chains cath pfam shared bagel]
"""

import random
from collections import defaultdict
from itertools import combinations
from pathlib import Path

import numpy as np
import pyarrow as pa

from bench.annotation_references import build_scope_reference, read_all_scope_labels
from bench.datasets import (
    CATH20_FASTA,
    PFAM_FASTA,
    build_cached_database,
    read_scope_labels,
    read_tsv,
    write_fasta,
    write_pairs,
    write_scope_fasta,
)
from bench.metrics import (
    HitLists,
    compute_auc,
    compute_auc1,
    compute_scop_sensitivity,
    group_hits,
    truncate_label,
)
from bench.model_outputs import build_from_outputs, build_scope_database
from bench.peers import run_mmseqs, run_sensitive_mmseqs
from bench.processes import compute_table
from bench.reporting import print_figures, run_requested
from dctgpu.formats.record_reader import RecordReader
from tests.helpers.datasets import DATA, read_sequences

RANKS = ("structure", "dct")
SCOPE_HIT_COUNT = 2000  # as in Foldseek's protocol
CATH_SAMPLE_SIZE = 1000

Pair = tuple[str, str]


def search_hit_lists(queries: Path, database: Path, *options: object) -> HitLists:
    hits = compute_table("search", queries, database, "--columns", "query,target", *options)
    return group_hits(hits["query"].to_pylist(), hits["target"].to_pylist())


def search_all_against_all(database: Path, *options: object) -> HitLists:
    return search_hit_lists(database, database, *options)


def search_by_each_ranking(database: Path, hit_count: int) -> dict[str, HitLists]:
    """Return the default search, and `hit_count` unfiltered hits by each ranking."""
    options = ["-k", hit_count, "--evalue", "inf"]
    results = {rank: search_all_against_all(database, "--rank", rank, *options) for rank in RANKS}
    results["default -k and --evalue"] = search_all_against_all(database)
    hits = compute_table(
        "search", database, database, *options, "--columns", "query,target,direct_score"
    ).sort_by([("direct_score", "descending")])
    results["direct_score"] = group_hits(hits["query"].to_pylist(), hits["target"].to_pylist())
    return results


def compare_pairs(database: Path, pairs: list[Pair]) -> pa.Table:
    scores = compute_table("compare", database, "--pairs", write_pairs(pairs))
    assert len(scores) == len(pairs)
    return scores


def report_aucs(title: str, positives: pa.Table, negatives: pa.Table) -> None:
    scores = pa.concat_tables([positives, negatives])
    is_positive = np.arange(len(scores)) < len(positives)
    aucs = [
        compute_auc(scores[column].to_numpy(), is_positive)
        for column in ("score", "similarity", "global_similarity")
    ]
    print_figures(f"{title}, AUC of score / domain / global", *aucs)


def measure_scope() -> None:
    results = search_by_each_ranking(build_scope_database("val"), SCOPE_HIT_COUNT)
    for iteration_count in (1, 3):
        hit_lists = run_sensitive_mmseqs(write_scope_fasta("val"), iteration_count)
        results[f"MMseqs2 -s 7.5, iterations: {iteration_count}"] = hit_lists
    labels = read_scope_labels("val")
    for name, hit_lists in results.items():
        sensitivities = compute_scop_sensitivity(hit_lists, labels)
        print_figures(f"SCOPe40 val, {name}: family / superfamily / fold", *sensitivities)


def measure_scope_all() -> None:
    """The same queries against all domains, so that the other folds can give false hits too."""
    labels = read_all_scope_labels()
    hit_lists = search_hit_lists(build_scope_database("val"), build_scope_reference())
    sensitivities = compute_scop_sensitivity(hit_lists, labels, read_scope_labels("val"))
    print_figures("SCOPe40 val against all: family / superfamily / fold", *sensitivities)


def measure_chains() -> None:
    """Each `val` domain's whole chain as the query. Hits in its other domains' folds are ignored."""
    labels = read_scope_labels("val")
    rows = read_tsv(DATA / "scope40_chains" / "domains.tsv")
    chain_folds = defaultdict(set)
    for row in rows:
        chain_folds[row["chain"]].add(truncate_label(row["sccs"], 2))
    domain_chains = {row["id"]: row["chain"] for row in rows if row["id"] in labels}
    sequences = read_sequences(DATA / "scope40_chains" / "chains.fa.gz")
    fasta = write_fasta(
        "val_chains", {name: sequences[name] for name in domain_chains.values()}.items()
    )
    database = build_scope_database("val")
    chain_hits = search_hit_lists(build_from_outputs(fasta), database)
    isolated_hits = search_all_against_all(database)
    hit_lists = {}
    for name, chain in domain_chains.items():
        ignored_folds = chain_folds[chain] - {truncate_label(labels[name], 2)}
        hit_lists[name] = [
            target
            for target in chain_hits.get(chain, ())
            if target != name and truncate_label(labels[target], 2) not in ignored_folds
        ]
    multidomain = [name for name, chain in domain_chains.items() if len(chain_folds[chain]) > 1]
    for title, queries in (("all", domain_chains), ("with another fold", multidomain)):
        for name, lists in (("isolated", isolated_hits), ("whole chains", hit_lists)):
            sensitivities = compute_scop_sensitivity(lists, labels, queries)
            print_figures(f"val domains in chains, {title}; {name}", *sensitivities)


def sample_untrained_superfamilies() -> dict[str, str]:
    """Return CATH20's labels by id, for random whole superfamilies without a training relative.

    A superfamily has one if MMseqs2 matches any of its domains with a `train` domain.
    """
    related = run_mmseqs(CATH20_FASTA, write_scope_fasta("train"), "-e", "1e-3")
    superfamilies = defaultdict(list)
    for row in read_tsv(DATA / "cath20" / "labels.tsv"):
        superfamilies[row["cath"]].append(row["id"])
    labels: dict[str, str] = {}
    for label in random.Random(0).sample(sorted(superfamilies), len(superfamilies)):
        names = superfamilies[label]
        is_untrained = not any(related.get(name) for name in names)
        if len(labels) < CATH_SAMPLE_SIZE and len(names) > 1 and is_untrained:
            labels |= dict.fromkeys(names, label)
    return labels


def measure_cath() -> None:
    labels = sample_untrained_superfamilies()
    sequences = read_sequences(CATH20_FASTA)
    fasta = write_fasta("cath20_untrained", ((name, sequences[name]) for name in labels))
    database = build_from_outputs(fasta)
    results = {
        "default": search_all_against_all(database),
        "DCT": search_all_against_all(database, "--rank", "dct", "--evalue", "inf"),
        "MMseqs2 -s 7.5": run_sensitive_mmseqs(fasta),
    }
    for name, hit_lists in results.items():
        title = f"{len(labels):,} CATH20 domains, {name}: AUC1 / top hit"
        print_figures(title, *compute_auc1(hit_lists, labels))


def _read_labeled_pairs(path: Path) -> list[tuple[Pair, str]]:
    rows = [line.split() for line in path.read_text().splitlines()[1:]]
    return [((first_id, second_id), label) for first_id, second_id, label in rows]


def measure_pfam() -> None:
    database = build_cached_database(PFAM_FASTA)
    pairs = _read_labeled_pairs(DATA / "pfam_max50" / "pairs.txt")
    positives = compare_pairs(database, [pair for pair, label in pairs if label != "nonhom"])
    negatives = compare_pairs(database, [pair for pair, label in pairs if label == "nonhom"])
    report_aucs("pfam_max50", positives, negatives)


def measure_shared_domains() -> None:
    """Proteins that share some of their Pfam domains but not all, against the listed non-homologs."""
    database = build_cached_database(PFAM_FASTA)
    ids = read_sequences(PFAM_FASTA).keys()
    rows = read_tsv(DATA / "prost_max50" / "pfam_pairs.tsv.gz")
    rows = [row for row in rows if row["id1"] in ids and row["id2"] in ids]
    families = {
        row[f"id{suffix}"]: set(row[f"domains{suffix}"].split("*"))
        for row in rows
        for suffix in "12"
    }
    partial_pairs = [
        (query, target)
        for query, target in combinations(families, 2)
        if families[query] & families[target] and families[query] != families[target]
    ]
    negative_pairs = [(row["id1"], row["id2"]) for row in rows if row["homolog"] == "0"]
    negatives = compare_pairs(database, negative_pairs)
    positives = compare_pairs(database, partial_pairs)
    report_aucs(f"{len(partial_pairs):,} pairs share some domains", positives, negatives)

    # G6PD has no negative pairs, so those of Pfam are used.
    pairs = _read_labeled_pairs(DATA / "g6pd" / "G6PD.pair")
    local_pairs = [pair for pair, label in pairs if label == "local"]
    positives = compare_pairs(build_cached_database(DATA / "g6pd" / "G6PD.fasta"), local_pairs)
    report_aucs("G6PD local pairs", positives, negatives)


def measure_bacteriocins() -> None:
    classes = {
        f"b{row['record']}": row["class"]
        for row in read_tsv(DATA / "bagel" / "labels.tsv")
        if row["class"] in ("1", "2", "3")
    }
    records = RecordReader(DATA / "bagel" / "bagel.fa")
    sequences = {f"b{record.record_number}": record.sequence for record in records}
    fasta = write_fasta("bagel", (record for record in sequences.items() if record[0] in classes))
    database = build_cached_database(fasta)
    results = {
        rank: search_all_against_all(database, "--rank", rank, "--evalue", "inf") for rank in RANKS
    }
    results["default --evalue"] = search_all_against_all(database)
    results["MMseqs2 -s 7.5"] = run_sensitive_mmseqs(fasta)
    for name, hit_lists in results.items():
        correct_queries = [
            query
            for query, targets in hit_lists.items()
            if targets and classes[targets[0]] == classes[query]
        ]
        accuracy = len(correct_queries) / len(classes)
        print_figures(f"bacteriocins, {name}: class of the nearest", accuracy)


if __name__ == "__main__":
    run_requested(
        {
            "scope": measure_scope,
            "scope_all": measure_scope_all,
            "chains": measure_chains,
            "cath": measure_cath,
            "pfam": measure_pfam,
            "shared": measure_shared_domains,
            "bagel": measure_bacteriocins,
        }
    )
