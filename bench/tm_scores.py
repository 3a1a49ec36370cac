"""Predicted TM-scores against TM-align's: the fit of their correction, and their errors.

python -m bench.tm_scores [pairs hits]
"""

from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from tmtools import tm_align

from bench.datasets import (
    SAMPLED_TM_PAIRS,
    SCOPE40_ALL_TRACES,
    SCOPE40_FASTA,
    compute_mean_tm_score,
    read_scope_labels,
    read_traces,
    read_tsv,
    write_pairs,
)
from bench.head_sections import replace_section
from bench.held_out_head import build_held_out_database
from bench.model_outputs import build_scope_database
from bench.processes import compute_table
from bench.reporting import print_figures, run_requested
from dctgpu import Database, Runtime
from dctgpu.core.config import DEFAULT_HIT_COUNT
from dctgpu.formats.domain_text import parse_intervals
from dctgpu.heads.head_file import TM_CORRECTION_PREFIX
from dctgpu.heads.tm_correction import TmEvidence
from dctgpu.retrieval.device_proteins import DeviceProteins
from dctgpu.retrieval.hit_table import HitTableBuilder
from dctgpu.retrieval.hit_vectors import HitBatch, HitVectors
from dctgpu.retrieval.hits import Hits
from dctgpu.retrieval.searcher import HitSearcher
from dctgpu.training.tm_correction import fit_tm_correction
from tests.helpers.datasets import read_sequences

SEGMENT_COLUMNS = ("query", "query_domain", "target", "target_domain")
TRAINING_HIT_COUNT = 7000
TRAINING_PAIR_COUNT = 5000  # from the sampled table, for the pairs that no search lists
# Hits are drawn by their features, never by their true score, so the fit stays unbiased.
DOUBTFUL_EVALUE = 0.01
DOUBTFUL_TM_SCORE = 0.55
DOUBTFUL_HIT_WEIGHT = 8
CHEAP_CELL_COUNT = 150**2  # larger pairs, on which TM-align is slow, are drawn less often
TEST_HIT_COUNT = 1000
HIGH_TM_SCORE = 0.6
LOW_TM_SCORE = 0.4


@cache
def read_structures() -> dict[str, tuple[np.ndarray, str]]:
    """Return each SCOPe40 domain's C-alpha coordinates and sequence."""
    sequences = read_sequences(SCOPE40_FASTA)
    traces = read_traces(SCOPE40_ALL_TRACES)
    return {name: (trace.astype(float), sequences[name]) for name, trace in traces.items()}


def cut_segment(name: str, intervals: str) -> tuple[np.ndarray, str]:
    coordinates, sequence = read_structures()[name]
    residues = [i for first, last in parse_intervals(intervals) for i in range(first - 1, last)]
    return coordinates[residues], "".join(sequence[index] for index in residues)


def align_segments(hits: pa.Table) -> np.ndarray:
    """Return the mean of TM-align's two scores for the matched segments of each row."""
    scores = []
    for row in hits.select(SEGMENT_COLUMNS).to_pylist():
        query_points, query_sequence = cut_segment(row["query"], row["query_domain"])
        target_points, target_sequence = cut_segment(row["target"], row["target_domain"])
        result = tm_align(query_points, target_points, query_sequence, target_sequence)
        scores.append((result.tm_norm_chain1 + result.tm_norm_chain2) / 2)
    return np.array(scores)


def read_sampled_pairs(split: str) -> tuple[list[tuple[str, str]], np.ndarray]:
    labels = read_scope_labels(split)
    rows = [row for row in read_tsv(SAMPLED_TM_PAIRS) if row["id1"] in labels]
    return [(row["id1"], row["id2"]) for row in rows], np.array(
        list(map(compute_mean_tm_score, rows))
    )


def collect_training_evidence(path: Path) -> tuple[TmEvidence, torch.Tensor]:
    """Return the evidence and the true scores of some hits among the domains in `path`, and pairs."""
    database = Database(path)
    searcher = HitSearcher.from_options(database, database, DEFAULT_HIT_COUNT, None, 10, "scan")
    scorer = searcher.scorer
    assert scorer.tm_scorer
    store = searcher.get_store(Runtime(device="cpu"))
    proteins = database.read()
    segments = DeviceProteins.from_host(proteins, store.device)
    table_builder = HitTableBuilder([*SEGMENT_COLUMNS, "tm_score"])
    hits, records = searcher.search(
        proteins, Runtime(device="cpu"), table_builder.request, rerank=False
    )
    batch = HitBatch(hits, segments, segments, hits.target)
    hit_evidence = scorer.tm_scorer.collect_evidence(hits, *batch.select_matched_segments())
    is_doubtful = (hits.evalue > DOUBTFUL_EVALUE) & (
        hit_evidence.vector_tm_score > DOUBTFUL_TM_SCORE
    )
    weights = (CHEAP_CELL_COUNT / hit_evidence.sizes.prod(0)).clamp(max=1)
    rows = torch.multinomial(
        weights * torch.where(is_doubtful, DOUBTFUL_HIT_WEIGHT, 1), TRAINING_HIT_COUNT
    )
    hit_scores = align_segments(table_builder.build_table(hits.take(rows), records))

    pairs, pair_scores = read_sampled_pairs("train")
    indices = np.stack([database.find(ids) for ids in zip(*pairs, strict=True)])
    (pair_rows,) = (indices >= 0).all(0).nonzero()
    pair_rows = np.random.default_rng(0).permutation(pair_rows)[:TRAINING_PAIR_COUNT]
    pair_hits = scorer.score_hits(
        Hits(*torch.from_numpy(indices[:, pair_rows]).contiguous()),
        HitVectors(segments, store),
        scorer.encode_queries(proteins, store.device),
    )
    batch = HitBatch(pair_hits, segments, segments, pair_hits.target)
    pair_evidence = scorer.tm_scorer.collect_evidence(pair_hits, *batch.select_chains())
    fields = zip(hit_evidence.take(rows), pair_evidence, strict=True)
    true_scores = torch.from_numpy(np.concatenate([hit_scores, pair_scores[pair_rows]])).float()
    return TmEvidence(*(torch.cat(field, -1) for field in fields)), true_scores


def train_tm_correction() -> None:
    torch.manual_seed(0)
    correction = fit_tm_correction(*collect_training_evidence(build_held_out_database()))
    replace_section(TM_CORRECTION_PREFIX, correction.mlp.to_tensors())


def measure_pairs() -> None:
    pairs, expected = read_sampled_pairs("val")
    scores = compute_table("compare", build_scope_database("val"), "--pairs", write_pairs(pairs))
    predicted = scores["tm_score"].to_numpy()
    errors = abs(predicted - expected)
    print_figures(
        "TM-score: r / mean error / mean error where TM >= 0.5",
        np.corrcoef(predicted, expected)[0, 1],
        errors.mean(),
        errors[expected >= 0.5].mean(),
    )


def measure_hits(database: Path | None = None) -> None:
    """Check a random sample of the hits of `val` that have a high `tm_score`."""
    database = database or build_scope_database("val")
    columns = ",".join([*SEGMENT_COLUMNS, "tm_score", "evalue"])
    hits = compute_table("search", database, database, "--no-self", "--columns", columns)
    (high_rows,) = (hits["tm_score"].to_numpy() >= HIGH_TM_SCORE).nonzero()
    print(f"{len(high_rows):,} of {len(hits):,} hits have tm_score >= {HIGH_TM_SCORE}")
    sample = hits.take(np.random.default_rng(0).choice(high_rows, TEST_HIT_COUNT, replace=False))
    expected = align_segments(sample)
    errors = abs(sample["tm_score"].to_numpy() - expected)
    is_weak = sample["evalue"].to_numpy() > 0.1
    for name, mask in (("all", np.ones_like(is_weak)), ("E > 0.1", is_weak)):
        print_figures(
            f"{name}, {mask.sum()} hits: true score under {LOW_TM_SCORE} / under 0.5 / mean error",
            np.mean(expected[mask] < LOW_TM_SCORE),
            np.mean(expected[mask] < 0.5),
            errors[mask].mean(),
        )


if __name__ == "__main__":
    run_requested({"pairs": measure_pairs, "hits": measure_hits})
