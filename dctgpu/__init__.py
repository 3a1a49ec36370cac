"""Protein domains and remote homologs from sequence alone, on a GPU.

The names of `dctgpu.api` are imported at first use, so that the command line starts without torch.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

__version__ = "0.10.0"

if TYPE_CHECKING:
    from dctgpu.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if (name.startswith("_") and name != "__all__") or find_spec(f"dctgpu.{name}"):
            raise AttributeError(f"module 'dctgpu' has no attribute {name!r}")
        return getattr(import_module("dctgpu.api"), name)

    def __dir__() -> list[str]:
        return import_module("dctgpu.api").__all__
