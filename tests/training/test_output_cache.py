from dataclasses import replace

import pytest
import torch

from dctgpu.core.config import DCTDOMAIN_CONFIG, Method, Runtime
from dctgpu.esm2.checkpoint import load_checkpoint
from dctgpu.pipeline import Pipeline
from dctgpu.training.output_cache import add_cache
from tests.helpers.synthetic import create_random_sequences

SEQUENCES = create_random_sequences([30, 620, 75, 12])


@pytest.fixture(scope="module")
def pipeline():
    return Pipeline.load(load_checkpoint("t6"), Method(), Runtime(device="cpu"))


def test_cached_outputs_equal_the_models_in_any_batch(pipeline, tmp_path, monkeypatch):
    first = add_cache(pipeline, tmp_path, DCTDOMAIN_CONFIG)
    first.embed(first.pack(SEQUENCES[:3]))
    first.embed(first.pack(SEQUENCES[2:]))
    batches = [
        pipeline.pack([SEQUENCES[index] for index in order]) for order in ([3, 1, 3], [2, 0])
    ]
    expected_outputs = [pipeline.embed(batch) for batch in batches]

    monkeypatch.delattr("dctgpu.pipeline.embed")
    second = add_cache(pipeline, tmp_path, DCTDOMAIN_CONFIG)
    for batch, expected in zip(batches, expected_outputs, strict=True):
        actual = second.embed(batch)
        torch.testing.assert_close(actual.layers, expected.layers, rtol=0.05, atol=0.2)
        torch.testing.assert_close(actual.contact_band, expected.contact_band, rtol=0, atol=0.02)


def test_another_model_does_not_read_the_cache(pipeline, tmp_path):
    cached = add_cache(pipeline, tmp_path, DCTDOMAIN_CONFIG)
    cached.embed(cached.pack(SEQUENCES[:1]))
    assert SEQUENCES[0] in add_cache(pipeline, tmp_path, DCTDOMAIN_CONFIG).cache
    other_config = replace(DCTDOMAIN_CONFIG, weights="another digest")
    assert SEQUENCES[0] not in add_cache(pipeline, tmp_path, other_config).cache
