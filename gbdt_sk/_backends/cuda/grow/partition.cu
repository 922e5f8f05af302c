// Sending a node's rows to its children. Sums ignore order, so a partition need not be stable.

constexpr int TILE_ITEMS = TILE_ROWS / ROW_THREADS;
constexpr int NO_SIDE = 2;
constexpr i64 BLOCK_CELLS = N_BINS * BLOCK_FEATURES;

__device__ u32 *row_list(const Growth &growth, int depth) {
  return growth.row_lists + (depth & 1) * growth.train.n_rows;
}

__device__ longlong2 *histogram_in(const Grower &grower, int slot, i64 block) {
  return (longlong2 *)grower.histograms + slot * grower.growth.slot_cells + block * BLOCK_CELLS;
}

__device__ int histograms_per_slot(const Growth &growth) { return growth.n_planes + (growth.rules.min_count > 0); }

// Returns what each row adds to a plane.
__device__ const i64 *plane_of(const Growth &growth, int plane) {
  return plane < growth.n_planes ? growth.packed + plane * growth.train.n_rows : growth.counts;
}

// Left rows fill the node's span from its start, and right rows from its end.
__device__ void place_rows(u32 *target, Expansion &expansion, const u32 (&rows)[TILE_ITEMS],
                           const int (&sides)[TILE_ITEMS]) {
  __shared__ int counts[2], starts[2];
  if (threadIdx.x < 2) counts[threadIdx.x] = 0;
  __syncthreads();
  int places[TILE_ITEMS], n_left = 0, n_right = 0;
  u32 lanes_before = (1u << lane_index()) - 1;
#pragma unroll
  for (int item = 0; item < TILE_ITEMS; item++) {
    u32 left = __ballot_sync(FULL_WARP, sides[item] == 0);
    u32 right = __ballot_sync(FULL_WARP, sides[item] == 1);
    places[item] = sides[item] ? n_right + __popc(right & lanes_before)
                               : n_left + __popc(left & lanes_before);
    n_left += __popc(left);
    n_right += __popc(right);
  }
  int warp_start = 0;
  if (lane_index() < 2) warp_start = atomicAdd(counts + lane_index(), lane_index() ? n_right : n_left);
  __syncthreads();
  if (threadIdx.x == 0) starts[0] = atomicAdd(&expansion.left_stop, counts[0]);
  if (threadIdx.x == 32) starts[1] = atomicSub(&expansion.right_start, counts[1]) - counts[1];
  __syncthreads();
  int left_start = starts[0] + __shfl_sync(FULL_WARP, warp_start, 0);
  int right_start = starts[1] + __shfl_sync(FULL_WARP, warp_start, 1);
#pragma unroll
  for (int item = 0; item < TILE_ITEMS; item++) {
    if (sides[item] != NO_SIDE) {
      target[(sides[item] ? right_start : left_start) + places[item]] = rows[item];
    }
  }
}

// A warp takes consecutive rows, which keeps them nearly in order for the gathers to come.
__device__ int place_in_tile(int item) {
  return (warp_index() * TILE_ITEMS + item) * 32 + lane_index();
}

// Clears the histograms that this step will build from rows.
__device__ void clear_histograms(const Grower &grower) {
  int per_histogram = grower.growth.slot_cells / TILE_ROWS, per_slot = histograms_per_slot(grower.growth);
  int n_tasks = grower.progress->n_expansions * per_slot * per_histogram;
  for (int task = gridDim.x - 1 - blockIdx.x; task < n_tasks; task += gridDim.x) {
    const Expansion &expansion = grower.expansions[task / per_histogram / per_slot];
    int first_slot = task / per_histogram % per_slot * grower.growth.n_slots;
    longlong2 *smaller = histogram_in(grower, first_slot + expansion.smaller_slot, 0);
    longlong2 *larger = histogram_in(grower, first_slot + expansion.larger_slot, 0);
    bool builds_both = !expansion.subtracts && expansion.node >= 0;
    for (int item = 0; item < TILE_ITEMS; item++) {
      i64 cell = task % per_histogram * (i64)TILE_ROWS + place_in_tile(item);
      smaller[cell] = {0, 0};
      if (builds_both) larger[cell] = {0, 0};
    }
  }
}

template <bool IS_SPARSE> __device__ void partition_tiles(const Grower &grower) {
  const Growth &growth = grower.growth;
  int n_expansions = grower.progress->n_expansions, n_tiles = grower.progress->n_tiles;
  clear_histograms(grower);
  int index = 0;
  for (int tile = blockIdx.x; tile < n_tiles; tile += gridDim.x) {
    for (int stop = n_expansions; index + 1 < stop;) {
      int middle = (index + stop) / 2;
      if (grower.expansions[middle].first_tile <= tile) index = middle; else stop = middle;
    }
    Expansion &expansion = grower.expansions[index];
    const PackedNode &packed_node = growth.packed_nodes[expansion.node];
    const DeviceData &train = growth.train;
    const u8 *column = train.has_columns ? train.columns + packed_node.feature * train.n_rows : train.bins + first_bin_of(train, packed_node.feature);
    u64 row_stride = train.has_columns ? 1 : BLOCK_FEATURES;
    int start = expansion.start + (tile - expansion.first_tile) * TILE_ROWS;
    int count = expansion.stop - start;
    const u32 *source = row_list(growth, expansion.child_depth - 1) + start;
    u32 rows[TILE_ITEMS], bins[TILE_ITEMS];
    int sides[TILE_ITEMS];
#pragma unroll
    for (int item = 0; item < TILE_ITEMS; item++) {
      rows[item] = source[lesser(place_in_tile(item), count - 1)];
    }
#pragma unroll
    for (int item = 0; item < TILE_ITEMS; item++) bins[item] = IS_SPARSE ? 0 : column[rows[item] * row_stride];
#pragma unroll
    for (int item = 0; item < TILE_ITEMS; item++) {
      int side = IS_SPARSE ? sparse_side(growth.train.sparse, packed_node, growth.category_sets, rows[item])
                             : side_of(packed_node.right_bins, bins[item]);
      sides[item] = place_in_tile(item) < count ? side : NO_SIDE;
    }
    place_rows(row_list(growth, expansion.child_depth), expansion, rows, sides);
  }
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS) partition(Grower grower) {
  partition_tiles<false>(grower);
}
