"""The compute-intensive operations: tensors in, tensors out.

Each module here holds the reference implementation of an operation, in plain torch. The modules of
the same name in `cpu/` (numba, oneDNN) and `cuda/` (Triton) are its backends; see `dispatch.py`.
"""
