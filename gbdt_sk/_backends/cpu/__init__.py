"""The CPU backend: numba kernels on a private team of threads."""
