// Operations over a warp or a block. Every thread of the warp or block must take part.

constexpr u32 FULL_WARP = 0xFFFFFFFF;

__device__ int lane_index() { return threadIdx.x & 31; }
__device__ int warp_index() { return threadIdx.x >> 5; }
__device__ i64 grid_index() { return blockIdx.x * (i64)blockDim.x + threadIdx.x; }
__device__ i64 grid_threads() { return gridDim.x * (i64)blockDim.x; }

// For the next turn of a loop whose loads would otherwise wait behind its arithmetic.
__device__ void prefetch(const void *address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

__device__ void atomic_add(i64 *cell, i64 value) { atomicAdd((u64 *)cell, (u64)value); }

// Shared memory has no native 64-bit add; two 32-bit adds with a carry give the same sum.
__device__ void add_in_halves(u32 *low, u32 *high, i64 value) {
  u32 before = atomicAdd(low, (u32)value);
  atomicAdd(high, (u32)(value >> 32) + (before + (u32)value < before));
}

template <class T> __device__ T warp_prefix(T value) {
  for (int step = 1; step < 32; step *= 2) {
    T before = __shfl_up_sync(FULL_WARP, value, step);
    if (lane_index() >= step) value += before;
  }
  return value;
}

// Returns the sum up to and including this thread. `scratch` has 32 shared cells.
template <class T> __device__ T block_prefix(T value, T &total, T *scratch) {
  value = warp_prefix(value);
  if (lane_index() == 31) scratch[warp_index()] = value;
  __syncthreads();
  T warp_sum = lane_index() < blockDim.x / 32 ? scratch[lane_index()] : 0;
  T through_warp = warp_prefix(warp_sum);
  total = __shfl_sync(FULL_WARP, through_warp, 31);
  __syncthreads();
  return value + __shfl_sync(FULL_WARP, through_warp - warp_sum, warp_index());
}

// The highest score wins, and among equals the lowest index.
struct Ranked {
  i64 score;
  int index;

  __device__ void challenge(Ranked other) {
    if (other.score > score || (other.score == score && other.index < index)) *this = other;
  }
};

__device__ Ranked warp_best(Ranked best) {
  for (int step = 16; step; step /= 2) {
    best.challenge({__shfl_xor_sync(FULL_WARP, best.score, step),
                    __shfl_xor_sync(FULL_WARP, best.index, step)});
  }
  return best;
}

__device__ Ranked block_best(Ranked best) {
  __shared__ Ranked of_warp[32];
  best = warp_best(best);
  if (lane_index() == 0) of_warp[warp_index()] = best;
  __syncthreads();
  if (lane_index() < blockDim.x / 32) best = of_warp[lane_index()];
  __syncthreads();
  return warp_best(best);
}
