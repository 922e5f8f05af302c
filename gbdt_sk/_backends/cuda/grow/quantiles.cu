// Leaf values that are weighted quantiles of the residuals, by radix selection.
// Twin of cpu/grow/quantiles.py. It starts from the leaves and the sums of sum_leaves.

constexpr u64 SIGN_BIT = 1ULL << 63;
constexpr u64 NO_KEY = ~0ULL;

__device__ u64 residual_key(const Grower &grower, i64 row) {
  const DeviceData &train = grower.growth.train;
  i64 place = grower.progress->output * train.n_rows + row;
  u64 bits = bits_of(train.targets[place] - train.scores[place] + 0.0);
  return bits & SIGN_BIT ? ~bits : bits | SIGN_BIT;
}

__device__ double residual_of(u64 key) { return float_from_bits(key & SIGN_BIT ? key ^ SIGN_BIT : ~key); }

// Adds each row's weight to its digit at `shift`, if its higher digits are those found so far.
extern "C" __global__ void __launch_bounds__(ROW_THREADS) weigh_digits(Grower grower, int shift) {
  const Growth &growth = grower.growth;
  const DeviceData &train = growth.train;
  int bits = grower.digit_bits;
  i64 hessian = gradient_quantity(train, grower.progress->output) + 1;
  double scale = wide_scale(train, hessian);
  for (i64 row = grid_index(); row < train.n_rows; row += grid_threads()) {
    i64 leaf = growth.leaf_of_row[row];
    u64 key = residual_key(grower, row);
    if (shift + bits < 64 && (key ^ grower.selections[leaf].key) >> (shift + bits)) continue;
    if (is_left_out(growth, row)) continue;
    i64 weight = greater((i64)(train.quantities[hessian * train.n_rows + row] * scale), 1LL);
    i64 sums = leaf * grower.n_copies + row % grower.n_copies;
    atomic_add(grower.digit_sums + (sums << bits) + (key >> shift & ((1 << bits) - 1)), weight * repeats_of(train, row));
  }
}

// A warp finds one leaf's digit at `shift`, and clears its sums.
extern "C" __global__ void __launch_bounds__(ROW_THREADS) choose_digits(Grower grower, int shift) {
  const Growth &growth = grower.growth;
  int bits = grower.digit_bits;
  for (i64 leaf = grid_index() / 32; leaf < grower.progress->n_nodes; leaf += grid_threads() / 32) {
    i64 total = growth.leaf_sums[2 * leaf + 1], before = 0;
    if (total == 0) continue;
    double quantile = growth.train.loss_parameters[grower.progress->output];
    Selection found = {0, lesser(greater((i64)(quantile * total), 1LL), total)};
    if (shift + bits < 64) found = grower.selections[leaf];
    __syncwarp();
    for (int digit = lane_index(); digit - lane_index() < 1 << bits; digit += 32) {
      i64 sum = 0;
      for (int copy = 0; copy < grower.n_copies && digit < 1 << bits; copy++) {
        i64 &cell = grower.digit_sums[((leaf * grower.n_copies + copy) << bits) + digit];
        sum += cell;
        cell = 0;
      }
      i64 through = before + warp_prefix(sum), wanted = found.wanted - (through - sum);
      if (wanted > 0 && wanted <= sum) {
        grower.selections[leaf] = {found.key | (u64)digit << shift, wanted, wanted == sum, NO_KEY};
      }
      before = __shfl_sync(FULL_WARP, through, 31);
    }
  }
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS) find_next_keys(Grower grower) {
  const Growth &growth = grower.growth;
  for (i64 row = grid_index(); row < growth.train.n_rows; row += grid_threads()) {
    if (is_left_out(growth, row)) continue;
    Selection &selection = grower.selections[growth.leaf_of_row[row]];
    u64 key = residual_key(grower, row);
    if (selection.is_exact && key > selection.key && key < selection.next_key) atomicMin(&selection.next_key, key);
  }
}

// On one block.
extern "C" __global__ void __launch_bounds__(ROW_THREADS) set_quantile_values(Grower grower) {
  const Growth &growth = grower.growth;
  int n_nodes = grower.progress->n_nodes;
  for (int index = threadIdx.x; index < n_nodes; index += ROW_THREADS) {
    double value = 0.0;
    if (growth.leaf_sums[2LL * index + 1]) {
      const Selection &selection = grower.selections[index];
      value = residual_of(selection.key);
      if (selection.next_key != NO_KEY) value = 0.5 * value + 0.5 * residual_of(selection.next_key);
    }
    growth.nodes[index].value = value;
    growth.leaf_sums[2LL * index] = growth.leaf_sums[2LL * index + 1] = 0;  // for the next tree
  }
  __syncthreads();
  if (growth.is_monotonic && threadIdx.x == 0) order_quantiles(growth, n_nodes);
  __syncthreads();
  for (int index = threadIdx.x; index < n_nodes; index += ROW_THREADS) {
    set_quantile_value(growth, index);
  }
}
