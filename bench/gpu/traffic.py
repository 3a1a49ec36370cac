"""Counts the bytes that a forward pass moves outside its matrix products and its attention."""

from collections.abc import Callable
from typing import Any
from unittest.mock import patch

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dctgpu.kernels.dispatch import use_backend
from dctgpu.pipeline import Pipeline

MATRIX_OPERATIONS = {"mm", "addmm", "baddbmm_", "_attention_kernel", "_contact_sums_kernel"}


class _TrafficCounter(TorchDispatchMode):
    byte_count = 0

    def __torch_dispatch__(self, operation: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **(kwargs or {}))
        name = operation.overloadpacket.__name__
        if not (operation.is_view or "empty" in name or name in MATRIX_OPERATIONS):
            self._add_bytes(result if "zeros" in name else (args, result))
        return result

    def count_launch(self, kernel: Any, *args: Any, **constants: Any) -> None:
        name = kernel.fn.__name__
        if name == "_matmul_kernel":
            product, _, out, residual, *_ = args
            if constants["BLOCK_K"] == 0:  # an epilogue that runs alone
                has_residual = constants["EPILOGUE"] == "add_norm"
                self._add_bytes([product, out, [residual, residual] if has_residual else []])
        elif name not in MATRIX_OPERATIONS:
            self._add_bytes([args, args[0]])  # the first is both read and written

    def _add_bytes(self, values: Any) -> None:
        self.byte_count += sum(x.nbytes for x in tree_leaves(values) if isinstance(x, Tensor))


def count_elementwise_bytes(pipeline: Pipeline, sequences: list[str]) -> float:
    """For each token and layer, from the launches of the CUDA backend. No Triton kernel runs."""
    from triton.runtime import KernelInterface

    batch = pipeline.pack(sequences)
    counter = _TrafficCounter()

    def get_launcher(kernel: Any, grid: Any) -> Callable[..., None]:
        return lambda *args, **constants: counter.count_launch(kernel, *args, **constants)

    with patch.object(KernelInterface, "__getitem__", get_launcher), use_backend("cuda"), counter:
        pipeline.launch_forward(batch)
    token_count = sum(len(windows.tokens) for windows in batch.passes)
    return counter.byte_count / token_count / len(pipeline.model.layers)
