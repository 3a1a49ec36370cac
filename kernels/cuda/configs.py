"""The configurations that the autotuner times. Databases record their names."""

from dataclasses import dataclass

import torch

from dctgpu.kernels.add_norm import MOMENT_BLOCK


@dataclass(frozen=True)
class MatmulConfig:
    block_m: int  # tokens
    block_n: int  # outputs; must equal MOMENT_BLOCK
    block_k: int  # inputs; 0 leaves the product to cuBLAS
    num_warps: int
    num_stages: int
    uses_tma: bool = False  # the tensor memory accelerator, from compute capability 9.0


@dataclass(frozen=True)
class AttentionConfig:
    block_m: int  # queries
    block_n: int  # keys
    num_warps: int
    num_stages: int


MATMUL_OPERATIONS = ("qkv", "out_proj", "fc1", "fc2")
MIN_TMA_CAPABILITY = 90

CUBLAS = MatmulConfig(16, MOMENT_BLOCK, 0, num_warps=4, num_stages=1)
MATMUL_CONFIGS = {
    "cublas": CUBLAS,
    "128x128x32": MatmulConfig(128, 128, 32, num_warps=4, num_stages=3),
    "128x128x64": MatmulConfig(128, 128, 64, num_warps=8, num_stages=3),
    "256x128x32": MatmulConfig(256, 128, 32, num_warps=8, num_stages=3),
    "128x128x64-tma": MatmulConfig(128, 128, 64, num_warps=4, num_stages=3, uses_tma=True),
}
ATTENTION_CONFIGS = {
    "32x32": AttentionConfig(32, 32, num_warps=4, num_stages=2),
    "64x64": AttentionConfig(64, 64, num_warps=4, num_stages=3),
    "128x64": AttentionConfig(128, 64, num_warps=4, num_stages=3),
}


def list_candidates(capability: int, dtype: torch.dtype) -> dict[str, list[str]]:
    """Return each operation's configurations for a compute capability (86 for 8.6) and precision."""
    if dtype == torch.float32:  # no tensor cores, and tiles of twice the size
        matmul_names = ["cublas"]
        attention_names = ["32x32"]
    else:
        has_tma = capability >= MIN_TMA_CAPABILITY
        matmul_names = [
            name
            for name, config in MATMUL_CONFIGS.items()
            if config is CUBLAS or config.uses_tma == has_tma
        ]
        attention_names = ["64x64", "128x64"]
    return {**dict.fromkeys(MATMUL_OPERATIONS, matmul_names), "attention": attention_names}
