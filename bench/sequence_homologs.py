"""Whether a search keeps what a sequence search finds: MMseqs2's best hits, and exact fragments.

python -m bench.sequence_homologs [best_hits fragments]

Seeds need no embedding, so they are tested on every pair. Embedded and searched are the pairs without
a seed, and those with the lowest BLOSUM62 sequence scores, which are the first to miss an E-value.
"""

import random
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from bench.datasets import (
    ECOLI_FASTA,
    MMSEQS_EXAMPLES,
    YEAST_FASTA,
    build_cached_database,
    write_fasta,
)
from bench.metrics import SWISS_PROT_PROTEIN_COUNT, UNIREF50_PROTEIN_COUNT
from bench.peers import run_mmseqs
from bench.processes import compute_table
from bench.reporting import print_figures, run_requested
from dctgpu import Database
from dctgpu.core.config import DEFAULT_HIT_COUNT
from dctgpu.retrieval.device_proteins import DeviceProteins
from dctgpu.retrieval.hit_vectors import HitVectors
from dctgpu.retrieval.hits import Hits
from dctgpu.retrieval.scoring import PairScorer
from dctgpu.retrieval.searcher import MIN_VECTOR_EVALUE
from dctgpu.retrieval.seeds import retrieve_by_seeds
from dctgpu.retrieval.sequence_scoring import SequenceScorer
from dctgpu.retrieval.vector_store import VectorStore
from tests.helpers.datasets import read_sequences
from tests.helpers.sequence_databases import write_sequence_database

CPU = torch.device("cpu")
FASTA_PAIRS = {
    "yeast": (YEAST_FASTA, ECOLI_FASTA),
    "examples": (MMSEQS_EXAMPLES / "QUERY.fasta.gz", MMSEQS_EXAMPLES / "DB.fasta.gz"),
}
EMBEDDED_FRACTION = 0.1
MAX_EVALUE = 0.001  # in Swiss-Prot, which is stricter than 10 in UniRef50
FRAGMENT_LENGTHS = (30, 60, 100)
FRAGMENT_SOURCE_COUNT = 200


class BestHits(NamedTuple):
    """Each query's best MMseqs2 hit with E <= 1e-10, by ascending sequence score."""

    queries: list[str]  # sequences
    targets: list[str]
    has_seed: np.ndarray  # whether the seeds retrieve the target from among all targets

    def select_embedded_ranks(self) -> np.ndarray:
        is_weak = np.arange(len(self.queries)) < round(EMBEDDED_FRACTION * len(self.queries))
        return np.flatnonzero(is_weak | ~self.has_seed)


def find_best_hits(name: str) -> BestHits:
    queries, targets = [list(read_sequences(fasta).values()) for fasta in FASTA_PAIRS[name]]
    query_fasta = write_fasta("numbered_queries", enumerate(queries))
    target_fasta = write_fasta("numbered_targets", enumerate(targets, len(queries)))
    hit_lists = run_mmseqs(query_fasta, target_fasta, "-s", "7.5", "-e", "1e-10")
    query_index = np.array([int(query) for query in hit_lists])
    target_index = np.array([int(hits[0]) for hits in hit_lists.values()]) - len(queries)

    scorer = SequenceScorer.from_codebook(None)
    encoded_queries, encoded_targets = [
        scorer.aligner.encode_proteins(pa.table({"sequence": sequences}), CPU)
        for sequences in (queries, targets)
    ]
    scores = scorer.score_pairs(encoded_queries, encoded_targets, query_index, target_index)
    with tempfile.TemporaryDirectory() as directory:
        database = write_sequence_database(Path(directory) / "db", targets)
        seed_query, seed_target = retrieve_by_seeds(
            encoded_queries.residues, encoded_queries.offsets, database, DEFAULT_HIT_COUNT
        )
    has_seed = np.isin(
        query_index * len(targets) + target_index, seed_query * len(targets) + seed_target
    )
    order = np.lexsort((query_index, scores.numpy()))
    return BestHits(
        [queries[index] for index in query_index[order]],
        [targets[index] for index in target_index[order]],
        has_seed[order],
    )


def write_embedded_pairs(name: str, hits: BestHits) -> tuple[Path, Path]:
    """Query `i` has the target `i`."""
    ranks = hits.select_embedded_ranks()
    return (
        write_fasta(f"{name}_queries", enumerate(hits.queries[rank] for rank in ranks)),
        write_fasta(f"{name}_targets", enumerate(hits.targets[rank] for rank in ranks)),
    )


def compute_vector_p_values(query_fasta: Path, target_fasta: Path) -> np.ndarray:
    """Return the p-value of each query and the target with its index, by their vectors alone."""
    queries = Database(build_cached_database(query_fasta)).read()
    targets = Database(build_cached_database(target_fasta))
    vectors = HitVectors(DeviceProteins.from_host(queries, CPU), VectorStore(targets, CPU))
    indices = torch.arange(len(queries))
    hits = PairScorer.from_database(targets, None).score_hits(Hits(indices, indices), vectors, None)
    return hits.evalue.numpy() / len(targets)


def compute_own_p_values(query_fasta: Path, target_fasta: Path) -> np.ndarray:
    """Return each query's p-value for the target with its id; 1 if the search does not list that."""
    targets = build_cached_database(target_fasta)
    queries = build_cached_database(query_fasta)
    rows = compute_table("search", queries, targets, "--columns", "query,target,evalue").to_pylist()
    protein_count = len(Database(targets))
    p_values = np.ones(len(Database(queries)))
    for row in rows:
        if row["query"] == row["target"]:
            p_values[int(row["query"])] = row["evalue"] / protein_count
    return p_values


def report_best_hits(name: str, hits: BestHits) -> None:
    fastas = write_embedded_pairs(name, hits)
    ranks = hits.select_embedded_ranks()
    is_insignificant = compute_own_p_values(*fastas) * SWISS_PROT_PROTEIN_COUNT > MAX_EVALUE
    print(f"{name}: the seeds retrieve {hits.has_seed.sum()} of {len(hits.queries)} best hits")
    vector_p_values = compute_vector_p_values(*fastas)[~hits.has_seed[ranks]]
    target_count = len(read_sequences(FASTA_PAIRS[name][1]))
    for protein_count in (target_count, SWISS_PROT_PROTEIN_COUNT, UNIREF50_PROTEIN_COUNT):
        lost_count = np.sum(vector_p_values * protein_count > MIN_VECTOR_EVALUE)
        print(f"  among {protein_count:,} proteins, the vectors miss {lost_count} of the others")
    print(
        f"  of {len(ranks)} embedded pairs, these ranks are insignificant: {ranks[is_insignificant]}"
    )


def measure_best_hits() -> None:
    for name in FASTA_PAIRS:
        report_best_hits(name, find_best_hits(name))


def write_fragment_sets() -> tuple[Path, list[Path]]:
    """Return random yeast and E. coli proteins, and a random fragment of each for each length."""
    rng = random.Random(0)
    proteome = [*read_sequences(YEAST_FASTA).values(), *read_sequences(ECOLI_FASTA).values()]
    candidates = [sequence for sequence in proteome if 150 <= len(sequence) <= 600]
    proteins = rng.sample(candidates, FRAGMENT_SOURCE_COUNT)
    rng = random.Random(1)  # the masking threshold was chosen on the fragments of seed 0
    fragment_fastas = []
    for length in FRAGMENT_LENGTHS:
        starts = [rng.randint(0, len(protein) - length) for protein in proteins]
        fragments = [
            protein[start:][:length] for protein, start in zip(proteins, starts, strict=True)
        ]
        fragment_fastas.append(write_fasta(f"fragments_{length}", enumerate(fragments)))
    return write_fasta("fragment_sources", enumerate(proteins)), fragment_fastas


def measure_fragments() -> None:
    sources, fragment_fastas = write_fragment_sets()
    proteome_size = len(read_sequences(ECOLI_FASTA))
    for fasta in fragment_fastas:
        p_values = compute_own_p_values(fasta, sources)
        fractions = [
            np.mean(p_values * protein_count <= MAX_EVALUE)
            for protein_count in (proteome_size, SWISS_PROT_PROTEIN_COUNT)
        ]
        print_figures(f"{fasta.stem}: E <= {MAX_EVALUE} in E. coli / Swiss-Prot", *fractions)


if __name__ == "__main__":
    run_requested({"best_hits": measure_best_hits, "fragments": measure_fragments})
