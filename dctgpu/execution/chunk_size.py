"""The default size of an input chunk, which is the unit of resuming and of sharding."""

from dctgpu.core.config import Runtime
from dctgpu.execution.devices import select_first_device

# By device type. An interrupted build loses at most this: about 15 seconds on two cores with bf16.
CHUNK_RESIDUES = {"cpu": 1 << 15, "cuda": 1 << 22}


def choose_chunk_residues(runtime: Runtime) -> int:
    """Return the residue count of an input chunk for the first device of `runtime`."""
    from dctgpu.core.device import choose_device

    return CHUNK_RESIDUES[choose_device(select_first_device(runtime)).type]
