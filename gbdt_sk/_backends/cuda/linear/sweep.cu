// Coordinate descent over stored columns, on blocks of LANES threads.
// Twin of cpu/linear/sweep.py, with the same bits.

struct Column {
  const double *values;
  const int *rows;
  i64 count;
  int term;
  double l1, l2;
};

__device__ Column column_of(const Sweep &sweep, int term) {
  i64 start = sweep.value_starts[term];
  return {sweep.values + start, sweep.row_indices + sweep.index_starts[term],
          sweep.value_starts[term + 1] - start, term, sweep.l1[term], sweep.l2[term]};
}

// Gives every thread the sums of x g, x h and x² h.
__device__ double3 sum_chunk(const Sweep &sweep, const Column &column, i64 start) {
  __shared__ double lanes[3][LANES];
  double sums[3] = {0.0, 0.0, 0.0};
  i64 stop = lesser(start + CHUNK_ENTRIES, column.count);
#pragma unroll 4
  for (i64 entry = start + threadIdx.x; entry < stop; entry += LANES) {
    double value = column.values[entry];
    double2 residual = ((const double2 *)sweep.residuals)[column.rows[entry]];
    sums[0] += value * residual.x;
    sums[1] += value * residual.y;
    sums[2] += value * residual.y * value;
  }
  __syncthreads();  // the last chunk's lanes may still be in use
  for (int which = 0; which < 3; which++) lanes[which][threadIdx.x] = sums[which];
  __syncthreads();
  for (int which = 0; which < 3; which++) {
    const double *mine = lanes[which] + lane_index();
    sums[which] = (mine[0] + mine[64]) + (mine[32] + mine[96]);
    for (int step = 16; step; step /= 2) sums[which] += __shfl_xor_sync(FULL_WARP, sums[which], step);
  }
  return {sums[0], sums[1], sums[2]};
}

template <class SumChunk>
__device__ double3 sum_column(const Sweep &sweep, const Column &column, SumChunk sum_at) {
  if (sweep.has_sums) return ((const double3 *)sweep.column_sums)[column.term];
  double3 total = {0.0, 0.0, 0.0};
  for (i64 start = 0; start < column.count; start += CHUNK_ENTRIES) {
    double3 sums = sum_at(start);
    total = {total.x + sums.x, total.y + sums.y, total.z + sums.z};
  }
  return total;
}

// See `column_step` in maths/linear.py.
__device__ auto propose(const Column &column, double old, double3 sums, double3 totals, double rate) {
  return column_step(sums.x, sums.y, sums.z, totals.x, totals.y, old, column.l1, column.l2, rate);
}

// Returns the new coefficient, and brings the totals up to date.
__device__ double take_step(const Sweep &sweep, const Column &column, double old, double3 sums,
                            double3 &totals) {
  if (column.term == 0) {
    totals = {sums.x, sums.y, 0.5 * sums.x * sums.x / sums.y};
    return old;
  }
  auto [coefficient, gain, fall] = propose(column, old, sums, totals, sweep.learning_rate);
  if (coefficient == old) return old;
  totals.x += sums.y * (coefficient - old);
  totals.z += fall;
  return coefficient;
}

__device__ void update_rows(const Sweep &sweep, const Column &column, double change, i64 start, i64 stop) {
  for (i64 entry = start + threadIdx.x; entry < stop && change != 0.0; entry += LANES) {
    double2 &residual = ((double2 *)sweep.residuals)[column.rows[entry]];
    double2 before = residual;
    residual.x = before.x + column.values[entry] * before.y * change;
  }
}

__device__ double3 &totals_of(const Sweep &sweep) { return *(double3 *)sweep.totals; }

extern "C" __global__ void start_sweep(Sweep sweep) {
  for (i64 row = grid_index(); row < sweep.n_rows; row += grid_threads()) {
    ((double2 *)sweep.residuals)[row] = {sweep.gradients[row], sweep.hessians[row]};
  }
}

// One block steps on short columns in turn, each at most once. The steps wait on one another, so
// all else is fetched ahead: LANES columns' descriptions at a time, and the next column's entries.
extern "C" __global__ void __launch_bounds__(LANES) sweep_columns(Sweep sweep, int start, int stop) {
  __shared__ Column columns[LANES];
  __shared__ double coefficients[LANES];
  double3 totals = totals_of(sweep);
  for (int first = start; first < stop; first += LANES) {
    int count = lesser(LANES, stop - first);
    if (threadIdx.x < count) {
      columns[threadIdx.x] = column_of(sweep, sweep.order[first + threadIdx.x]);
      coefficients[threadIdx.x] = sweep.coefficients[columns[threadIdx.x].term];
    }
    __syncthreads();
    for (int step = 0; step < count; step++) {
      const Column column = columns[step], &ahead = columns[lesser(step + 2, count - 1)];
      if (threadIdx.x * 4 < ahead.count) {
        asm volatile("prefetch.global.L1 [%0];" ::"l"(ahead.values + threadIdx.x * 4));
        asm volatile("prefetch.global.L1 [%0];" ::"l"(ahead.rows + threadIdx.x * 4));
      }
      double3 sums = sum_column(sweep, column, [&](i64 at) { return sum_chunk(sweep, column, at); });
      double old = coefficients[step], next = take_step(sweep, column, old, sums, totals);
      if (threadIdx.x == 0) sweep.coefficients[column.term] = next;
      update_rows(sweep, column, next - old, 0, column.count);
      __syncthreads();
    }
  }
  if (threadIdx.x == 0) totals_of(sweep) = totals;
}

extern "C" __global__ void __launch_bounds__(LANES) sum_shared_column(Sweep sweep) {
  double3 sums = sum_chunk(sweep, column_of(sweep, sweep.shared_term), blockIdx.x * (i64)CHUNK_ENTRIES);
  if (threadIdx.x == 0) ((double3 *)sweep.partial_sums)[blockIdx.x] = sums;
}

extern "C" __global__ void step_shared_column(Sweep sweep) {
  Column column = column_of(sweep, sweep.shared_term);
  const double3 *partial_sums = (const double3 *)sweep.partial_sums;
  double3 sums = sum_column(sweep, column, [&](i64 at) { return partial_sums[at / CHUNK_ENTRIES]; });
  double old = sweep.coefficients[column.term];
  double next = sweep.coefficients[column.term] = take_step(sweep, column, old, sums, totals_of(sweep));
  *sweep.shared_change = next - old;
}

extern "C" __global__ void __launch_bounds__(LANES) update_shared_column(Sweep sweep) {
  Column column = column_of(sweep, sweep.shared_term);
  i64 start = blockIdx.x * (i64)CHUNK_ENTRIES;
  update_rows(sweep, column, *sweep.shared_change, start, lesser(start + CHUNK_ENTRIES, column.count));
}

extern "C" __global__ void __launch_bounds__(LANES) sum_columns(Sweep sweep) {
  Column column = column_of(sweep, sweep.order[blockIdx.x]);
  double3 sums = sum_column(sweep, column, [&](i64 at) { return sum_chunk(sweep, column, at); });
  if (threadIdx.x == 0) ((double3 *)sweep.column_sums)[column.term] = sums;
}

extern "C" __global__ void __launch_bounds__(LANES) rank_columns(Sweep sweep) {
  if (blockIdx.x == 0) return;
  Column column = column_of(sweep, blockIdx.x);
  double3 sums = sum_column(sweep, column, [&](i64 at) { return sum_chunk(sweep, column, at); });
  double gain = propose(column, sweep.coefficients[column.term], sums, totals_of(sweep), 1.0).second;
  if (threadIdx.x > 0) return;
  sweep.gains[column.term] = greater(gain, 0.0);
  if (!sweep.has_sums) ((double3 *)sweep.column_sums)[column.term] = sums;
}

// Puts the column of highest gain first in the order.
extern "C" __global__ void __launch_bounds__(PLAN_THREADS) choose_column(Sweep sweep) {
  Ranked best = {-1, 0};
  for (int term = 1 + threadIdx.x; term < sweep.n_terms; term += PLAN_THREADS) {
    best.challenge({bits_of(sweep.gains[term]), term});
  }
  best = block_best(best);
  if (threadIdx.x == 0) sweep.order[0] = best.index;
}
