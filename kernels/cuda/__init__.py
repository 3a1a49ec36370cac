"""The CUDA backend: Triton kernels."""

import os

from dctgpu.kernels.cache_directory import get_fallback_directory, is_writable

# Triton 3.10 stops fusing multiplications with additions by default, and 3.9 warns of that.
os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")

from triton import knobs

if not is_writable(knobs.cache.dir):
    knobs.cache.dir = str(get_fallback_directory() / "triton")
