// The linear booster's passes over rows: scores, gradients and Gram matrices.

// Calls `use(term, value)` for every `step`-th stored value of a row, from the `first`.
template <class Use>
__device__ void for_each_term(const Matrix &matrix, i64 row, int first, int step, Use use) {
  auto read = [&](i64 item) {
    if (matrix.is_float32) return widen(((const float *)matrix.values)[item]);
    return ((const double *)matrix.values)[item];
  };
  if (matrix.is_sparse) {
    for (i64 entry = matrix.row_starts[row] + first; entry < matrix.row_starts[row + 1]; entry += step) {
      double value = read(entry);
      use(1 + matrix.features[entry], value == value ? value : 0.0);
    }
    return;
  }
  for (i64 feature = first; feature < matrix.n_features; feature += step) {
    double value = read(row * matrix.row_stride + feature * matrix.column_stride);
    int term = matrix.first_terms[feature];
    if (!matrix.is_categorical[feature]) use(term, value == value ? value : 0.0);
    else if (value == value) use(term + (int)value, 1.0);
  }
}

extern "C" __global__ void multiply_rows(Product product) {
  const Matrix &matrix = product.matrix;
  for (i64 row = grid_index(); row < matrix.n_rows; row += grid_threads()) {
    for (i64 output = 0; output < product.n_outputs; output++) {
      const double *coefficients = product.coefficients + output * matrix.n_terms;
      double sum = coefficients[0];
      for_each_term(matrix, row, 0, 1, [&](int term, double value) { sum += value * coefficients[term]; });
      i64 cell = output * matrix.n_rows + row;
      product.scores[cell] = sum + (product.has_offsets ? product.offsets[cell] : 0.0);
    }
  }
}

// A warp writes one row's terms into `tiles`.
extern "C" __global__ void expand_rows(Moments moments) {
  for (i64 row = grid_index() / 32; row < moments.n_tile_rows; row += grid_threads() / 32) {
    double *terms = moments.tiles + row * moments.width;
    for (int term = lane_index(); term < moments.width; term += 32) terms[term] = term == 0;
    __syncwarp();
    for_each_term(moments.matrix, moments.first_row + row, lane_index(), 32, [&](int term, double value) {
      terms[term] = value * moments.scales[term] - moments.centres[term];
    });
  }
}

// A block adds one part of the expanded rows into one tile of that part's sums.
extern "C" __global__ void __launch_bounds__(MOMENT_TILE *MOMENT_TILE) sum_moments(Moments moments) {
  constexpr int DEPTH = DEALT_ROWS / 3;
  __shared__ double weighted[DEPTH][MOMENT_TILE], plain[DEPTH][MOMENT_TILE];
  const DeviceData &rows = moments.rows;
  int across = moments.width / MOMENT_TILE, n_tiles = across * (moments.height / MOMENT_TILE);
  int top = blockIdx.x % n_tiles / across * MOMENT_TILE, left = blockIdx.x % across * MOMENT_TILE;
  if (left < top) return;
  int n_weightings = moments.n_pairs ? moments.n_pairs : rows.n_outputs;
  i64 matrix_index = blockIdx.x / n_tiles;
  int weighting = matrix_index % n_weightings, part = matrix_index / n_weightings;
  int y = threadIdx.x / MOMENT_TILE, x = threadIdx.x % MOMENT_TILE;
  double &stored = moments.sums[(matrix_index * moments.height + top + y) * moments.width + left + x];
  double sum = stored;
  for (i64 start = part * DEALT_ROWS, stop = moments.n_tile_rows; start < stop; start += DEPTH) {
    for (int depth = y; depth < DEPTH; depth += MOMENT_TILE) {
      i64 tile_row = lesser(start + depth, stop - 1), row = moments.first_row + tile_row;
      const int *pair = moments.pairs + 2 * weighting;
      double weight = moments.n_pairs ? second_derivative(rows, row, pair[0], pair[1])
                                      : rows.quantities[(1 + 2 * weighting) * rows.n_rows + row];
      const double *terms = moments.tiles + tile_row * moments.width;
      weighted[depth][x] = start + depth < stop ? weight * terms[top + x] : 0.0;
      plain[depth][x] = terms[left + x];
    }
    __syncthreads();
#pragma unroll 16
    for (int depth = 0; depth < DEPTH; depth++) {
      double a = weighted[depth][y], b = plain[depth][x];
      sum = moments.n_pairs ? fma(a, b, sum) : sum + a * b;
    }
    __syncthreads();
    if ((start + DEPTH) % DEALT_ROWS == 0) start += (moments.n_parts - 1) * DEALT_ROWS;
  }
  stored = sum;
}

// Adds the other parts, in order, into the first.
extern "C" __global__ void join_parts(Moments moments) {
  i64 size = (moments.n_pairs ? moments.n_pairs : moments.rows.n_outputs) * moments.height * moments.width;
  for (i64 cell = grid_index(); cell < size; cell += grid_threads()) {
    double sum = 0.0;
    for (i64 part = 0; part < moments.n_parts; part++) sum += moments.sums[part * size + cell];
    moments.sums[cell] = sum;
  }
}
