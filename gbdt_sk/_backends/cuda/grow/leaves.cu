// Finishing a tree: each row's leaf, leaf values from wide sums, and the new scores.
// Twin of cpu/grow/leaves.py.

constexpr int LOCAL_SUMS = 2048;

__device__ bool is_left_out(const Growth &growth, i64 row) { return sums_only_sampled(growth) && growth.packed[row] == 0; }

extern "C" __global__ void __launch_bounds__(ROW_THREADS) find_leaves(Grower grower) {
  const Growth &growth = grower.growth;
  for (i64 row = grid_index(); row < growth.train.n_rows; row += grid_threads()) {
    growth.leaf_of_row[row] = find_leaf(growth.packed_nodes, 0, growth.train, growth.category_sets, row);
  }
}

// Each of a leaf's values has a share of the grid. If it has only one, the leaves are found here.
extern "C" __global__ void __launch_bounds__(ROW_THREADS, 4) sum_leaves(Grower grower) {
  __shared__ u32 low[LOCAL_SUMS], high[LOCAL_SUMS];
  const Growth &growth = grower.growth;
  const DeviceData &train = growth.train;
  const Progress &progress = *grower.progress;
  Share share(growth.n_leaf_values);
  i64 quantity = gradient_quantity(train, progress.output + share.job);
  i64 *leaf_sums = growth.leaf_sums + 2 * share.job * growth.node_capacity;
  bool finds_leaves = !growth.rules.has_vector_leaves;
  const double *gradients = train.quantities + quantity * train.n_rows;
  const double *hessians = gradients + train.n_rows;
  double gradient_scale = wide_scale(train, quantity), hessian_scale = wide_scale(train, quantity + 1);
  // A small tree's sums are held several times over, so that few lanes collide on one cell.
  i64 n_sums = 2LL * progress.n_nodes;
  int copies = 32;
  while (copies > 1 && n_sums * copies > LOCAL_SUMS) copies /= 2;
  int copy = lane_index() % copies;
  for (int cell = threadIdx.x; cell < LOCAL_SUMS; cell += ROW_THREADS) low[cell] = high[cell] = 0;
  __syncthreads();

  for (i64 row = share.first_row; row < train.n_rows; row += share.stride) {
    if (i64 next = row + share.stride; next < train.n_rows) {
      prefetch(gradients + next);
      prefetch(hessians + next);
      if (train.bins && finds_leaves) prefetch(train.bins + next * BLOCK_FEATURES);
    }
    i64 repeats = repeats_of(train, row);
    i64 sums[2] = {(i64)(gradients[row] * gradient_scale) * repeats,
                   greater((i64)(hessians[row] * hessian_scale), 1LL) * repeats};
    i64 leaf = finds_leaves ? find_leaf(growth.packed_nodes, 0, train, growth.category_sets, row) : growth.leaf_of_row[row];
    if (finds_leaves) growth.leaf_of_row[row] = leaf;
    if (is_left_out(growth, row)) continue;
    for (int which = 0; which < 2; which++) {
      i64 cell = (2 * leaf + which) * copies + copy;
      if (cell < LOCAL_SUMS) add_in_halves(low + cell, high + cell, sums[which]);
      else atomic_add(leaf_sums + cell, sums[which]);
    }
  }
  __syncthreads();
  for (int index = threadIdx.x; index < lesser<i64>(n_sums, LOCAL_SUMS); index += ROW_THREADS) {
    u64 sum = 0;
    for (int cell = index * copies; cell < (index + 1) * copies; cell++) {
      sum += (u64)high[cell] << 32 | low[cell];
    }
    if (sum) atomic_add(leaf_sums + index, sum);
  }
}

// Leaves the sums clear for the next tree.
extern "C" __global__ void set_leaf_values(Grower grower) {
  const Growth &growth = grower.growth;
  Share share(growth.n_leaf_values);
  i64 *sums = growth.leaf_sums + 2 * share.job * growth.node_capacity;
  for (i64 index = share.first_row; index < grower.progress->n_nodes; index += share.stride) {
    set_leaf_value(growth, grower.progress->scales, grower.progress->output + share.job, index);
    sums[2 * index] = sums[2 * index + 1] = 0;
  }
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS, 8) add_leaves(Grower grower) {
  const Growth &growth = grower.growth;
  const DeviceData &train = growth.train, &validation = growth.validation;
  Share share(growth.n_leaf_values);
  i64 output = grower.progress->output + share.job;
  const double *values = growth.values + share.job * growth.node_capacity;
  for (i64 row = share.first_row; row < train.n_rows; row += share.stride) {
    train.scores[output * train.n_rows + row] += values[growth.leaf_of_row[row]];
    if (train.keeps_leaves) train.leaves[output * train.n_rows + row] = growth.leaf_of_row[row];
  }
  for (i64 row = share.first_row; row < validation.n_rows; row += share.stride) {
    int leaf = find_leaf(growth.packed_nodes, 0, validation, growth.category_sets, row);
    validation.scores[output * validation.n_rows + row] += values[leaf];
    if (validation.keeps_leaves) validation.leaves[output * validation.n_rows + row] = leaf;
  }
}
