// From real gradients to integers. Twin of cpu/grow/gradients.py.

// Packs each row's gradient and hessian, and lists the sampled rows as the root's.
extern "C" __global__ void __launch_bounds__(ROW_THREADS) quantise(Grower grower) {
  const Growth &growth = grower.growth;
  const DeviceData &train = growth.train;
  const Progress &progress = *grower.progress;
  const double *gradients = train.quantities + (1 + 2 * progress.output) * train.n_rows;
  const double *hessians = gradients + train.n_rows;
  double gradient_scale = progress.scales.gradient, hessian_scale = progress.scales.hessian;
  u64 dither_key = splitmix(progress.key, DITHER_STREAM), row_key = splitmix(progress.key, ROW_STREAM);
  bool samples = growth.rules.subsample < 1.0;
  clear_histograms(grower);
  for (i64 start = blockIdx.x * (i64)TILE_ROWS; start < train.n_rows; start += gridDim.x * TILE_ROWS) {
    u32 rows[TILE_ITEMS];
    int sides[TILE_ITEMS];
    i64 packed[TILE_ITEMS];
#pragma unroll
    for (int item = 0; item < TILE_ITEMS; item++) {
      i64 row = rows[item] = lesser(start + place_in_tile(item), train.n_rows - 1);
      double value = gradients[row];
      int gradient = __double2int_rd(value * gradient_scale + dither(dither_key, value));
      int hessian = greater(__double2int_rd(hessians[row] * hessian_scale + 0.5), 1);
      packed[item] = (gradient * (1LL << 32) + hessian) * repeats_of(train, row);
    }
#pragma unroll
    for (int item = 0; item < TILE_ITEMS; item++) {
      i64 number = growth.has_row_numbers ? growth.row_numbers[rows[item]] : rows[item];
      bool is_sampled = !samples || unit_interval(splitmix(row_key, number)) < growth.rules.subsample;
      bool exists = start + place_in_tile(item) < train.n_rows;
      sides[item] = exists && is_sampled ? 0 : NO_SIDE;
      if (exists) growth.packed[rows[item]] = is_sampled ? packed[item] : 0;
      if (exists && !samples) growth.row_lists[rows[item]] = rows[item];
    }
    if (samples) place_rows(growth.row_lists, grower.expansions[0], rows, sides);
  }
}
