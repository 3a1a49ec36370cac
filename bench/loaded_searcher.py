"""The time of one query through a loaded `Searcher` against E. coli, by stage.

python -m bench.loaded_searcher [--database DATABASE] [--threads N] [--cpu-time]
"""

import argparse
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import dctgpu
from bench.datasets import ECOLI_FASTA, YEAST_FASTA, build_cached_database
from bench.timing import synchronize_device
from tests.helpers.datasets import read_sequences

QUERY_COUNT = 20
QUERY_LENGTHS = range(100, 601)


def measure_queries(
    searcher: dctgpu.Searcher, sequences: list[str], clock: Callable[[], float]
) -> dict[str, list[float]]:
    """Return the seconds of each query, which is searched once, by stage."""
    assert searcher._loader
    pipeline = searcher._loader.pipeline
    stage_seconds: Counter[str] = Counter()

    @contextmanager
    def measure_stage(name: str) -> Iterator[None]:
        start = clock()
        yield
        synchronize_device(pipeline.device)
        stage_seconds[name] += clock() - start

    pipeline.measure_stage = measure_stage
    rows = []
    for sequence in sequences:
        stage_seconds.clear()
        start = clock()
        searcher.search([sequence])
        total = clock() - start
        forward_pass = stage_seconds["forward pass"]
        heads = stage_seconds.total() - forward_pass
        rows.append([forward_pass, total - forward_pass, heads, total - forward_pass - heads])
    names = ["ESM-2's forward pass", "all else", "  RecCut and the heads", "  the search"]
    return dict(zip(names, np.transpose(rows).tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.loaded_searcher", description=__doc__)
    parser.add_argument("--database", type=Path, help="by default it is built from E. coli")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--cpu-time", action="store_true", help="for a machine with other load")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    database = options.database or build_cached_database(ECOLI_FASTA)
    start = time.perf_counter()
    searcher = dctgpu.Searcher(database, runtime=dctgpu.Runtime(threads=options.threads))
    print(f"{searcher} loads in {time.perf_counter() - start:.1f} s")
    sequences = [
        text for text in read_sequences(YEAST_FASTA).values() if len(text) in QUERY_LENGTHS
    ]
    sequences = random.Random(0).sample(sequences, QUERY_COUNT)
    print(
        f"{QUERY_COUNT} yeast queries, median {np.median(list(map(len, sequences))):.0f} residues"
    )
    for name, seconds in measure_queries(searcher, sequences, clock).items():
        print(
            f"{name:<24} median {1000 * np.median(seconds):.0f} ms, max {1000 * max(seconds):.0f} ms"
        )


if __name__ == "__main__":
    main()
