"""Finding a GPU, compiling the kernels with NVRTC, and launching them."""
