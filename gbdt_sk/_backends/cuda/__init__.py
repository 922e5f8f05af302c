"""The CUDA backend: CuPy launches the kernels of the .cu files."""
