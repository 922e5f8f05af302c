// Histograms in shared memory, as [gradient, hessian][bin][feature] cells of 32 bits.
// At each step the lanes of a warp hold 32 different features, so no data causes a bank conflict.

// Clearing and flushing the cells takes about as long as adding this many rows.
constexpr int FLUSH_COST_ROWS = 1024;

__device__ int smaller_side(const Expansion &expansion) {
  if (expansion.agreed_side) return expansion.agreed_side - 1;
  int n_left = expansion.left_stop - expansion.start;
  return expansion.node >= 0 && n_left > expansion.stop - expansion.left_stop;
}

__device__ int slot_of(const Expansion &expansion, int side) {
  return side == smaller_side(expansion) ? expansion.smaller_slot : expansion.larger_slot;
}

// One child's rows, and where their histogram goes. Build 2 e + s is side s of expansion e.
struct Build {
  int start = 0, stop = 0, slot = 0, depth = 0;

  __device__ Build(const Grower &grower, int index) {
    const Expansion &expansion = grower.expansions[index / 2];
    int side = index % 2;
    bool is_smaller = side == smaller_side(expansion);
    if (!is_smaller && (expansion.subtracts || expansion.node < 0)) return;
    start = side ? expansion.left_stop : expansion.start;
    stop = side ? expansion.stop : expansion.left_stop;
    slot = slot_of(expansion, side);
    depth = expansion.child_depth;
  }

  __device__ i64 cost() const { return stop > start ? (i64)stop - start + FLUSH_COST_ROWS : 0; }
};

// Tells the step's children how many rows they have, for the search that follows.
__device__ void count_rows(const Grower &grower) {
  for (i64 child = grid_index(); child < 2 * grower.progress->n_expansions; child += grid_threads()) {
    const Expansion &expansion = grower.expansions[child / 2];
    int n_rows = child % 2 ? expansion.stop - expansion.left_stop : expansion.left_stop - expansion.start;
    if (child % 2 == 0 || expansion.node >= 0) grower.growth.nodes[expansion.left + child % 2].n_rows = n_rows;
  }
}

// Four threads share a row, eight features each. A warp's eight rows take those in different orders.
__device__ void add_rows(int *cells, const uint2 *words, const int2 *packed, const u32 *rows, int count) {
  constexpr int UNROLL = 2, ROWS_AT_ONCE = HISTOGRAM_THREADS / 4;
  int part = threadIdx.x % 4, turn = lane_index() / 4, first = threadIdx.x / 4;
  u32 row[UNROLL];
  auto load_rows = [&](int start) {
#pragma unroll
    for (int item = 0; item < UNROLL; item++) {
      row[item] = __ldg(rows + lesser(start + item * ROWS_AT_ONCE, count - 1));
    }
  };
  for (load_rows(first); first < count; first += UNROLL * ROWS_AT_ONCE) {
    uint2 bins[UNROLL];
    int2 value[UNROLL];  // x is the low half: the hessian
#pragma unroll
    for (int item = 0; item < UNROLL; item++) {
      bins[item] = __ldg(words + row[item] * 4LL + part);
      value[item] = __ldg(packed + row[item]);
    }
    load_rows(first + UNROLL * ROWS_AT_ONCE);  // they arrive while these are added
#pragma unroll
    for (int item = 0; item < UNROLL; item++) {
      if (first + item * ROWS_AT_ONCE >= count) break;
      uint2 turned = turn & 4 ? uint2{bins[item].y, bins[item].x} : bins[item];
#pragma unroll
      for (int step = 0; step < 8; step++) {
        int bin = __byte_perm(step < 4 ? turned.x : turned.y, 0, 0x4440 + ((step ^ turn) & 3));
        int cell = bin * BLOCK_FEATURES + ((part * 8 + turn) ^ step);
        atomicAdd(cells + cell, value[item].y);
        atomicAdd(cells + BLOCK_CELLS + cell, value[item].x);
      }
    }
  }
}

// Adds the cells into a 64-bit histogram, and clears them.
__device__ void flush_cells(int *cells, i64 *histogram) {
  __syncthreads();
  for (int index = threadIdx.x; index < 2 * BLOCK_CELLS; index += HISTOGRAM_THREADS) {
    int &cell = cells[index % 2 * BLOCK_CELLS + index / 2];
    if (cell) atomic_add(histogram + index, cell);
    cell = 0;
  }
  __syncthreads();
}

// The builds' costs are laid end to end, once for each block of features, and cut into equal shares.
extern "C" __global__ void __launch_bounds__(HISTOGRAM_THREADS, 2) build_histograms(Grower grower, int plane) {
  count_rows(grower);
  extern __shared__ i64 shared[];
  const Growth &growth = grower.growth;
  int n_builds = 2 * grower.progress->n_expansions;
  if (n_builds == 0) return;
  i64 cost = threadIdx.x < n_builds ? Build(grower, threadIdx.x).cost() : 0, block_cost;
  i64 cost_before = block_prefix(cost, block_cost, shared) - cost;
  i64 total_cost = block_cost * growth.n_blocks;
  i64 share = greater<i64>((total_cost + gridDim.x - 1) / gridDim.x, FLUSH_COST_ROWS);
  i64 begin = blockIdx.x * share;
  if (begin >= total_cost) return;
  i64 skipped = begin % block_cost - cost_before;
  if (skipped >= 0 && skipped < cost) {
    shared[0] = threadIdx.x;
    shared[1] = skipped;
  }
  __syncthreads();
  int index = shared[0], block = begin / block_cost;
  skipped = shared[1];
  __syncthreads();

  int *cells = (int *)shared;
  for (int cell = threadIdx.x; cell < 2 * BLOCK_CELLS; cell += HISTOGRAM_THREADS) cells[cell] = 0;
  __syncthreads();
  for (i64 remaining = lesser(share, total_cost - begin); remaining > 0; skipped = 0) {
    Build build(grower, index);
    const u32 *rows = row_list(growth, build.depth) + build.start;
    const u8 *bins = growth.train.bins + block * growth.train.n_rows * BLOCK_FEATURES;
    i64 stop = lesser<i64>(build.stop - build.start, skipped + remaining);
    for (i64 start = skipped; start < stop; start += growth.train.chunk_rows) {
      int count = lesser(growth.train.chunk_rows, stop - start);
      add_rows(cells, (const uint2 *)bins, (const int2 *)plane_of(growth, plane), rows + start, count);
      flush_cells(cells, (i64 *)histogram_in(grower, plane * growth.n_slots + build.slot, block));
    }
    remaining -= build.cost() - skipped;
    if (++index == n_builds) {
      index = 0;
      block++;
    }
  }
}
