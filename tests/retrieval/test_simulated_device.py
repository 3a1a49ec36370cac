"""Searches on a simulated GPU: few uploads, few synchronizations, and FAISS's GPU path."""

import math
import shutil
import sys
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pytest
import torch

import dctgpu
from dctgpu.retrieval import ivf
from tests.helpers.simulated_device import CPU_FP32, CUDA, GPU_FP32, simulate_device
from tests.helpers.synthetic_databases import write_synthetic_database

BLOCK_SEGMENT_COUNTS = (40_000, 8000)


@pytest.fixture(scope="module")
def two_block_db(example_db, tmp_path_factory):
    path = tmp_path_factory.mktemp("two_blocks") / "db"
    return write_synthetic_database(path, example_db, sum(BLOCK_SEGMENT_COUNTS), 2, 0)


def search_in_chunks(queries, database, chunk_protein_count, **options):
    """Return the table of each input chunk of `chunk_protein_count` queries."""
    job = dctgpu.stream_search(queries, database, evalue=math.inf, **options)
    return list(replace(job, max_chunk_proteins=chunk_protein_count))


def test_out_of_memory_gives_one_line(cli, example_db, monkeypatch):
    monkeypatch.setattr("dctgpu.retrieval.top_k.scan", Mock(side_effect=torch.OutOfMemoryError))
    exit_code, _, message = cli("search", example_db, example_db)
    assert exit_code == 1
    assert message.count("\n") == 1
    assert "out of memory" in message


def test_a_database_that_fits_is_uploaded_once(example_db, two_block_db, tmp_path):
    queries = write_synthetic_database(tmp_path / "queries", example_db, 20, 1, 1)
    with simulate_device() as device:
        tables = search_in_chunks(queries, two_block_db, 5, runtime=GPU_FP32)
    assert len(tables) == 4
    array_bytes = sum(file.stat().st_size for file in two_block_db.glob("chunks/*/*.npy"))
    uploaded_bytes = sum(upload.byte_count for upload in device.uploads)
    assert 0.95 < uploaded_bytes / array_bytes < 1.2  # the excess is the candidates' sequences


@pytest.fixture(scope="module")
def cpu_hits(query_db, two_block_db):
    return pa.concat_tables(search_in_chunks(query_db, two_block_db, 1, k=900, runtime=CPU_FP32))


@pytest.mark.parametrize(
    ("free_bytes", "expected_upload_counts"),
    [(0, [3, 3]), (12_000_000, [3, 1]), (44_000_000, [1, 3])],
)
def test_a_block_that_does_not_fit_is_uploaded_for_each_input_chunk(
    query_db, two_block_db, cpu_hits, free_bytes, expected_upload_counts
):
    with simulate_device() as device:
        device.free_bytes = free_bytes
        tables = search_in_chunks(query_db, two_block_db, 1, k=900, runtime=GPU_FP32)
    assert pa.concat_tables(tables) == cpu_hits
    shapes = [upload.shape for upload in device.uploads]
    upload_counts = [shapes.count((row_count, 512)) for row_count in BLOCK_SEGMENT_COUNTS]
    assert upload_counts == expected_upload_counts


def test_synchronizations_do_not_grow_with_the_hit_count(example_db, two_block_db, tmp_path):
    def count_synchronizations(query_count):
        path = tmp_path / str(query_count)
        queries = write_synthetic_database(path, example_db, query_count, 1, 1)
        with simulate_device() as device:
            dctgpu.search(queries, two_block_db, k=10, evalue=math.inf, runtime=GPU_FP32)
        return len(device.synchronizations)

    assert 0 < count_synchronizations(200) < 1.2 * count_synchronizations(20)


class FakeGpuIndex:
    """faiss-gpu's interface to a CPU index. `calls` receives "copy" and each search's query count."""

    def __init__(self, cpu_index, calls, copy_error):
        calls.append("copy")
        if copy_error:
            raise RuntimeError(copy_error)
        self.cpu_index = cpu_index
        self.calls = calls

    def search(self, queries, k):
        self.calls.append(len(queries))
        self.cpu_index.nprobe = self.nprobe
        results = self.cpu_index.search(queries.cpu().numpy(), k)
        return [torch.from_numpy(array).to(CUDA) for array in results]


@pytest.mark.parametrize(
    ("query_count", "copy_error", "expected_calls"),
    [(1, None, []), (20, None, ["copy", 8, 8, 4]), (20, "alloc fail type IVFLists", ["copy"])],
)
def test_an_index_shard_is_copied_to_the_gpu_only_if_most_of_it_is_probed(
    cli, example_db, tmp_path, monkeypatch, query_count, copy_error, expected_calls
):
    monkeypatch.setattr(ivf, "LIST_SIZE", 4)
    database = shutil.copytree(example_db, tmp_path / "db")
    with simulate_device():
        exit_code, _, message = cli("index", database, "--device", "cuda")
    assert exit_code == 0, message
    calls = []

    def copy_to_gpu(_resources, _device_index, cpu_index, *_options):
        return FakeGpuIndex(cpu_index, calls, copy_error)

    faiss = sys.modules["faiss"]
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 1)
    monkeypatch.setattr(faiss, "index_cpu_to_gpu", copy_to_gpu, raising=False)
    monkeypatch.setattr(ivf, "_get_gpu_resources", SimpleNamespace)
    # Room for 8 queries, each with 6 probes of 64 candidates.
    monkeypatch.setattr(ivf, "GPU_SEARCH_BYTES", 8 * 6 * 64 * ivf.GPU_BYTES_PER_CANDIDATE)
    queries = np.concatenate(list(dctgpu.vectors(database)))[:query_count]
    with simulate_device():
        actual = dctgpu.search_vectors(queries, database, k=2, runtime=GPU_FP32)
    assert calls == expected_calls
    assert actual == dctgpu.search_vectors(queries, database, k=2, runtime=CPU_FP32)
