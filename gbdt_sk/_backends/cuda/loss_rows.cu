// Each row's loss and derivatives. This file is compiled once for each loss: source.py defines
// LOSS as the name of its generated function, or SOFTMAX, or neither if the quantities are there.

// Calls `emit(quantity, value)` once for each quantity of the row.
template <class Emit> __device__ void evaluate_row(const DeviceData &rows, i64 row, Emit emit) {
#if defined(LOSS)
  double target = READS_LABELS ? rows.labels[row] : rows.targets[row];
  auto terms = LOSS(target, rows.scores[row], READS_BOUNDS ? rows.upper_bounds[row] : rows.loss_parameters[0]);
  emit(0, terms.first);
  if (rows.n_quantities == 1) return;
  emit(1, terms.second);
  emit(2, terms.third);
#elif defined(SOFTMAX)
  auto score_of = [&](int output) { return rows.scores[output * rows.n_rows + row]; };
  int label = rows.labels[row];
  double highest = -infinity(), total = 0.0;
  for (int output = 0; output < rows.n_outputs; output++) highest = greater(highest, score_of(output));
  for (int output = 0; output < rows.n_outputs; output++) total += exponential(score_of(output) - highest);
  emit(0, softmax_loss(score_of(label), highest, total));
  if (rows.n_quantities == 1) return;
  for (int output = 0; output < rows.n_outputs; output++) {
    auto terms = softmax_derivatives(exponential(score_of(output) - highest), total, label == output);
    emit(1 + 2 * output, terms.first);
    emit(2 + 2 * output, terms.second);
  }
#else
  for (int quantity = 0; quantity < rows.n_quantities; quantity++) {
    emit(quantity, rows.quantities[quantity * rows.n_rows + row]);
  }
#endif
}

__device__ void raise_peak(const DeviceData &rows, i64 *peaks, int quantity, i64 peak) {
  for (int step = 16; step; step /= 2) peak = greater(peak, __shfl_xor_sync(FULL_WARP, peak, step));
  if (lane_index() > 0) return;
  if (quantity < ROW_THREADS) atomicMax(peaks + quantity, peak); else atomicMax(rows.peaks + quantity, peak);
}

// Computes the quantities, and raises their peaks. A total's scale follows from its peak, but seldom
// changes, so the first quantities are also summed at the last evaluation's scale.
extern "C" __global__ void __launch_bounds__(ROW_THREADS, 4) evaluate_loss(DeviceData all_heads) {
  Share share(all_heads.n_heads);
  const DeviceData rows = head_rows(all_heads, share.job);
  __shared__ i64 peaks[ROW_THREADS];
  __shared__ double scales[GUESSED_QUANTITIES];
  peaks[threadIdx.x] = 0;
  if (threadIdx.x < GUESSED_QUANTITIES) {
    scales[threadIdx.x] = total_scale(rows, rows.last_peaks[lesser<i64>(threadIdx.x, rows.n_quantities - 1)]);
  }
  __syncthreads();
  i64 own_peaks[GUESSED_QUANTITIES] = {}, own_sums[GUESSED_QUANTITIES] = {};  // most losses have no other quantities
  // Whole warps stay in the loop. Lanes past the end repeat the last row, and store nothing.
  for (i64 place = share.first_row; place - lane_index() < rows.n_rows; place += share.stride) {
    i64 row = lesser(place, rows.n_rows - 1), repeats = place == row ? repeats_of(rows, row) : 0;
    if (i64 next = place + share.stride; next < rows.n_rows) {
      prefetch(rows.scores + next);
      if (rows.labels) prefetch(rows.labels + next);
    }
    double factor = rows.weighting == SCALED ? rows.weights[row] : 1.0;
    evaluate_row(rows, row, [&](int quantity, double value) {
      value *= factor;
      if (place == row) rows.quantities[quantity * rows.n_rows + row] = value;
      // The GPU's fabs leaves the sign of a NaN alone, which would hide it from the maximum.
      i64 peak = place == row ? bits_of(value == value ? fabs(value) : infinity()) : 0;
      if (quantity >= GUESSED_QUANTITIES) raise_peak(rows, peaks, quantity, peak);
#pragma unroll
      for (int own = 0; own < GUESSED_QUANTITIES; own++) {  // constant indices keep these in registers
        if (own != quantity) continue;
        own_peaks[own] = greater(own_peaks[own], peak);
        own_sums[own] += fixed_magnitude(value, scales[own]) * repeats;
      }
    });
  }
#pragma unroll
  for (int own = 0; own < GUESSED_QUANTITIES; own++) {
    if (own >= rows.n_quantities) break;
    raise_peak(rows, peaks, own, own_peaks[own]);
    add_to_total(rows.guessed_totals + own, own_sums[own]);
  }
  __syncthreads();
  if (threadIdx.x < rows.n_quantities) atomicMax(rows.peaks + threadIdx.x, peaks[threadIdx.x]);
}
