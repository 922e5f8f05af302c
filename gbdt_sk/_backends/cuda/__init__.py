"""The CUDA backend: CuPy launches the kernels in kernels/."""
