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

// Returns one head's rows as if it were the only one.
__device__ DeviceData head_rows(DeviceData rows, i64 head) {
  i64 first = head * rows.n_quantities;
  rows.loss_parameters += head;
  rows.targets += head * rows.n_rows;
  if (rows.labels) rows.labels += head * rows.n_rows;
  rows.scores += head * rows.n_outputs * rows.n_rows;
  rows.quantities += first * rows.n_rows;
  rows.peaks += first;
  rows.last_peaks += first;
  rows.guessed_totals += first;
  return rows;
}

// A grid's blocks, dealt evenly among some jobs. Each job's blocks stride over the rows.
struct Share {
  i64 job, first_row, stride;

  __device__ Share(i64 n_jobs) {
    u32 n_blocks = gridDim.x / (u32)n_jobs;
    job = blockIdx.x / n_blocks;
    first_row = blockIdx.x % n_blocks * (i64)blockDim.x + threadIdx.x;
    stride = n_blocks * (i64)blockDim.x;
  }
};

extern "C" __global__ void start_evaluation(DeviceData rows) {
  for (i64 quantity = threadIdx.x; quantity < rows.n_heads * rows.n_quantities; quantity += blockDim.x) {
    rows.last_peaks[quantity] = rows.peaks[quantity];
    rows.peaks[quantity] = rows.totals[quantity] = rows.guessed_totals[quantity] = 0;
  }
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS) sum_quantities(DeviceData rows) {
  Share share(rows.n_heads * rows.n_quantities);
  i64 quantity = share.job, sum = 0;
  const double *values = rows.quantities + quantity * rows.n_rows;
  double scale = total_scale(rows, rows.peaks[quantity]);
  if (quantity % rows.n_quantities < GUESSED_QUANTITIES && scale == total_scale(rows, rows.last_peaks[quantity])) {
    if (share.first_row == 0) rows.totals[quantity] = rows.guessed_totals[quantity];
    return;
  }
#pragma unroll 4
  for (i64 row = share.first_row; row < rows.n_rows; row += share.stride) {
    sum += fixed_magnitude(values[row], scale) * repeats_of(rows, row);
  }
  add_to_total(rows.totals + quantity, sum);
}
