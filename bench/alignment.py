"""Alignment accuracy through the real commands, and speed given the embeddings.

python -m bench.alignment [curated scope speed]
"""

import random
from functools import partial

import numpy as np
import pyarrow.compute as pc

from bench.datasets import (
    Row,
    read_scope_labels,
    read_tsv,
    write_fasta,
    write_pairs,
    write_scope_fasta,
)
from bench.evalues import report_val_calibration
from bench.metrics import compute_scop_sensitivity, group_hits
from bench.model_outputs import build_scope_database
from bench.processes import compute_table
from bench.reporting import print_figures, run_requested
from bench.timing import measure_seconds
from dctgpu.commands.record_pairs import RecordPairs, create_profile_store
from dctgpu.core.config import Runtime
from dctgpu.execution.chunk_reader import read_records
from tests.helpers.datasets import DATA, read_sequences

CURATED_SETS = {"malidup": "pairs.tsv", "malisam": "pairs.tsv", "homstrad": "pairs.tsv.gz"}
REPEAT_COUNT = 9

AlignedPositions = set[tuple[int, int]]


def list_aligned_positions(gapped_query: str, gapped_target: str) -> AlignedPositions:
    """Return the positions of the columns where both residues are in upper case."""
    query_positions = np.cumsum(np.array(list(gapped_query)) != "-", dtype=int) - 1
    target_positions = np.cumsum(np.array(list(gapped_target)) != "-", dtype=int) - 1
    return {
        (query_positions[column], target_positions[column])
        for column in range(len(gapped_query))
        if gapped_query[column].isupper() and gapped_target[column].isupper()
    }


def compute_f1(predicted: AlignedPositions, expected: AlignedPositions) -> float:
    return 2 * len(predicted & expected) / (len(predicted) + len(expected))


def align_curated_pairs(name: str, references: list[Row]) -> list[Row]:
    records = [
        (f"{index}.{suffix}", reference[f"seq{suffix}"])
        for index, reference in enumerate(references)
        for suffix in "12"
    ]
    pairs = write_pairs((f"{index}.1", f"{index}.2") for index in range(len(references)))
    return compute_table("align", write_fasta(name, records), "--pairs", pairs).to_pylist()


def report_superpositions(references: list[Row], alignments: list[Row]) -> None:
    from tmtools import tm_align

    traces = np.load(DATA / "malidup" / "ca.npz")
    tm_scores = []
    for reference, alignment in zip(references, alignments, strict=True):
        superpose = partial(
            tm_align,
            traces[f"{reference['pair']}.1"].astype(float),
            traces[f"{reference['pair']}.2"].astype(float),
            reference["seq1"].upper(),
            reference["seq2"].upper(),
        )
        results = [superpose([alignment["query_aln"], alignment["target_aln"]]), superpose()]
        tm_scores.append([(x.tm_norm_chain1 + x.tm_norm_chain2) / 2 for x in results])
    print_figures("malidup, TM-score of our alignment / of TM-align's", *np.mean(tm_scores, 0))


def measure_curated_sets() -> None:
    for name, file_name in CURATED_SETS.items():
        references = read_tsv(DATA / name / file_name)
        alignments = align_curated_pairs(name, references)
        f1_scores = []
        for reference, alignment in zip(references, alignments, strict=True):
            predicted = list_aligned_positions(alignment["query_aln"], alignment["target_aln"])
            curated = list_aligned_positions(reference["aln1"], reference["aln2"])
            complete = list_aligned_positions(reference["aln1"].upper(), reference["aln2"].upper())
            f1_scores.append([compute_f1(predicted, curated), compute_f1(predicted, complete)])
        print_figures(f"{name}, F1 on upper-case columns / on all columns", *np.mean(f1_scores, 0))
        if name == "malidup":
            report_superpositions(references, alignments)


def measure_scope() -> None:
    database = build_scope_database("val")
    labels = read_scope_labels("val")
    options = ["--align", "-k", 200, "--evalue", "inf", "--columns", "query,target,evalue"]
    hits = compute_table("search", database, database, *options)
    for max_evalue in (np.inf, 10):
        listed = hits.filter(pc.field("evalue") <= max_evalue)
        hit_lists = group_hits(listed["query"].to_pylist(), listed["target"].to_pylist())
        sensitivities = compute_scop_sensitivity(hit_lists, labels)
        print_figures(f"SCOPe40 val, --align -k 200 --evalue {max_evalue}", *sensitivities)
    report_val_calibration("--align", hits, labels)


def time_aligner() -> None:
    """On all pairs of 90 random SCOPe40 domains of 100 to 400 residues."""
    domains = read_sequences(write_scope_fasta("val")).items()
    candidates = [record for record in domains if 100 <= len(record[1]) <= 400]
    records = read_records(write_fasta("speed", random.Random(0).sample(candidates, 90)))
    pairs = RecordPairs(records, records, *np.triu_indices(len(records), 1))
    aligner = pairs.create_aligner(create_profile_store(None, Runtime(device="cpu")))
    aligner.align(True)  # compiles the kernels
    cell_count = aligner.lengths.prod(1).sum()
    functions = {
        "ranking": aligner.compute_alignment_score,
        "local alignment": partial(aligner.align, True),
        "semi-global alignment": partial(aligner.align, False),
    }
    for name, function in functions.items():
        rates = [cell_count / measure_seconds(function) / 1e6 for _ in range(REPEAT_COUNT)]
        median = np.median(rates)
        print(f"{name}: {median:.0f} million cells/s ({min(rates):.0f} to {max(rates):.0f})")


if __name__ == "__main__":
    run_requested({"curated": measure_curated_sets, "scope": measure_scope, "speed": time_aligner})
