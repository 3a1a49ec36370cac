"""The combined score's E-values: their fit, the homologs that pass them, and the false hits.

python -m bench.significance [homologs false_hits]
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from bench.datasets import read_scope_labels
from bench.head_sections import replace_section
from bench.metrics import SWISS_PROT_PROTEIN_COUNT, UNIREF50_PROTEIN_COUNT, truncate_label
from bench.model_outputs import build_from_outputs, build_scope_database
from bench.null_pairs import NullPairs, write_null_set
from bench.processes import compute_table
from bench.reporting import print_figures, run_requested
from dctgpu import Database
from dctgpu.core.ragged import Floats, Ints, enumerate_pairs
from dctgpu.heads.head_file import get_profile_codebook
from dctgpu.retrieval.combined_score import QUANTILE_P_VALUES, VectorEvidence, get_null_fit_prefix
from dctgpu.retrieval.device_proteins import DeviceProteins
from dctgpu.retrieval.evalues import compute_vector_evidence
from dctgpu.retrieval.hit_vectors import HitBatch
from dctgpu.retrieval.hits import Hits
from dctgpu.retrieval.masked_segments import clear_masked_vectors
from dctgpu.retrieval.scoring import PairScorer
from dctgpu.retrieval.sequence_scoring import SequenceScorer

CPU = torch.device("cpu")
PAIR_BATCH_SIZE = 1 << 18
LENGTH_FIT_STRIDE = 10  # a line needs only a sample of the pairs
LENGTH_FIT_PERCENTILE = 95  # higher scores are clipped, since they come from biased composition
TAIL_P_VALUE = 1e-4
P_VALUE_CUTS = {
    "UniRef50, E <= 10": 10 / UNIREF50_PROTEIN_COUNT,
    "Swiss-Prot, E <= 0.01": 0.01 / SWISS_PROT_PROTEIN_COUNT,
    "UniRef50, E <= 0.001": 0.001 / UNIREF50_PROTEIN_COUNT,
}
FALSE_HIT_P_VALUES = (1e-4, 1e-5, 1e-6, 1e-7)


def iterate_null_pairs(database: Database) -> Iterator[tuple[Ints, Ints]]:
    null_pairs = NullPairs(read_ids(database.path))
    for query, target in enumerate_pairs(len(database), batch_size=PAIR_BATCH_SIZE):
        is_null = null_pairs.check_pairs(query, target)
        yield query[is_null], target[is_null]


def compute_pair_evidence(database: Database, query: Ints, target: Ints) -> VectorEvidence:
    scorer = PairScorer.from_database(database, "structure")
    assert scorer.null_model
    proteins = DeviceProteins.from_host(clear_masked_vectors(database.read()), CPU)
    hits = Hits(torch.from_numpy(query), torch.from_numpy(target))
    batch = HitBatch(hits, proteins, proteins, hits.target)
    batch = replace(batch, hits=batch.find_best_segments(scorer.space))
    return compute_vector_evidence(batch, scorer.null_model)


def fit_null_quantiles(statistics: Floats, joint_bits: Floats) -> list[float]:
    """The far tail is that of `joint_bits`: an exponential, fitted beyond TAIL_P_VALUE."""
    p_values = np.array(QUANTILE_P_VALUES)
    threshold = np.quantile(joint_bits, 1 - TAIL_P_VALUE)
    scale = np.mean(joint_bits[joint_bits > threshold] - threshold)
    tail_quantiles = threshold + scale * np.log(TAIL_P_VALUE / p_values)
    quantiles = np.where(
        p_values < TAIL_P_VALUE, tail_quantiles, np.quantile(statistics, 1 - p_values)
    )
    return quantiles.round(1).tolist()


def fit_combined_score() -> None:
    """Store the null fits of the combined score in the bundled head, from the training folds."""
    database = Database(build_from_outputs(write_null_set("train")))
    assert database.head
    query, target = map(np.concatenate, zip(*iterate_null_pairs(database), strict=True))
    evidence = compute_pair_evidence(database, query, target)
    print(f"{len(query):,} null pairs")
    for codebook in (get_profile_codebook(database.head), None):
        scorer = SequenceScorer.from_codebook(codebook)
        proteins = scorer.aligner.encode_proteins(database.read().table, CPU)
        query_regions = proteins.list_regions(query[::LENGTH_FIT_STRIDE])
        target_regions = proteins.list_regions(target[::LENGTH_FIT_STRIDE])
        bits = scorer.aligner.compute_bits(
            proteins, proteins, query_regions, target_regions
        ).numpy()
        bits = bits.clip(max=np.percentile(bits, LENGTH_FIT_PERCENTILE))
        log_cell_counts = np.log2(query_regions[:, 1] * target_regions[:, 1])
        slope, intercept = np.polyfit(log_cell_counts, bits, 1).round(2).tolist()
        parameters = replace(scorer.parameters, null_slope=slope, null_intercept=intercept)
        scorer = replace(scorer, parameters=parameters)
        hits = Hits(torch.from_numpy(query), torch.from_numpy(target))
        hits = scorer.add_sequence_scores(hits, proteins, database)
        statistics = parameters.compute_statistics(
            evidence, hits.sequence_score, hits.reversed_bits
        )
        joint_bits = evidence.bits + hits.sequence_score
        quantiles = fit_null_quantiles(statistics.numpy(), joint_bits.numpy())
        parameters = replace(parameters, null_quantiles=tuple(quantiles))
        print(parameters)
        replace_section(get_null_fit_prefix(codebook is not None), parameters.export_null_fit())


def search_p_values(
    queries: Path, database: Path, max_p_value: float
) -> list[tuple[str, str, float]]:
    """Return each hit's query, target and p-value, without self hits."""
    protein_count = len(Database(database))
    options = ["--evalue", max_p_value * protein_count, "--columns", "query,target,evalue"]
    rows = compute_table("search", queries, database, "--no-self", *options).to_pylist()
    return [(row["query"], row["target"], row["evalue"] / protein_count) for row in rows]


def compute_passing_fractions(
    pairs: list[tuple[str, str]], labels: Mapping[str, str]
) -> tuple[float, float]:
    """Return the mean fraction of a query's family, and of the rest of its superfamily, in `pairs`."""
    superfamilies = {name: truncate_label(label, 3) for name, label in labels.items()}
    family_sizes = Counter(labels.values())
    superfamily_sizes = Counter(superfamilies.values())
    family_hits = Counter(query for query, target in pairs if labels[query] == labels[target])
    superfamily_hits = Counter(
        query for query, target in pairs if superfamilies[query] == superfamilies[target]
    )
    family_fractions = []
    remote_fractions = []
    for name, label in labels.items():
        if relative_count := family_sizes[label] - 1:
            family_fractions.append(family_hits[name] / relative_count)
        if remote_count := superfamily_sizes[superfamilies[name]] - family_sizes[label]:
            remote_fractions.append((superfamily_hits[name] - family_hits[name]) / remote_count)
    return float(np.mean(family_fractions)), float(np.mean(remote_fractions))


def measure_homologs() -> None:
    database = build_scope_database("val")
    hits = search_p_values(database, database, max(P_VALUE_CUTS.values()))
    for name, cut in P_VALUE_CUTS.items():
        pairs = [(query, target) for query, target, p_value in hits if p_value <= cut]
        fractions = compute_passing_fractions(pairs, read_scope_labels("val"))
        print_figures(f"SCOPe40 val, {name}: family / superfamily", *fractions)


def read_ids(database: Path) -> list[str]:
    return Database(database).read(["id"], ()).table["id"].to_pylist()


def measure_false_hits() -> None:
    """Print the false hits as multiples of the expected count, for each kind of query and for all.

    The targets are the queries themselves and the `train` domains.
    """
    queries = build_from_outputs(write_null_set("val"))
    databases = [queries, build_scope_database("train")]
    ids = [name for database in databases for name in read_ids(database)]
    indices = {name: index for index, name in enumerate(ids)}
    null_pairs = NullPairs(ids)
    hits = [
        hit
        for database in databases
        for hit in search_p_values(queries, database, max(FALSE_HIT_P_VALUES))
    ]
    query, target = np.array([(indices[query], indices[target]) for query, target, _ in hits]).T
    p_values = np.array([p_value for _, _, p_value in hits])
    is_false = null_pairs.check_pairs(query, target)
    query_count = len(Database(queries))
    pair_counts = null_pairs.count_pairs_by_query(query_count)
    print(
        f"{pair_counts.sum():,} null pairs; false hits over expected at p <=", *FALSE_HIT_P_VALUES
    )
    kinds = null_pairs.kinds[:query_count]
    masks = {kind: kinds == kind for kind in np.unique(kinds)}
    for kind, mask in {**masks, "all": np.ones(query_count, bool)}.items():
        false_p_values = p_values[is_false & mask[query]]
        pair_count = pair_counts[mask].sum()
        ratios = [np.sum(false_p_values <= cut) / (cut * pair_count) for cut in FALSE_HIT_P_VALUES]
        print_figures(f"{kind}, {mask.sum():,} queries", *ratios)


if __name__ == "__main__":
    run_requested({"homologs": measure_homologs, "false_hits": measure_false_hits})
