"""The memory traffic of the CUDA forward pass, counted from its launches."""

import torch

import dctgpu
from bench.gpu.traffic import count_elementwise_bytes
from dctgpu.esm2 import model as esm2
from dctgpu.esm2.scheduler import Scheduler
from dctgpu.pipeline import Pipeline
from tests.helpers.support import needs_triton, use_cuda_backend
from tests.helpers.synthetic import create_random_checkpoint, create_random_sequences


@needs_triton
def test_few_bytes_move_in_separate_elementwise_passes():
    """For the shape of ESM-2 t30, with the layers that the bundled head reads."""
    repr_layers = 15, 21, 24, 27, 29
    with use_cuda_backend("128x128x32"):
        model = esm2.load_esm2(
            create_random_checkpoint(), repr_layers, torch.device("cpu"), "fp16", {}
        )
    pipeline = Pipeline(model, dctgpu.Method(), Scheduler(500, 4096))
    assert 1000 < count_elementwise_bytes(pipeline, create_random_sequences([500, 300])) < 4000
