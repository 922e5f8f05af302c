// Histograms and splits over `SparseBins`. Twin of cpu/grow/sparse_search.py.
// Rows that do not list a feature add nothing to its cells. Its bin of zero gets them by subtraction.

constexpr int LANES_PER_ROW = 8;
constexpr int FEW_BINS = 16;

extern "C" __global__ void __launch_bounds__(ROW_THREADS) partition_sparse(Grower grower) {
  partition_tiles<true>(grower);
}

__device__ void add_to_cell(longlong2 *cell, i64 gradient, i64 hessian) {
  atomic_add(&cell->x, gradient);
  atomic_add(&cell->y, hessian);
}

__device__ i64 totals_cell(const Growth &growth) {
  return growth.train.sparse.first_cells[growth.n_features];
}

// A block's own sums of the cells that it meets first, which are mostly the common ones. Every block
// adding into those directly would queue up.
struct CellCache {
  static constexpr int SIZE = 1024;
  static constexpr u32 FREE = ~0u;
  u32 cells[SIZE], low[2 * SIZE], high[2 * SIZE];

  __device__ void clear(int place) {
    cells[place] = FREE;
    low[place] = low[SIZE + place] = high[place] = high[SIZE + place] = 0;
  }

  __device__ void add(longlong2 *histogram, u32 cell, i64 gradient, i64 hessian) {
    int place = cell * 0x9E3779B1u >> 22;
    u32 owner = atomicCAS(cells + place, FREE, cell);
    if (owner != FREE && owner != cell) return add_to_cell(histogram + cell, gradient, hessian);
    add_in_halves(low + place, high + place, gradient);
    add_in_halves(low + SIZE + place, high + SIZE + place, hessian);
  }

  __device__ void flush(longlong2 *histogram) {
    __syncthreads();
    for (int place = threadIdx.x; place < SIZE; place += ROW_THREADS) {
      if (cells[place] == FREE) continue;
      auto sum_at = [&](int index) { return (i64)((u64)high[index] << 32 | low[index]); };
      add_to_cell(histogram + cells[place], sum_at(place), sum_at(SIZE + place));
      clear(place);
    }
    __syncthreads();
  }
};

extern "C" __global__ void __launch_bounds__(ROW_THREADS) build_sparse_histograms(Grower grower, int plane) {
  constexpr int BLOCK_ROWS = ROW_THREADS / LANES_PER_ROW;
  __shared__ CellCache cache;
  const Growth &growth = grower.growth;
  const SparseBins &sparse = growth.train.sparse;
  count_rows(grower);
  for (int place = threadIdx.x; place < CellCache::SIZE; place += ROW_THREADS) cache.clear(place);
  __syncthreads();
  // Each build starts at the block where the last one ended, so that small ones spread out.
  i64 first_turn = blockIdx.x;
  for (int index = 0; index < 2 * grower.progress->n_expansions; index++) {
    Build build(grower, index);
    i64 n_rows = (i64)build.stop - build.start, n_turns = (n_rows + BLOCK_ROWS - 1) / BLOCK_ROWS, turn = first_turn;
    const u32 *rows = row_list(growth, build.depth) + build.start;
    longlong2 *histogram = histogram_in(grower, plane * growth.n_slots + build.slot, 0);
    Sums total = {};
    for (; turn < n_turns; turn += gridDim.x) {
      i64 position = turn * BLOCK_ROWS + threadIdx.x / LANES_PER_ROW, lane = threadIdx.x % LANES_PER_ROW;
      if (position >= n_rows) continue;
      i64 row = rows[position], word = plane_of(growth, plane)[row], gradient = word >> 32, hessian = (int)word;
      if (lane == 0) total = total + Sums{gradient, hessian, 0};
      for (i64 entry = sparse.row_starts[row] + lane; entry < sparse.row_starts[row + 1]; entry += LANES_PER_ROW) {
        cache.add(histogram, sparse.cells[entry], gradient, hessian);
      }
    }
    bool has_rows = first_turn < n_turns;
    first_turn = turn - n_turns;
    if (!has_rows) continue;
    cache.flush(histogram);
    prefix_sums(growth, total, total);
    if (threadIdx.x > 0) continue;
    add_to_cell(histogram + totals_cell(growth), total.gradient, total.hessian);
    // Every block of the search reads the larger child's totals, so none can subtract them.
    const Expansion &expansion = grower.expansions[index / 2];
    longlong2 *larger = histogram_in(grower, plane * growth.n_slots + expansion.larger_slot, 0);
    if (expansion.subtracts) add_to_cell(larger + totals_cell(growth), -total.gradient, -total.hessian);
  }
}

// A bitonic sort of the bins by key, then by bin, in this block's scratch.
__device__ const int *sort_categories(const Grower &grower, const Node &node, int slot, int feature, Sums total,
                                      int &n_filled) {
  i64 first_cell = grower.growth.train.sparse.first_cells[feature];
  int n_bins = grower.growth.n_bins[feature];
  double *keys = grower.category_keys + blockIdx.x * grower.sort_size;
  int *order = grower.category_order + blockIdx.x * grower.sort_size, size = 1;
  while (size < n_bins) size *= 2;
  for (int bin = threadIdx.x; bin - threadIdx.x < size; bin += blockDim.x) {
    Sums sums = bin < n_bins ? read_cell(grower, slot, first_cell + bin) : Sums{};
    if (bin < size) keys[bin] = category_key(grower, node, feature, sums, total), order[bin] = bin;
    n_filled += __syncthreads_count(sums.hessian != 0);
  }
  for (int width = 2; width <= size; width *= 2) {
    for (int gap = width / 2; gap; gap /= 2) {
      for (int pair = threadIdx.x; pair < size / 2; pair += blockDim.x) {
        int low = 2 * pair - (pair & (gap - 1)), high = low + gap;
        double low_key = keys[low], high_key = keys[high];
        int low_bin = order[low], high_bin = order[high];
        bool descends = low_key > high_key || (low_key == high_key && low_bin > high_bin);
        if (descends != ((low & width) == 0)) continue;
        keys[low] = high_key, keys[high] = low_key;
        order[low] = high_bin, order[high] = low_bin;
      }
      __syncthreads();
    }
  }
  return order;
}

// Replaces `split` if this feature beats the score `to_beat`. Returns the better score.
__device__ i64 search_sparse_feature(const Grower &grower, const Node &node, int slot, int feature, i64 to_beat,
                              Split &split) {
  const Growth &growth = grower.growth;
  i64 first_cell = growth.train.sparse.first_cells[feature];
  int n_bins = growth.n_bins[feature], zero_bin = growth.train.sparse.zero_bins[feature];
  Sums total = read_cell(grower, slot, totals_cell(growth)), mine = {}, listed;
  for (int bin = threadIdx.x; bin < n_bins; bin += blockDim.x) {
    mine = mine + read_cell(grower, slot, first_cell + bin);
  }
  prefix_sums(growth, mine, listed);
  if (listed.hessian == 0 || !may_use(growth, grower.progress->key, node, feature)) return to_beat;

  int n_filled = 0;
  const int *order = growth.is_categorical[feature] ? sort_categories(grower, node, slot, feature, total, n_filled) : nullptr;
  Sums missing = read_cell(grower, slot, first_cell + MISSING_BIN), skipped = order ? Sums{} : missing;
  Sums before = {}, left = {};
  TriedCuts tried(growth, node, feature, n_filled);
  Ranked best = {0, 0};
  int last = 0;
  for (int position = threadIdx.x; position - threadIdx.x < n_bins; position += blockDim.x) {
    int bin = order && position < n_bins ? order[position] : position;
    Sums sums = position < n_bins ? read_cell(grower, slot, first_cell + bin) : Sums{}, chunk;
    if (bin == zero_bin) sums = sums + (total - listed);
    Sums prefix = before + prefix_sums(growth, sums, chunk);
    before = before + chunk;
    if (!tried.allows(position) || (!tried.stride && sums.hessian == 0)) continue;
    best.challenge(score_position(grower, node, feature, position, prefix, skipped, total));
    if (best.score == 0 || best.index % SECOND_SCAN != position) continue;
    left = best.index < SECOND_SCAN ? prefix - skipped : prefix;
    last = bin;
  }
  Ranked winner = block_best(best);
  if (winner.score <= to_beat) return to_beat;
  if (best.score == winner.score && best.index == winner.index) {
    bool missing_right = 2 * left.hessian < total.hessian;
    if (missing.hessian && order) {
      Sums of_last = read_cell(grower, slot, first_cell + last);
      missing_right = category_key(grower, node, feature, missing, total) > category_key(grower, node, feature, of_last, total);
    } else if (missing.hessian) {
      missing_right = best.index < SECOND_SCAN;
    }
    take_prefix(split, feature, best.score, last, left);
    split.right_bins[0] = missing_right;
    split.right_bins[LAST_LEFT_WORD] = last;
    split.right_bins[CATEGORY_SET_WORD] = 0;
  }
  return winner.score;
}

// On one thread: returns the score that `search_sparse_feature` would find for a feature of numbers.
__device__ i64 score_few_bins(const Grower &grower, const Node &node, int slot, int feature) {
  const Growth &growth = grower.growth;
  i64 first_cell = growth.train.sparse.first_cells[feature];
  int n_bins = growth.n_bins[feature], zero_bin = growth.train.sparse.zero_bins[feature];
  Sums total = read_cell(grower, slot, totals_cell(growth)), listed = {}, prefix = {};
  for (int bin = 0; bin < n_bins; bin++) listed = listed + read_cell(grower, slot, first_cell + bin);
  if (listed.hessian == 0 || listed.count < growth.rules.min_count) return 0;
  if (!may_use(growth, grower.progress->key, node, feature)) return 0;
  Sums missing = read_cell(grower, slot, first_cell + MISSING_BIN);
  TriedCuts tried(growth, node, feature, 0);
  i64 best = 0;
  for (int bin = 0; bin < n_bins; bin++) {
    Sums sums = read_cell(grower, slot, first_cell + bin);
    if (bin == zero_bin) sums = sums + (total - listed);
    prefix = prefix + sums;
    if (tried.stride ? !tried.allows(bin) : sums.hessian == 0) continue;
    best = greater(best, score_position(grower, node, feature, bin, prefix, missing, total).score);
  }
  return best;
}

// Searches some features, one for each thread at most. Of those with few bins, only the best needs the block.
__device__ i64 search_sparse_features(const Grower &grower, const Node &node, int slot, int first, int count, i64 score,
                                      Split &split) {
  const Growth &growth = grower.growth;
  auto has_few_bins = [&](int feature) { return growth.n_bins[feature] <= FEW_BINS && !growth.is_categorical[feature]; };
  int own = first + threadIdx.x;
  bool has_many = threadIdx.x < count && !has_few_bins(own), is_scored = threadIdx.x < count && !has_many;
  Ranked best = block_best({is_scored ? score_few_bins(grower, node, slot, own) : 0, own});
  bool any_has_many = __syncthreads_or(has_many);
  for (int feature = any_has_many ? first : best.index; feature < (any_has_many ? first + count : best.index + 1); feature++) {
    if (has_few_bins(feature) && (feature != best.index || best.score <= score)) continue;
    score = search_sparse_feature(grower, node, slot, feature, score, split);
  }
  return score;
}

// A block, of any size, searches one group of features for both children of a node.
extern "C" __global__ void __launch_bounds__(ROW_THREADS, 3) search_sparse_splits(Grower grower) {
  const Growth &growth = grower.growth;
  const i64 *first_cells = growth.train.sparse.first_cells;
  i64 n_groups = growth.n_groups, n_tasks = grower.progress->n_expansions * n_groups;
  for (i64 task = blockIdx.x; task < n_tasks; task += gridDim.x) {
    i64 index = task / n_groups, group = task % n_groups;
    const Expansion &expansion = grower.expansions[index];
    int first = growth.n_features * group / n_groups, stop = growth.n_features * (group + 1) / n_groups;
    bool is_root = expansion.node < 0;
    if (is_root && group == 0 && threadIdx.x == 0) {
      set_root_sums(grower, read_cell(grower, expansion.smaller_slot, totals_cell(growth)));
    }
    for (i64 cell = first_cells[first] + threadIdx.x; cell < first_cells[stop]; cell += blockDim.x) {
      subtract_cell(grower, expansion, cell);
    }
    __syncthreads();
    for (int side = 0; side < (is_root ? 1 : 2); side++) {
      const Node &node = growth.nodes[expansion.left + side];
      Split &split = growth.candidates[(2 * index + side) * n_groups + group];
      i64 score = 0;
      for (int feature = first; feature < stop; feature += blockDim.x) {
        int count = lesser<int>(stop - feature, blockDim.x);
        score = search_sparse_features(grower, node, slot_of(expansion, side), feature, count, score, split);
      }
      if (score == 0 && threadIdx.x == 0) split.score = 0.0;
    }
  }
}

// On one warp: marks the categories of a node's split that go the other way from missing values.
// Returns the node's CATEGORY_SET_WORD.
__device__ u32 write_category_set(const Grower &grower, i64 index, int slot, const Split &split) {
  const Growth &growth = grower.growth;
  Sums total = read_cell(grower, slot, totals_cell(growth));
  auto key_of = [&](int bin) {
    Sums sums = read_cell(grower, slot, growth.train.sparse.first_cells[split.feature] + bin);
    return category_key(grower, growth.nodes[index], split.feature, sums, total);
  };
  double last_key = key_of(split.last_left_bin);
  for (int word = 0; word < growth.n_category_words; word++) {
    int bin = 32 * word + lane_index();
    double key = bin < growth.n_bins[split.feature] ? key_of(bin) : infinity();
    bool goes_right = key > last_key || (key == last_key && bin > split.last_left_bin);
    u32 bits = __ballot_sync(FULL_WARP, key != infinity() && goes_right != (split.right_bins[0] != 0));
    if (lane_index() == 0) growth.category_sets[index * growth.n_category_words + word] = bits;
  }
  return 1 + index * growth.n_category_words;
}
