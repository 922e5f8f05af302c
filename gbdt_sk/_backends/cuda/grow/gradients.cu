// From real gradients to integers, and the sample of rows. Twin of cpu/grow/gradients.py.

// The halves are summed apart, so a negative low one borrows nothing.
__device__ i64 pack(int high, int low) { return (i64)high << 32 | (u32)low; }

__device__ int round_gradient(u64 key, double gradient, double scale) {
  return __double2int_rd(gradient * scale + dither(key, gradient));
}

__device__ int round_hessian(double hessian, double scale) { return greater(__double2int_rd(hessian * scale + 0.5), 1); }

// What sampling hashes: the row's number in the whole table.
__device__ i64 row_number(const Growth &growth, i64 row) { return growth.has_row_numbers ? growth.row_numbers[row] : row; }

// Sums the outputs' gradients into the sketch's, and packs those.
extern "C" __global__ void __launch_bounds__(ROW_THREADS) pack_sketch(Grower grower) {
  const Growth &growth = grower.growth;
  const DeviceData &train = growth.train;
  const Scales &scales = grower.progress->scales;
  u64 key = splitmix(grower.progress->key, DITHER_STREAM);
  for (i64 row = grid_index(); row < train.n_rows; row += grid_threads()) {
    double sums[SKETCH_GRADIENTS] = {}, hessian = 0.0;
    const double *values = train.quantities + train.n_rows + row;
#pragma unroll 4
    for (int output = 0, within = 0; output < growth.n_leaf_values; output++) {
      const SketchTerm &term = growth.sketch[output];
      double added = term.factor * __ldg(values);
      hessian += __ldg(values + train.n_rows);
#pragma unroll
      for (int index = 0; index < SKETCH_GRADIENTS; index++) {  // constant indices keep these in registers
        if (index == term.gradient) sums[index] += added;
      }
      within = within + 1 == train.n_outputs ? 0 : within + 1;
      values += (within ? 2 : 3) * train.n_rows;  // each head starts with its loss
    }
    int repeats = repeats_of(train, row);
    auto rounded = [&](int index) { return repeats * round_gradient(key, sums[index], scales.sketch_gradient); };
    growth.packed[row] = pack(rounded(0), repeats * round_hessian(hessian, scales.sketch_hessian));
#pragma unroll
    for (int plane = 1; plane < SKETCH_PLANES; plane++) {
      growth.packed[plane * train.n_rows + row] = pack(rounded(2 * plane - 1), rounded(2 * plane));
    }
  }
}

__device__ int grade_row(const Grower &grower, i64 row, i64 first_word) {
  double gradients = fabs((double)(int)(first_word >> 32));
  for (int plane = 1; plane < grower.growth.n_planes; plane++) {
    i64 word = plane_of(grower.growth, plane)[row];
    gradients += fabs((double)(int)(word >> 32)) + fabs((double)(int)word);
  }
  return grade_of(gradients, (int)first_word, grower.progress->scales.hessian_importance);
}

// Packs each row's gradient and hessian, unless `pack_sketch` has. Then lists the sampled rows as the
// root's, or counts the rows by grade.
extern "C" __global__ void __launch_bounds__(ROW_THREADS) quantise(Grower grower) {
  static_assert(N_GRADES == ROW_THREADS);
  __shared__ int grade_counts[N_GRADES];
  const Growth &growth = grower.growth;
  const DeviceData &train = growth.train;
  const Progress &progress = *grower.progress;
  const double *gradients = train.quantities + gradient_quantity(train, progress.output) * train.n_rows;
  const double *hessians = gradients + train.n_rows;
  double gradient_scale = progress.scales.gradient, hessian_scale = progress.scales.hessian;
  u64 key = splitmix(progress.key, DITHER_STREAM), row_key = splitmix(progress.key, ROW_STREAM);
  bool samples = sums_only_sampled(growth), grades = growth.rules.samples_by_gradient;
  clear_histograms(grower);
  grade_counts[threadIdx.x] = 0;
  __syncthreads();
  for (i64 start = blockIdx.x * (i64)TILE_ROWS; start < train.n_rows; start += gridDim.x * TILE_ROWS) {
    u32 rows[TILE_ITEMS];
    int sides[TILE_ITEMS];
    i64 packed[TILE_ITEMS];
#pragma unroll
    for (int item = 0; item < TILE_ITEMS; item++) rows[item] = lesser(start + place_in_tile(item), train.n_rows - 1);
    if (growth.rules.has_vector_leaves) {
#pragma unroll
      for (int item = 0; item < TILE_ITEMS; item++) {
        packed[item] = start + place_in_tile(item) < train.n_rows ? growth.packed[rows[item]] : 0;
      }
    } else {
#pragma unroll
      for (int item = 0; item < TILE_ITEMS; item++) {
        int repeats = repeats_of(train, rows[item]), gradient = round_gradient(key, gradients[rows[item]], gradient_scale);
        packed[item] = pack(repeats * gradient, repeats * round_hessian(hessians[rows[item]], hessian_scale));
      }
    }
#pragma unroll
    for (int item = 0; item < TILE_ITEMS; item++) {
      bool is_sampled = !samples || unit_interval(splitmix(row_key, row_number(growth, rows[item]))) < growth.rules.subsample;
      bool exists = start + place_in_tile(item) < train.n_rows;
      sides[item] = exists && is_sampled ? 0 : NO_SIDE;
      if (!exists) continue;
      growth.packed[rows[item]] = is_sampled ? packed[item] : 0;
      if (grades) atomicAdd(grade_counts + grade_row(grower, rows[item], packed[item]), 1);
      else if (!samples) growth.row_lists[rows[item]] = rows[item];
    }
    if (samples) place_rows(growth.row_lists, grower.expansions[0], rows, sides);
  }
  __syncthreads();
  if (grade_counts[threadIdx.x]) atomic_add(growth.grade_counts + threadIdx.x, grade_counts[threadIdx.x]);
}

// On one block.
extern "C" __global__ void __launch_bounds__(N_GRADES) set_probabilities(Grower grower) {
  __shared__ i64 counts[N_GRADES];
  Growth growth = grower.growth;
  counts[threadIdx.x] = growth.grade_counts[threadIdx.x];
  growth.grade_counts = counts;
  __syncthreads();
  if (threadIdx.x > 0) return;
  Scales &scales = grower.progress->scales;
  plan_sample(scales, growth);
  growth.nodes[0].lower = -scales.max_step;
  growth.nodes[0].upper = scales.max_step;
}

// Lists the sampled rows and weights them.
extern "C" __global__ void __launch_bounds__(ROW_THREADS) draw_by_grades(Grower grower) {
  const Growth &growth = grower.growth;
  const Scales &scales = grower.progress->scales;
  i64 n_rows = growth.train.n_rows;
  u64 key = splitmix(grower.progress->key, ROW_STREAM), offset_key = splitmix(key, 0);
  for (i64 start = blockIdx.x * (i64)TILE_ROWS; start < n_rows; start += gridDim.x * TILE_ROWS) {
    u32 rows[TILE_ITEMS];
    int sides[TILE_ITEMS];
#pragma unroll
    for (int item = 0; item < TILE_ITEMS; item++) {
      i64 row = rows[item] = start + place_in_tile(item);
      sides[item] = NO_SIDE;
      if (row >= n_rows) continue;
      double importance = importance_of(grade_row(grower, row, growth.packed[row]));
      i64 number = row_number(growth, row);
      if (quick_draw(key, number) * scales.least_certain >= importance) continue;
      sides[item] = 0;
      double weight = greater(scales.least_certain / importance, 1.0), offset = quick_draw(offset_key, number);
      double factor = weight * scales.sampled_gradient;
      for (int plane = 0; plane < growth.n_planes; plane++) {
        i64 &word = growth.packed[plane * n_rows + row];
        int low = reweighted(word, plane ? factor : weight * scales.sampled_hessian, offset);
        word = pack(reweighted(word >> 32, factor, offset), plane ? low : greater(low, 1));
      }
    }
    place_rows(growth.row_lists, grower.expansions[0], rows, sides);
  }
}
