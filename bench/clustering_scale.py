"""Times `cluster` on padded databases, and scores its clusters of their real SCOPe domains.

python -m bench.clustering_scale 10000 100000 1000000 [--source DATABASE]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import dctgpu
from bench.clustering import compute_pair_accuracy, get_clusters, read_level_labels
from bench.datasets import WORK_DIRECTORY
from bench.held_out_head import build_held_out_database
from bench.padded_database import FamilySynthesizer, write_padded_database
from bench.processes import run_dctgpu
from bench.reporting import print_figures
from bench.search_scale import create_workspace, print_usage, read_parents

FULL_PROTEIN_COUNT = 1_000_000


def get_padded_database(source: Path, protein_count: int) -> Path:
    """A smaller database has fewer families of the same sizes, so its work per protein is alike."""
    if protein_count >= FULL_PROTEIN_COUNT:
        return create_workspace(source, protein_count).get_path("targets")
    path = WORK_DIRECTORY / f"families_{source.stem}_{protein_count}.dctdb"
    if not path.exists():
        parents, weights, _ = read_parents()
        rows = np.arange(0, len(parents), FULL_PROTEIN_COUNT // protein_count)
        synthesizer = FamilySynthesizer(dctgpu.Database(source), [parents[row] for row in rows])
        write_padded_database(path, synthesizer, weights[rows], protein_count)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.clustering_scale", description=__doc__)
    parser.add_argument("protein_counts", nargs="+", type=int)
    parser.add_argument("--source", type=Path, help="embedded SCOPe40 train domains")
    options = parser.parse_args()
    source = (options.source or build_held_out_database()).resolve()
    labels = read_level_labels("train", "superfamily")
    alone = get_clusters(dctgpu.cluster(source))
    print_figures(
        "the real domains alone: precision / recall", *compute_pair_accuracy(alone, labels)
    )
    for protein_count in options.protein_counts:
        database = get_padded_database(source, protein_count)
        with tempfile.TemporaryDirectory() as directory:
            output = Path(directory) / "clusters.parquet"
            usage = run_dctgpu("cluster", database, "-o", output)
            clusters = get_clusters(pq.read_table(output))
        print_usage(f"{protein_count:,} proteins, {len(set(clusters.values())):,} clusters", usage)
        real = {name: clusters[name] for name in alone}
        print_figures(
            "  its real domains: precision / recall", *compute_pair_accuracy(real, labels)
        )


if __name__ == "__main__":
    main()
