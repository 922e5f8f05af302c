// The condition of a graph's loop over a tree's steps. It needs CUDA 12.4.

extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(u64 handle, u32 value);

extern "C" __global__ void go_on_if_growing(const Progress *progress, u64 handle) {
  cudaGraphSetConditional(handle, progress->n_expansions > 0);
}
