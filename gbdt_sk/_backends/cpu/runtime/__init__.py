"""Compiling kernels with numba, and running them on threads."""
