"""Compiles every Triton kernel, with the arguments that its launcher passes, without a GPU.

Usage: TRITON_INTERPRET=0 python -m tests.kernels.compile_for_gpus CAPABILITY...
Prints a JSON object for each compiled variant. Triton reads TRITON_INTERPRET when it is imported, so
this needs a process of its own.
"""

import json
import sys
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest

import torch
import triton
from triton.backends.compiler import GPUTarget

from dctgpu.kernels import selftest
from dctgpu.kernels.cuda.configs import list_candidates
from dctgpu.kernels.dispatch import use_backend
from tests.helpers.backends import CPU_DEVICE
from tests.helpers.support import use_cuda_backend

WARP_SIZE = 32
REPORTED_INSTRUCTIONS = ("vabsdiff4", "mma")
UNTUNED_CHECKS = (
    "window_means",
    "segment_sums",
    "cut_scores",
    "scan",
    "best_pairs",
    "mea_align",
    "smith_waterman",
)

compiled_matmul_variants = set()


@dataclass(frozen=True)
class FakeDriver:
    """What Triton asks of its driver in order to compile."""

    capability: int

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, WARP_SIZE)

    def get_current_device(self):
        return self.capability  # Triton keeps a cache for each device

    def get_current_stream(self, device):
        return 0


def compile_kernel(kernel, grid, *args, **kwargs):
    capability = triton.runtime.driver.active.capability
    if kernel.__name__ == "_matmul_kernel":
        # Projections that differ only in their input count K differ only in a loop bound.
        constants = [value for name, value in kwargs.items() if name != "K"]
        x = args[0].base if kwargs["USES_TMA"] else args[0]
        variant = (capability, x.dtype, *constants)
        if variant in compiled_matmul_variants:
            return
        compiled_matmul_variants.add(variant)
    compiled = kernel.warmup(*args, grid=grid, **kwargs)
    assert compiled.asm["cubin"]
    record = {
        "capability": capability,
        "kernel": kernel.__name__,
        "shared_memory": compiled.metadata.shared,
        "instructions": [name for name in REPORTED_INSTRUCTIONS if name in compiled.asm["ptx"]],
    }
    print(json.dumps(record))


def compile_transformer(dtype, matmul_configs, attention_configs, head_dim=32):
    """Launch the transformer's kernels with each of the named configurations."""
    for matmul_config in matmul_configs:
        with use_cuda_backend(matmul_config):
            selftest.check_feed_forward(CPU_DEVICE, dtype, token_count=2)
    for matmul_config, attention_config in zip_longest(matmul_configs, attention_configs):
        with use_cuda_backend(matmul_config or "cublas", attention_config or attention_configs[0]):
            selftest.check_attention(CPU_DEVICE, dtype, (7,), head_dim=head_dim)


def compile_all_kernels(capability):
    triton.runtime.driver.set_active(FakeDriver(capability))
    with use_backend("cuda"):
        for name in UNTUNED_CHECKS:
            selftest.CHECKS[name](CPU_DEVICE, torch.float16)

    candidates = list_candidates(capability, torch.float16)
    if capability == 80:
        # sm_86 has the same candidates, the same instructions and less shared memory.
        assert candidates == list_candidates(86, torch.float16)
        compile_transformer(torch.float16, ["128x128x32"], ["64x64"])
        return
    compile_transformer(torch.float16, candidates["fc1"], candidates["attention"])
    if capability == 86:
        compile_transformer(torch.bfloat16, [], candidates["attention"], head_dim=24)  # t12
        compile_transformer(torch.float16, [], candidates["attention"], head_dim=64)  # t33
        candidates = list_candidates(capability, torch.float32)
        compile_transformer(torch.float32, candidates["fc1"], candidates["attention"])


def main(capabilities):
    triton.JITFunction.__getitem__ = lambda kernel, grid: partial(compile_kernel, kernel, grid)
    # No kernel runs, so there are no results to compare.
    selftest.comparison.assert_close = lambda *args, **kwargs: None
    for capability in capabilities:
        compile_all_kernels(int(capability))


if __name__ == "__main__":
    main(sys.argv[1:])
