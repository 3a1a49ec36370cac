"""Times whole searches of a padded database beside MMseqs2, and measures its index's recall.

python -m bench.search_scale [speed recall limits indexing] [--proteins 1000000] [--source DATABASE]
"""

import argparse
import os
import shutil
import tempfile
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

import dctgpu
from bench.datasets import (
    ECOLI_FASTA,
    WORK_DIRECTORY,
    YEAST_FASTA,
    read_tsv,
)
from bench.model_outputs import build_scope_database
from bench.padded_database import FamilySynthesizer, write_padded_database, write_parents
from bench.processes import ResourceUsage, run_dctgpu, run_process
from bench.search_speed import find_significant_pairs
from bench.timing import measure_seconds
from dctgpu.core.config import DEFAULT_HIT_COUNT
from dctgpu.core.ragged import Floats
from dctgpu.retrieval.ivf import build_index_shard
from tests.helpers.datasets import DATA, read_sequences

QUERY_COUNT = 1000
SINGLE_QUERY_LENGTH = 400  # about the mean of the others
CATH_S35_LEVEL = 35
REPEAT_COUNT = 3
LARGE_K = 10_000
SHARD_SIZES = (20_000, 100_000, 200_000, 400_000, 800_000)
THREAD_COUNT = os.cpu_count()


@dataclass(frozen=True)
class Workspace:
    """The databases of one size, each in dctgpu's format and, on demand, in MMseqs2's."""

    directory: Path
    source: Path  # the embedded proteins among the targets

    def get_path(self, name: str) -> Path:
        """`name` is `targets`, `queries`, `query` or `titin`."""
        return self.directory / f"{name}.dctdb"

    def search(self, name: str, *options: object) -> ResourceUsage:
        databases = self.get_path(name), self.get_path("targets")
        output = self.directory / f"{name}.tsv"
        return run_dctgpu("search", *databases, "-q", "-o", output, *options)

    def create_mmseqs_database(self, name: str) -> Path:
        path = self.directory / f"{name}.mmseqs"
        if not path.exists():
            fasta = self.directory / f"{name}.fa"
            with open(fasta, "w") as file:
                for block in dctgpu.Database(self.get_path(name)).stream(["id", "sequence"], ()):
                    rows = block.table.to_pylist()
                    file.writelines(f">{row['id']}\n{row['sequence']}\n" for row in rows)
            run_process("mmseqs", "createdb", fasta, path, "-v", 1, discard_output=True)
            fasta.unlink()
        return path

    def search_with_mmseqs(self, name: str, *options: object) -> ResourceUsage:
        """The first call precomputes the targets' k-mer index, outside the timing."""
        targets = self.create_mmseqs_database("targets")
        queries = self.create_mmseqs_database(name)
        settings = "-s", 7.5, "--threads", THREAD_COUNT, "-v", 1
        with tempfile.TemporaryDirectory(dir=self.directory) as directory:
            if not Path(f"{targets}.idx").exists():
                command = "mmseqs", "createindex", targets, f"{directory}/index", *settings
                print_usage("mmseqs createindex", run_process(*command, discard_output=True))
            command = "mmseqs", "search", queries, targets, f"{directory}/hits", f"{directory}/tmp"
            usage = run_process(*command, *settings, *options, discard_output=True)
            output = self.directory / f"{name}.m8"
            command = "mmseqs", "convertalis", queries, targets, f"{directory}/hits", output
            run_process(*command, "--db-load-mode", 2, "-v", 1, discard_output=True)
        return usage

    def report_mmseqs_recall(self, name: str) -> None:
        """Compare the last searches of both programs, for the queries whose rows -k did not limit."""
        rows = read_tsv(self.directory / f"{name}.tsv")
        row_counts = Counter(row["query"] for row in rows)
        listed_pairs = {(row["query"], row["target"]) for row in rows}
        lines = (self.directory / f"{name}.m8").read_text().splitlines()
        mmseqs_evalues = {
            (query, target): float(evalue)
            for query, target, *_, evalue, _ in map(str.split, lines)
            if row_counts[query] < DEFAULT_HIT_COUNT
        }
        for cut in (1e-10, 1e-3):
            pairs = {pair for pair, evalue in mmseqs_evalues.items() if evalue <= cut}
            recall = len(pairs & listed_pairs) / len(pairs)
            print(f"  it lists {recall:.2%} of MMseqs2's {len(pairs):,} hits with E <= {cut}")


def read_cath_representatives() -> list[str]:
    sequences = read_sequences(DATA / "cath44" / "cath44.fa.gz")
    rows = read_tsv(DATA / "cath44" / "labels.tsv.gz")
    return [sequences[row["id"]] for row in rows if int(row["level"]) <= CATH_S35_LEVEL]


def read_parents() -> tuple[list[str], Floats, int]:
    """Return the parents, their weights, and the count of whole proteins, which come first.

    Half of the copies are of yeast and E. coli proteins, and half of CATH S35 domains. Titin is last.
    """
    proteins = [*read_sequences(YEAST_FASTA).values(), *read_sequences(ECOLI_FASTA).values()]
    domains = read_cath_representatives()
    (titin,) = read_sequences(DATA / "proteomes" / "titin.fa").values()
    group_sizes = [len(proteins), len(domains), 1]
    weights = np.repeat([1 / len(proteins), 1 / len(domains), 1 / len(proteins)], group_sizes)
    return [*proteins, *domains, titin], weights, len(proteins)


def create_workspace(source: Path, protein_count: int) -> Workspace:
    workspace = Workspace(WORK_DIRECTORY / f"padded_{source.stem}_{protein_count}", source)
    if workspace.get_path("targets").exists():
        return workspace
    shutil.rmtree(workspace.directory, ignore_errors=True)
    workspace.directory.mkdir(parents=True)
    parents, weights, whole_protein_count = read_parents()
    synthesizer = FamilySynthesizer(dctgpu.Database(source), parents)
    queries = np.random.default_rng(0).choice(whole_protein_count, QUERY_COUNT, replace=False)
    query = min(queries, key=lambda index: abs(len(parents[index]) - SINGLE_QUERY_LENGTH))
    for name, indices in {
        "queries": queries,
        "query": [query],
        "titin": [len(parents) - 1],
    }.items():
        write_parents(workspace.get_path(name), synthesizer, np.array(indices))
    write_padded_database(workspace.get_path("targets"), synthesizer, weights, protein_count)
    return workspace


def print_usage(title: str, usage: ResourceUsage) -> None:
    figures = f"{usage.seconds:7.2f} s, {usage.cpu_seconds:7.2f} CPU s, {usage.peak_gb:5.2f} GB"
    print(f"{title:<44}{figures}", flush=True)


def time_searches(workspace: Workspace) -> None:
    """Each program first searches one query untimed, which fills the page cache and numba's."""
    print_usage("dctgpu index", run_dctgpu("index", workspace.get_path("targets")))
    mapped_index = "--db-load-mode", 2
    workspace.search_with_mmseqs("query", *mapped_index)
    print_usage("mmseqs search -s 7.5, query", workspace.search_with_mmseqs("query", *mapped_index))
    for _ in range(REPEAT_COUNT):  # interleaved, since a shared machine's speed drifts
        print_usage("mmseqs search -s 7.5, queries", workspace.search_with_mmseqs("queries"))
        print_usage("dctgpu search queries", workspace.search("queries"))
    for options in ([], ["--sensitive"], ["--engine", "scan"]):
        workspace.search("query", *options)
        for name in ("query", "queries"):
            print_usage(
                " ".join(["dctgpu search", name, *options]), workspace.search(name, *options)
            )
        workspace.report_mmseqs_recall("queries")


def measure_recall(workspace: Workspace) -> None:
    """Search the source's real vectors, which are among the targets."""
    targets = workspace.get_path("targets")
    run_dctgpu("index", targets)
    real_ids = set(dctgpu.Database(workspace.source).read(["id"], ()).table["id"].to_pylist())
    expected = find_significant_pairs(workspace.source, targets, "structure", "scan")
    actual = find_significant_pairs(workspace.source, targets, "structure", "faiss")
    real_pairs = {pair for pair in expected if pair[1] in real_ids}
    for title, pairs in (("all targets", expected), ("real targets", real_pairs)):
        recall = len(pairs & actual) / len(pairs)
        print(f"{title}: the index finds {recall:.2%} of {len(pairs):,} hits, without self hits")


def time_limits(workspace: Workspace) -> None:
    run_dctgpu("index", workspace.get_path("targets"))
    print_usage("titin", workspace.search("titin"))
    print_usage(f"one query, -k {LARGE_K}", workspace.search("query", "-k", LARGE_K, "-e", "inf"))


def time_indexing(workspace: Workspace) -> None:
    """Time one shard of the targets' first vectors, without the process's start-up."""
    blocks = dctgpu.Database(workspace.get_path("targets")).stream((), ["structure"])
    vectors = torch.cat([torch.from_numpy(block.arrays["structure"]) for block in blocks])
    for count in SHARD_SIZES:
        shard_vectors = vectors[:count]
        ids = torch.arange(len(shard_vectors))
        with tempfile.NamedTemporaryFile(dir=workspace.directory) as file:
            read_vectors = [shard_vectors].__iter__
            build = partial(build_index_shard, read_vectors, ids, Path(file.name), vectors.device)
            print(f"an index shard of {len(ids):,} vectors: {measure_seconds(build):.1f} s")


def main() -> None:
    benchmarks = {
        "speed": time_searches,
        "recall": measure_recall,
        "limits": time_limits,
        "indexing": time_indexing,
    }
    parser = argparse.ArgumentParser(prog="python -m bench.search_scale", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="|".join(benchmarks), help="default: all")
    parser.add_argument("--proteins", type=int, default=1_000_000)
    parser.add_argument("--source", type=Path, help="embedded proteins; default: SCOPe40 val")
    options = parser.parse_args()
    if unknown_names := set(options.names) - set(benchmarks):
        parser.error(f"no benchmark {min(unknown_names)!r}")
    source = (options.source or build_scope_database("val")).resolve()
    workspace = create_workspace(source, options.proteins)
    summary = dctgpu.info(workspace.get_path("targets"))
    print(", ".join(f"{summary[key]:,} {key}" for key in ("proteins", "residues", "segments")))
    for name in options.names or benchmarks:
        benchmarks[name](workspace)


if __name__ == "__main__":
    main()
