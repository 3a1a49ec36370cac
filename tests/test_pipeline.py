from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

import dctgpu
from dctgpu import Method, Runtime
from dctgpu.core.config import VECTOR_NORM
from dctgpu.core.device import choose_precision
from dctgpu.esm2.batching import pack_batch
from dctgpu.esm2.checkpoint import load_checkpoint
from dctgpu.heads.fingerprint import FINGERPRINT_COLUMNS, MAX_FINGERPRINT_VALUE, MAX_L1_DISTANCE
from dctgpu.kernels.dispatch import use_backend
from dctgpu.pipeline import Pipeline
from tests.helpers import reference
from tests.helpers.datasets import read_sequences
from tests.helpers.support import (
    CPU,
    EXAMPLES,
    GOLDEN,
    list_residues,
    needs_data,
    needs_triton,
    use_cuda_backend,
)
from tests.helpers.synthetic import WithSyntheticContacts, create_random_sequences

FP32 = Runtime(device="cpu", precision="fp32")
SEQUENCES = list(read_sequences(EXAMPLES / "proteins.fa").values())
MAX_ROUNDING_DISTANCE = MAX_L1_DISTANCE // 1000  # between fingerprints that are both from float32


@pytest.fixture(scope="module")
def t6_pipeline():
    return Pipeline.load(load_checkpoint("t6"), Method(), FP32)


def compute_l1_distances(actual, expected):
    return abs(actual.astype(int) - expected).sum(1)


def compare_with_dctdomain(name, precision, directory, stride=1):
    """Return the L1 distances of each protein whose domains are DCTdomain's, and the protein count."""
    runtime = Runtime(device="cpu", precision=precision)
    records = list(read_sequences(GOLDEN / f"{name}.fasta").items())[::stride]
    build = dctgpu.build_db(records, directory / name, runtime=runtime)
    proteins = dctgpu.Database(build.path).read()
    expected = dict(np.load(GOLDEN / f"{name}-dct.npz"))
    distances = []
    for index, row in enumerate(proteins.table.to_pylist()):
        expected_index = expected["sid"].tolist().index(row["id"])
        expected_rows = slice(*expected["idx"][expected_index : expected_index + 2])
        if row["segments"] == expected["dom"][expected_rows].tolist():
            fingerprints = proteins.arrays["dct"][slice(*proteins.offsets[index : index + 2])]
            distances.append(compute_l1_distances(fingerprints, expected["dct"][expected_rows]))
    return distances, len(proteins)


@needs_data
@pytest.mark.parametrize(
    ("name", "stride", "near_tie_count"), [("example", 1, 0), ("sample48", 2, 1)]
)
def test_fp32_reproduces_dctdomain(name, stride, near_tie_count, tmp_path):
    distances, protein_count = compare_with_dctdomain(name, "fp32", tmp_path, stride)
    assert len(distances) >= protein_count - near_tie_count
    assert np.concatenate(distances).max() <= MAX_ROUNDING_DISTANCE


@needs_data
def test_the_default_precision_is_close_to_dctdomain(tmp_path):
    if choose_precision(Runtime(), torch.device("cpu")) == "fp32":
        pytest.skip("the default on this processor is fp32, which has its own test")
    distances, protein_count = compare_with_dctdomain("example", "auto", tmp_path)
    assert len(distances) >= 0.75 * protein_count
    assert np.median(np.concatenate(distances)) <= 0.015 * MAX_L1_DISTANCE


def test_the_pipeline_equals_the_reference_implementation(t6_pipeline):
    sequences = SEQUENCES[-6:]
    fair_esm = reference.load_fair_esm(load_checkpoint("t6"))
    proteins = t6_pipeline.run(sequences)
    expected_fingerprints = []
    for sequence, domains in zip(sequences, proteins.get_raw_domains().to_pylist(), strict=True):
        embeddings, contacts = reference.embed(fair_esm, sequence, t6_pipeline.method.layers)
        segments = reference.reccut(reference.build_contact_graph(contacts))
        assert [list_residues(domain) for domain in domains] == segments
        if len(segments) > 1:
            segments.append(list(range(len(sequence))))
        expected_fingerprints += [
            reference.compute_fingerprint(embeddings, segment) for segment in segments
        ]
    distances = compute_l1_distances(proteins.arrays["dct"], expected_fingerprints)
    assert distances.max() <= MAX_ROUNDING_DISTANCE


def test_a_protein_is_the_same_alone_and_in_a_batch(t6_pipeline):
    sequences = [*SEQUENCES[-5:], "MKVLA", SEQUENCES[-1]]
    proteins = t6_pipeline.run(sequences)
    for index, sequence in enumerate(sequences):
        alone = t6_pipeline.run([sequence])
        batched = proteins.take(np.array([index]))
        assert alone.table == batched.table
        distances = compute_l1_distances(alone.arrays["dct"], batched.arrays["dct"])
        assert distances.max() <= MAX_ROUNDING_DISTANCE


def test_degenerate_sequences_are_partitioned_and_use_the_full_range():
    sequences = ["AAAAA", "XXXXX", "A" * 520, "X" * 130, "GP" * 70, "BZUO" * 12]
    proteins = dctgpu.Embedder(runtime=CPU)(sequences)
    for sequence, domains in zip(sequences, proteins.get_raw_domains().to_pylist(), strict=True):
        residues = [residue for domain in domains for residue in list_residues(domain)]
        assert sorted(residues) == list(range(len(sequence)))
    rows = proteins.arrays["dct"].reshape(-1, FINGERPRINT_COLUMNS)
    assert (rows.min(1) == 0).all()
    assert (rows.max(1) == MAX_FINGERPRINT_VALUE).all()
    norms = np.linalg.norm(proteins.arrays["structure"].astype(float), axis=1)
    np.testing.assert_allclose(norms, VECTOR_NORM, rtol=0.02)


def test_running_out_of_memory_shrinks_the_batch(tiny_checkpoint):
    class MemoryLimitedPipeline(Pipeline):
        def launch_forward(self, batch):
            if len(batch.protein_index) > 700:
                raise torch.OutOfMemoryError
            return super().launch_forward(batch)

    unlimited = Pipeline.load(tiny_checkpoint, Method(), FP32)
    limited = MemoryLimitedPipeline.load(tiny_checkpoint, Method(), FP32)
    assert limited.run(SEQUENCES[:12]).table == unlimited.run(SEQUENCES[:12]).table
    assert limited.batch_tokens < unlimited.batch_tokens


class OperationCounter(TorchDispatchMode):
    """Counts torch operations, and those among them that would wait for a GPU."""

    SYNCHRONIZING = ("nonzero", "_local_scalar_dense", "repeat_interleave.Tensor")

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        indices = args[1] if operation is torch.ops.aten.index.Tensor else ()
        has_mask = any(index is not None and index.dtype == torch.bool for index in indices)
        if has_mask or any(name in str(operation) for name in self.SYNCHRONIZING):
            self.counts["synchronizations"] += 1
        self.counts["torch"] += 1
        return operation(*args, **(kwargs or {}))


@needs_triton
def test_launches_depend_on_the_recursion_depth_and_not_on_the_protein_count(
    tiny_checkpoint, monkeypatch
):
    from triton.runtime.interpreter import GridExecutor

    with use_cuda_backend("128x128x32"):
        pipeline = WithSyntheticContacts.load(tiny_checkpoint, Method(), FP32)
    interpret_kernel = GridExecutor.__call__

    def count_operations(lengths):
        def launch_kernel(executor, *args, **kwargs):
            counter.counts[executor.fn.__name__] += 1
            # Only the cut scores decide the recursion, so the other kernels need not run.
            if executor.fn.__module__.endswith("cut_scores"):
                with _disable_current_modes():
                    interpret_kernel(executor, *args, **kwargs)

        monkeypatch.setattr(GridExecutor, "__call__", launch_kernel)
        batch = pack_batch(create_random_sequences(lengths), 500, 1 << 16, pipeline.device)
        with use_backend("cuda"), OperationCounter() as counter:
            pipeline.run_batch(batch)
        return counter.counts

    shallow = count_operations([150])
    assert count_operations([150] * 5 + [30] * 20) == shallow
    deep = count_operations([330])
    shallow_depth = shallow["_double_cut_kernel"]
    deep_depth = deep["_double_cut_kernel"]
    assert deep_depth > shallow_depth > 1
    assert deep["synchronizations"] - shallow["synchronizations"] == deep_depth - shallow_depth
    assert shallow["synchronizations"] <= shallow_depth + 12
