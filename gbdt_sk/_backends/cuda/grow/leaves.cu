// Finishing a tree: each row's leaf, leaf values from wide sums, and the new scores.
// Twin of cpu/grow/leaves.py.

constexpr int LOCAL_SUMS = 2048;

// Shared memory has no native 64-bit add; two 32-bit adds with a carry give the same sum.
__device__ void add_in_halves(u32 *low, u32 *high, i64 value) {
  u32 before = atomicAdd(low, (u32)value);
  atomicAdd(high, (u32)(value >> 32) + (before + (u32)value < before));
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS, 4) sum_leaves(Grower grower) {
  __shared__ u32 low[LOCAL_SUMS], high[LOCAL_SUMS];
  const Growth &growth = grower.growth;
  const DeviceData &train = growth.train;
  const Progress &progress = *grower.progress;
  const double *gradients = train.quantities + (1 + 2 * progress.output) * train.n_rows;
  const double *hessians = gradients + train.n_rows;
  double gradient_scale = progress.scales.wide_gradient, hessian_scale = progress.scales.wide_hessian;
  // A small tree's sums are held several times over, so that few lanes collide on one cell.
  i64 n_sums = 2LL * progress.n_nodes;
  int copies = 32;
  while (copies > 1 && n_sums * copies > LOCAL_SUMS) copies /= 2;
  int copy = lane_index() % copies;
  for (int cell = threadIdx.x; cell < LOCAL_SUMS; cell += ROW_THREADS) low[cell] = high[cell] = 0;
  __syncthreads();

  for (i64 row = grid_index(); row < train.n_rows; row += grid_threads()) {
    if (i64 next = row + grid_threads(); next < train.n_rows) {
      prefetch(gradients + next);
      prefetch(hessians + next);
      if (train.bins) prefetch(train.bins + next * BLOCK_FEATURES);
    }
    i64 repeats = repeats_of(train, row);
    i64 sums[2] = {(i64)(gradients[row] * gradient_scale) * repeats,
                   greater((i64)(hessians[row] * hessian_scale), 1LL) * repeats};
    i64 leaf = growth.leaf_of_row[row] = find_leaf(growth.packed_nodes, 0, train, growth.category_sets, row);
    if (growth.rules.subsample < 1.0 && growth.packed[row] == 0) continue;
    for (int quantity = 0; quantity < 2; quantity++) {
      i64 cell = (2 * leaf + quantity) * copies + copy;
      if (cell < LOCAL_SUMS) add_in_halves(low + cell, high + cell, sums[quantity]);
      else atomic_add(growth.leaf_sums + cell, sums[quantity]);
    }
  }
  __syncthreads();
  for (int index = threadIdx.x; index < lesser<i64>(n_sums, LOCAL_SUMS); index += ROW_THREADS) {
    u64 sum = 0;
    for (int cell = index * copies; cell < (index + 1) * copies; cell++) {
      sum += (u64)high[cell] << 32 | low[cell];
    }
    if (sum) atomic_add(growth.leaf_sums + index, sum);
  }
}

extern "C" __global__ void set_leaf_values(Grower grower) {
  for (i64 index = grid_index(); index < grower.progress->n_nodes; index += grid_threads()) {
    set_leaf_value(grower.growth, grower.progress->scales, index);
  }
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS, 8) add_leaves(Grower grower) {
  const Growth &growth = grower.growth;
  const DeviceData &train = growth.train, &validation = growth.validation;
  i64 output = grower.progress->output;
  for (i64 row = grid_index(); row < train.n_rows; row += grid_threads()) {
    train.scores[output * train.n_rows + row] += growth.values[growth.leaf_of_row[row]];
  }
  for (i64 row = grid_index(); row < validation.n_rows; row += grid_threads()) {
    int leaf = find_leaf(growth.packed_nodes, 0, validation, growth.category_sets, row);
    validation.scores[output * validation.n_rows + row] += growth.values[leaf];
  }
}
