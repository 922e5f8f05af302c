// Cut points from sorted samples, and values to bins. Twin of cpu/binning.py.

// CuPy compiles with -ftz, under which a plain conversion would lose subnormals.
__device__ double widen(float single) {
  double value;
  asm("cvt.f64.f32 %0, %1;" : "=d"(value) : "f"(single));
  return value;
}

__device__ double read_value(const Binning &binning, i64 row, i64 feature) {
  u64 address = binning.source + row * binning.row_stride + feature * binning.column_stride;
  return binning.is_float32 ? widen(*(const float *)address) : *(const double *)address;
}

// Copies a block into float64 [feature][row], ready to be sorted. `selection` may be null.
extern "C" __global__ void gather_columns(Binning binning, const i64 *selection, double *columns) {
  for (i64 row = grid_index(); row < binning.n_block_rows; row += grid_threads()) {
    i64 source_row = selection ? selection[row] : row;
    for (i64 feature = 0; feature < binning.n_features; feature++) {
      columns[feature * binning.n_rows + binning.first_row + row] =
          read_value(binning, source_row, feature);
    }
  }
}

// One block of one thread for each column: the search is a chain of dependent loads.
extern "C" __global__ void find_cuts(Cutting cutting) { cut_column(cutting, blockIdx.x); }

// A thread bins four features of one row, so a warp searches the same cuts.
extern "C" __global__ void bin_rows(Binning binning) {
  constexpr int WORDS = BLOCK_FEATURES / 4;
  i64 n_blocks = (binning.n_features + BLOCK_FEATURES - 1) / BLOCK_FEATURES;
  i64 n_tiles = (binning.n_block_rows + 31) / 32;
  for (i64 task = blockIdx.x; task < n_tiles * n_blocks; task += gridDim.x) {
    i64 block = task % n_blocks, row = task / n_blocks * 32 + lane_index();
    if (row >= binning.n_block_rows) continue;
    i64 target_row = binning.first_row + row;
    for (int word = warp_index(); word < WORDS; word += blockDim.x / 32) {
      u32 bins = 0;
#pragma unroll
      for (int byte = 0; byte < 4; byte++) {
        i64 feature = block * BLOCK_FEATURES + word * 4 + byte;
        if (feature >= binning.n_features) break;
        double value = read_value(binning, row, feature);
        const double *cuts = binning.cuts + feature * N_BINS;
        int below = 0;
        for (int step = N_BINS / 2; step; step /= 2) below += step * (cuts[below + step - 1] < value);
        u32 bin = value == value ? below + 1 : MISSING_BIN;
        if (binning.with_columns) binning.columns[feature * binning.n_rows + target_row] = bin;
        bins |= bin << (8 * byte);
      }
      ((u32 *)binning.bins)[(block * binning.n_rows + target_row) * WORDS + word] = bins;
    }
  }
}

// Returns how many of some sorted items are below the limit.
template <class Item, class Limit> __device__ i64 count_below(const Item *items, i64 count, Limit limit) {
  i64 below = 0;
  for (i64 left = count + 1; left > 1; left -= left / 2) {
    if (items[below + left / 2 - 1] < limit) below += left / 2;
  }
  return below;
}

__device__ double stored_value(const SparseBinning &binning, i64 index) {
  if (binning.is_float32) return widen(((const float *)binning.values)[index]);
  return ((const double *)binning.values)[index];
}

extern "C" __global__ void bin_entries(SparseBinning binning) {
  const SparseBins &sparse = binning.sparse;
  for (i64 index = grid_index(); index < binning.n_values; index += grid_threads()) {
    i64 feature = binning.is_sparse ? binning.features[index] : index % sparse.n_features;
    i64 first = sparse.first_cells[feature], n_cuts = sparse.first_cells[feature + 1] - first - 2;
    double value = stored_value(binning, index);
    i64 bin = value == value ? 1 + count_below(binning.cuts + first - 2 * feature, n_cuts, value) : MISSING_BIN;
    sparse.cells[binning.first_entry + index] = first + bin;
  }
}
