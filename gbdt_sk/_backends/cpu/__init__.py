"""The CPU backend: numba kernels on a private pool of threads."""
