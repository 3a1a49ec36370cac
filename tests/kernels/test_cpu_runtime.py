import subprocess
import sys

from tests.helpers.support import ROOT

THREAD_COUNT_SCRIPT = """
import torch
torch.set_num_threads(1)
from dctgpu.kernels.cpu.runtime import sync_thread_count
assert sync_thread_count() == sync_thread_count() == torch.get_num_threads() == 1
"""


def test_starting_numba_preserves_torch_thread_count():
    """Runs in a subprocess, because numba starts its thread pool only once."""
    subprocess.run([sys.executable, "-c", THREAD_COUNT_SCRIPT], cwd=ROOT, check=True)
