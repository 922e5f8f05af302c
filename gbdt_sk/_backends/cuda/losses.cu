// Sums of the rows' losses and derivatives. With loss_rows.cu, the twin of cpu/losses.py.

__device__ i64 repeats_of(const DeviceData &rows, i64 row) {
  return rows.weighting == REPEATED ? (int)rows.weights[row] : 1;
}

__device__ i64 fixed_magnitude(double value, double scale) { return __double2ll_ru(fabs(value) * scale); }

__device__ void add_to_total(i64 *total, i64 sum) {
  __shared__ i64 scratch[32];
  i64 block_sum;
  block_prefix(sum, block_sum, scratch);
  if (threadIdx.x == 0) atomic_add(total, block_sum);
}

extern "C" __global__ void start_evaluation(DeviceData rows) {
  for (i64 quantity = threadIdx.x; quantity < rows.n_quantities; quantity += blockDim.x) {
    if (quantity < GUESSED_QUANTITIES) {
      rows.guesses[quantity] = rows.peaks[quantity];
      rows.guesses[GUESSED_QUANTITIES + quantity] = 0;
    }
    rows.peaks[quantity] = rows.totals[quantity] = 0;
  }
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS) sum_quantities(DeviceData rows) {
  for (i64 quantity = 0; quantity < rows.n_quantities; quantity++) {
    const double *values = rows.quantities + quantity * rows.n_rows;
    double scale = total_scale(rows, rows.peaks[quantity]);
    if (quantity < GUESSED_QUANTITIES && scale == total_scale(rows, rows.guesses[quantity])) {
      if (grid_index() == 0) rows.totals[quantity] = rows.guesses[GUESSED_QUANTITIES + quantity];
      continue;
    }
    i64 sum = 0;
#pragma unroll 4
    for (i64 row = grid_index(); row < rows.n_rows; row += grid_threads()) {
      sum += fixed_magnitude(values[row], scale) * repeats_of(rows, row);
    }
    add_to_total(rows.totals + quantity, sum);
  }
}
