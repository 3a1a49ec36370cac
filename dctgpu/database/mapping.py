"""Memory-maps a file without keeping its descriptor open.

Before Python 3.13 `mmap.mmap` holds a descriptor for each mapping, which `ulimit -n` limits, and
Arrow has no copy-on-write mapping. So this calls the C library.
"""

import ctypes
import mmap
import os
import weakref
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

_MAP_FAILED = ctypes.c_void_p(-1).value
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [
    ctypes.c_void_p,  # address
    ctypes.c_size_t,  # length
    ctypes.c_int,  # protection
    ctypes.c_int,  # flags
    ctypes.c_int,  # descriptor
    ctypes.c_int64,  # offset
]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


def map_file(path: Path) -> Bytes:
    """Map copy-on-write, because torch needs writable memory. The last view unmaps the file."""
    with open(path, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        if size == 0:
            return np.empty(0, np.uint8)
        protection = mmap.PROT_READ | mmap.PROT_WRITE
        address = _libc.mmap(None, size, protection, mmap.MAP_PRIVATE, file.fileno(), 0)
        if address == _MAP_FAILED:
            error_code = ctypes.get_errno()
            raise OSError(error_code, os.strerror(error_code), str(path))
    return np.asarray(_Mapping(address, size))


class _Mapping:
    """Owns mapped memory, as the base object of the arrays that view it."""

    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": (size,),
            "typestr": "|u1",
        }
        # A daemon thread may still read the memory at exit.
        weakref.finalize(self, _libc.munmap, address, size).atexit = False
