// From real gradients to integers: magnitudes, scales and rounding. Twin of cpu/gradients.py.

__device__ void raise_peak(const Rows &rows, i64 *peaks, int plane, i64 peak) {
  for (int step = 16; step; step /= 2) peak = greater(peak, __shfl_xor_sync(FULL_WARP, peak, step));
  if (lane_index() > 0) return;
  if (plane < ROW_THREADS) atomicMax(peaks + plane, peak); else atomicMax(rows.peaks + plane, peak);
}

__device__ double scale_for_peak(const Rows &rows, i64 peak) {
  return power_of_two(62 - rows.count_bits - exponent_above(float_from_bits(peak)));
}

__device__ double total_scale(const Rows &rows, i64 plane) { return scale_for_peak(rows, rows.peaks[plane]); }

__device__ i64 repeats_of(const Rows &rows, i64 row) {
  return rows.weighting == REPEATED ? (int)rows.weights[row] : 1;
}

__device__ i64 fixed_magnitude(double value, double scale) { return __double2ll_ru(fabs(value) * scale); }

__device__ void add_to_total(i64 *total, i64 sum) {
  __shared__ i64 scratch[32];
  i64 block_sum;
  block_prefix(sum, block_sum, scratch);
  if (threadIdx.x == 0) atomic_add(total, block_sum);
}

extern "C" __global__ void start_evaluation(Rows rows) {
  for (i64 plane = threadIdx.x; plane < rows.n_planes; plane += blockDim.x) {
    if (plane < GUESSED_PLANES) {
      rows.guesses[plane] = rows.peaks[plane];
      rows.guesses[GUESSED_PLANES + plane] = 0;
    }
    rows.peaks[plane] = rows.totals[plane] = 0;
  }
}

// Fills the planes, and raises their peaks. A total's scale follows from its peak, but seldom
// changes, so the first planes are also summed at the last evaluation's scale.
extern "C" __global__ void __launch_bounds__(ROW_THREADS, 4) evaluate_loss(Rows rows) {
  __shared__ i64 peaks[ROW_THREADS];
  __shared__ double scales[GUESSED_PLANES];
  peaks[threadIdx.x] = 0;
  if (threadIdx.x < GUESSED_PLANES) scales[threadIdx.x] = scale_for_peak(rows, rows.guesses[threadIdx.x]);
  __syncthreads();
  i64 own_peaks[GUESSED_PLANES] = {}, own_sums[GUESSED_PLANES] = {};  // most losses have no other planes
  // Whole warps stay in the loop. Lanes past the end repeat the last row, and store nothing.
  for (i64 place = grid_index(); place - lane_index() < rows.n_rows; place += grid_threads()) {
    i64 row = lesser(place, rows.n_rows - 1), repeats = place == row ? repeats_of(rows, row) : 0;
    if (i64 next = place + grid_threads(); next < rows.n_rows) {
      prefetch(rows.scores + next);
      if (rows.labels) prefetch(rows.labels + next);
    }
    double factor = rows.weighting == SCALED ? rows.weights[row] : 1.0;
    evaluate_row(rows, row, [&](int plane, double value) {
      value *= factor;
      if (place == row) rows.planes[plane * rows.n_rows + row] = value;
      // The GPU's fabs leaves the sign of a NaN alone, which would hide it from the maximum.
      i64 peak = place == row ? bits_of(value == value ? fabs(value) : infinity()) : 0;
      if (plane >= GUESSED_PLANES) raise_peak(rows, peaks, plane, peak);
#pragma unroll
      for (int own = 0; own < GUESSED_PLANES; own++) {  // constant indices keep these in registers
        if (own != plane) continue;
        own_peaks[own] = greater(own_peaks[own], peak);
        own_sums[own] += fixed_magnitude(value, scales[own]) * repeats;
      }
    });
  }
#pragma unroll
  for (int own = 0; own < GUESSED_PLANES; own++) {
    raise_peak(rows, peaks, own, own_peaks[own]);
    add_to_total(rows.guesses + GUESSED_PLANES + own, own_sums[own]);
  }
  __syncthreads();
  if (threadIdx.x < rows.n_planes) atomicMax(rows.peaks + threadIdx.x, peaks[threadIdx.x]);
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS) sum_planes(Rows rows) {
  for (i64 plane = 0; plane < rows.n_planes; plane++) {
    const double *values = rows.planes + plane * rows.n_rows;
    double scale = total_scale(rows, plane);
    if (plane < GUESSED_PLANES && scale == scale_for_peak(rows, rows.guesses[plane])) {
      if (grid_index() == 0) rows.totals[plane] = rows.guesses[GUESSED_PLANES + plane];
      continue;
    }
    i64 sum = 0;
#pragma unroll 4
    for (i64 row = grid_index(); row < rows.n_rows; row += grid_threads()) {
      sum += fixed_magnitude(values[row], scale) * repeats_of(rows, row);
    }
    add_to_total(rows.totals + plane, sum);
  }
}

__device__ void plane_scales(const Rows &rows, i64 plane, double &narrow, double &wide) {
  double total = (double)rows.totals[plane] / total_scale(rows, plane);
  double chunk = lesser(NARROW_ROWS * float_from_bits(rows.peaks[plane]), total);
  narrow = power_of_two(31 - exponent_above(chunk * HEADROOM));
  wide = power_of_two(62 - exponent_above(total));
}

__device__ Scales find_scales(const Growth &growth, i64 output) {
  const Rows &rows = growth.train;
  const TreeRules &rules = growth.rules;
  Scales scales;
  plane_scales(rows, 1 + 2 * output, scales.gradient, scales.wide_gradient);
  plane_scales(rows, 2 + 2 * output, scales.hessian, scales.wide_hessian);
  scales.reg_lambda = lesser(rules.reg_lambda * scales.hessian, MAX_NARROW_PENALTY);
  scales.reg_alpha = lesser(rules.reg_alpha * scales.gradient, MAX_NARROW_PENALTY);
  scales.min_hessian = greater(rules.min_child_weight * scales.hessian, 1.0);
  scales.min_gain = rules.min_split_gain * scales.gradient / scales.hessian * scales.gradient;
  scales.max_step = rules.max_delta_step * scales.gradient / scales.hessian;
  bool is_bounded = growth.is_monotonic || rules.max_delta_step != infinity();
  scales.is_plain_newton = rules.reg_alpha == 0.0 && !is_bounded;
  return scales;
}

// Packs each row's gradient and hessian, and lists the sampled rows as the root's.
extern "C" __global__ void __launch_bounds__(ROW_THREADS) quantise(Grower grower) {
  const Growth &growth = grower.growth;
  const Rows &train = growth.train;
  const Progress &progress = *grower.progress;
  const double *gradients = train.planes + (1 + 2 * progress.output) * train.n_rows;
  const double *hessians = gradients + train.n_rows;
  double gradient_scale = progress.scales.gradient, hessian_scale = progress.scales.hessian;
  u64 dither_key = mix(progress.key, DITHER_STREAM), row_key = mix(progress.key, ROW_STREAM);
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
      i64 number = samples && growth.is_spread ? growth.row_numbers[rows[item]] : rows[item];
      bool is_sampled = !samples || unit_interval(mix(row_key, number)) < growth.rules.subsample;
      bool exists = start + place_in_tile(item) < train.n_rows;
      sides[item] = exists && is_sampled ? 0 : NO_SIDE;
      if (exists) growth.packed[rows[item]] = is_sampled ? packed[item] : 0;
      if (exists && !samples) growth.row_lists[rows[item]] = rows[item];
    }
    if (samples) place_rows(growth.row_lists, grower.expansions[0], rows, sides);
  }
}
