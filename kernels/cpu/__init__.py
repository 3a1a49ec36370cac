"""The CPU backend: numba kernels, cached on disk, and oneDNN."""
