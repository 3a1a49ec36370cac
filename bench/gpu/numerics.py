"""Compares the kernels, the pipeline, the top k and the aligner with their results on the CPU."""

import numpy as np
import torch

from bench.gpu.setup import Figures, Setup, require
from dctgpu.commands.doctor import check_kernels, check_libraries
from dctgpu.core.alignments import Alignments
from dctgpu.core.config import Runtime
from dctgpu.core.device import DTYPES, choose_precision
from dctgpu.core.proteins import Proteins
from dctgpu.kernels.scan import Vectors
from dctgpu.retrieval.top_k import GroupedVectors, find_top_k
from tests.helpers.synthetic import create_random_aligner

CPU = torch.device("cpu")
# Precision -> minimum fraction of proteins with the same domains, and maximum median L1 distance.
LIMITS = {"fp32": (0.9, 17), "auto": (0.7, 255)}


def compare_kernels(setup: Setup) -> Figures:
    results = {
        f"{name}, {precision}": result
        for precision in {choose_precision(setup.runtime, setup.device), "fp32"}
        for name, result in check_kernels(Runtime(device=setup.device_name, precision=precision))
    }
    failures = {name: result for name, result in results.items() if result != "ok"}
    require(not failures, failures)
    return {"checks": len(results)}


def compare_libraries(setup: Setup) -> Figures:
    results = dict(check_libraries(setup.runtime))
    return require(not any(result.startswith("FAILED") for result in results.values()), results)


def compare_proteins(
    actual: Proteins, expected: Proteins, precision: str, has_stable_domains: bool = True
) -> Figures:
    """Random weights give no stable domains: all of their cuts are near ties."""
    actual_segments = actual.table["segments"].to_pylist()
    expected_segments = expected.table["segments"].to_pylist()
    is_same = [a == b for a, b in zip(actual_segments, expected_segments, strict=True)]
    chains = [proteins.arrays["dct"][proteins.offsets[1:] - 1] for proteins in (actual, expected)]
    distance = np.median(abs(chains[0].astype(int) - chains[1]).sum(1))
    min_fraction, max_distance = LIMITS[precision]
    figures = {"same domains": np.mean(is_same), "median L1 of whole chains": distance}
    return require(
        (np.mean(is_same) >= min_fraction or not has_stable_domains) and distance <= max_distance,
        figures,
    )


def is_identical(a: Proteins, b: Proteins) -> bool:
    return a.table == b.table and all(np.array_equal(a.arrays[k], b.arrays[k]) for k in a.arrays)


def compare_pipeline(setup: Setup) -> Figures:
    sequences = setup.list_examples()
    expected = setup.load_pipeline(device="cpu", precision="fp32").run(sequences)
    figures = {}
    for precision in LIMITS:
        pipeline = setup.load_pipeline(precision=precision)
        actual = pipeline.run(sequences)
        figures[precision] = compare_proteins(actual, expected, precision)
        require(is_identical(actual, pipeline.run(sequences)), {"does not repeat in": precision})
    return figures


def compare_top_k(setup: Setup) -> Figures:
    generator = torch.Generator().manual_seed(0)

    def create_vectors(count: int, width: int) -> GroupedVectors:
        values = torch.randint(128, (count, width), dtype=torch.int8, generator=generator)
        vectors = Vectors(values, torch.zeros(count, dtype=torch.int32))
        return GroupedVectors(vectors, np.arange(0, count + 1, 4), torch.arange(count) // 4)

    figures = {}
    for metric, width in (("l1", 480), ("dot", 512)):
        queries = create_vectors(200, width)
        blocks = [create_vectors(1 << 15 if setup.is_gpu else 1 << 10, width) for _ in range(2)]
        actual = find_top_k(queries, blocks, metric, 50, setup.device)
        expected = find_top_k(queries, blocks, metric, 50, CPU)
        figures[f"same hits by {metric}"] = torch.equal(actual.target.cpu(), expected.target)
    return require(all(figures.values()), figures)


def _list_columns(alignments: Alignments) -> set[tuple[int, int, int]]:
    positions = alignments.query_positions, alignments.target_positions
    return set(zip(alignments.pair_indices, *positions, strict=True))


def compare_aligner(setup: Setup) -> Figures:
    dtype = DTYPES[choose_precision(setup.runtime, setup.device)]
    figures = {}
    for lengths in ((5, 64, 129, 300), (70, 2500 if setup.is_gpu else 600)):
        actual = create_random_aligner(lengths, setup.device, dtype).align(False)
        expected = create_random_aligner(lengths, CPU, torch.float32).align(False)
        actual_columns = _list_columns(actual)
        expected_columns = _list_columns(expected)
        fraction = len(actual_columns & expected_columns) / len(actual_columns | expected_columns)
        error = (abs(actual.bits - expected.bits) / (10 + abs(expected.bits))).max()
        figures[f"up to {lengths[-1]} residues"] = require(
            fraction > 0.98 and error < 0.01, {"same columns": fraction, "error of bits": error}
        )
    return figures
