"""The cache of compiled kernels, for when the package and the home directory are read-only."""

import atexit
import os
import shutil
import stat
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path


def is_writable(directory: str | Path) -> bool:
    """Return whether a file can be created in `directory`, which is created if necessary."""
    with suppress(OSError):
        os.makedirs(directory, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
        return True
    return False


@cache
def get_fallback_directory() -> Path:
    """Return a private temporary directory: code is loaded from it, so only its owner may write."""
    directory = Path(tempfile.gettempdir()) / f"dctgpu-kernels-{os.getuid()}"
    with suppress(OSError):
        directory.mkdir(mode=0o700, exist_ok=True)
        status = directory.lstat()
        is_private = status.st_mode & (stat.S_IRWXG | stat.S_IRWXO) == 0
        if status.st_uid == os.getuid() and is_private:
            return directory
    directory = Path(tempfile.mkdtemp(prefix="dctgpu-kernels-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory
