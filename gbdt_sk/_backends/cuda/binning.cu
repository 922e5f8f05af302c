// Cut points from sorted samples, and values to bins. Twin of cpu/binning.py.

// CuPy compiles with -ftz, under which a plain conversion would lose subnormals.
__device__ double widen(float narrow) {
  double value;
  asm("cvt.f64.f32 %0, %1;" : "=d"(value) : "f"(narrow));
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

struct SortedColumn {
  const double *values;
  const i64 *cumulative_weights;  // null if every weight is 1
  int n_values;

  __device__ int count_at_most(double limit) const {
    int start = 0, stop = n_values;
    while (start < stop) {
      int middle = (start + stop) >> 1;
      if (values[middle] <= limit) start = middle + 1; else stop = middle;
    }
    return start;
  }

  __device__ i64 weight_before(int position) const {
    return cumulative_weights ? (u64)cumulative_weights[position] - cumulative_weights[0] : position;
  }

  // Finds the span of equal values in which the cumulative weight reaches `weight`, and returns
  // that span's weight.
  __device__ i64 run_reaching(i64 weight, int &start, int &stop) const {
    int low = 0, high = n_values - 1;
    while (low < high) {
      int middle = (low + high) >> 1;
      if (weight_before(middle + 1) < weight) low = middle + 1; else high = middle;
    }
    double value = values[low];
    start = 0;
    while (start < low) {
      int middle = (start + low) >> 1;
      if (values[middle] < value) start = middle + 1; else low = middle;
    }
    stop = count_at_most(value);
    return weight_before(stop) - weight_before(start);
  }
};

// One block of one thread for each column: the search is a chain of dependent loads.
extern "C" __global__ void find_cuts(Cutting cutting) {
  i64 offset = cutting.starts[blockIdx.x];
  SortedColumn column = {cutting.values + offset,
                         cutting.is_weighted ? cutting.cumulative_weights + offset : nullptr,
                         (int)(cutting.starts[blockIdx.x + 1] - offset)};
  int n_values = column.n_values = column.count_at_most(infinity());
  double *edges = cutting.edges + cutting.edge_starts[blockIdx.x];
  int max_bins = cutting.max_value_bins;
  int n_edges = cutting.edge_starts[blockIdx.x + 1] - cutting.edge_starts[blockIdx.x];
  for (int edge = 0; edge < n_edges; edge++) edges[edge] = infinity();

  int n_distinct = 0;
  for (int position = 0; position < n_values && n_distinct <= max_bins; n_distinct++) {
    position = column.count_at_most(column.values[position]);
  }

  i64 light_total = column.weight_before(n_values);
  i64 heavy_weight = light_total / max_bins + 1;
  int n_heavy = 0, position = 0, start, stop;
  for (int probe = 0; probe < max_bins && n_distinct > max_bins; probe++) {
    i64 weight = column.run_reaching((probe + 1) * heavy_weight, start, stop);
    if (stop > position && weight >= heavy_weight) {
      light_total -= weight;
      n_heavy++;
    }
    position = stop;
  }

  position = 0;
  for (int edge = 0; edge < max_bins - 1 && n_values; edge++) {
    i64 used = column.weight_before(position);
    if (n_distinct <= max_bins) {
      position = column.count_at_most(column.values[position]);
    } else {
      i64 light_bins = greater(max_bins - edge - n_heavy, 1);
      i64 share = lesser(greater((light_total + light_bins - 1) / light_bins, 1LL), heavy_weight);
      i64 weight = column.run_reaching(used + share, start, stop);
      if (weight >= heavy_weight && start == position) {
        n_heavy--;
        position = stop;
      } else {
        position = weight >= heavy_weight ? start : stop;
        light_total -= column.weight_before(position) - used;
      }
    }
    if (position == n_values) break;
    edges[edge] = cut_between(column.values[position - 1], column.values[position]);
  }
}

// A thread bins four features of one row, so a warp searches the same edges.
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
        const double *edges = binning.edges + feature * N_BINS;
        int below = 0;
        for (int step = N_BINS / 2; step; step /= 2) below += step * (edges[below + step - 1] < value);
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
  const SparseBins &entries = binning.entries;
  for (i64 index = grid_index(); index < binning.n_values; index += grid_threads()) {
    i64 feature = binning.is_sparse ? binning.features[index] : index % entries.n_features;
    i64 first = entries.first_cells[feature], n_cuts = entries.first_cells[feature + 1] - first - 2;
    double value = stored_value(binning, index);
    i64 bin = value == value ? 1 + count_below(binning.cuts + first - 2 * feature, n_cuts, value) : MISSING_BIN;
    entries.cells[binning.first_entry + index] = first + bin;
  }
}
