"""The CPU backend: kernels that numba compiles, on a private pool of threads."""
