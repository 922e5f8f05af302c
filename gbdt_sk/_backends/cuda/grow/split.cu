// The best split of each feature, from byte-wide histograms: a block for each node and feature,
// a thread for each bin. Twin of cpu/grow/split.py.

__device__ i64 cell_of(int feature, int bin) {
  return feature / BLOCK_FEATURES * BLOCK_CELLS + bin * BLOCK_FEATURES + feature % BLOCK_FEATURES;
}

// Returns where this thread's bin comes in a scan. Categories go by their keys.
__device__ int rank_bin(const Grower &grower, const Node &node, int feature, Sums sums) {
  __shared__ double keys[N_BINS];
  int bin = threadIdx.x, n_bins = grower.growth.n_bins[feature], rank = greater(bin - n_bins, 0);
  if (!grower.growth.is_categorical[feature]) return bin;
  Sums total = {};  // which only these keys read
  if (!splits_subsets(grower.growth, feature) || grower.growth.rules.cat_smooth) prefix_sums(grower.growth, sums, total);
  double key = keys[bin] = category_key(grower, node, feature, sums, total);
  __syncthreads();
  for (int other = 0; other < n_bins; other++) {
    rank += keys[other] < key || (keys[other] == key && other < bin);
  }
  __syncthreads();
  return rank;
}

// Each thread brings its bin, and gets the prefix up to its position.
struct Scan {
  Sums prefix, total;
  Sums missing;  // what the first scan takes off: nothing, among categories
  int feature, rank, missing_rank, n_filled;
  bool is_empty, has_missing;

  __device__ Scan(const Growth &growth, int feature, Sums sums, int rank) : feature(feature), rank(rank) {
    __shared__ Sums ordered[N_BINS];
    __shared__ int shared_rank;
    bool is_categorical = growth.is_categorical[feature];
    is_empty = sums.hessian == 0;
    if (threadIdx.x == MISSING_BIN) shared_rank = rank;
    if (is_categorical || threadIdx.x == MISSING_BIN) ordered[rank] = sums;
    n_filled = __syncthreads_count(!is_empty);
    missing_rank = shared_rank;
    has_missing = ordered[missing_rank].hessian;
    missing = is_categorical ? Sums{} : ordered[MISSING_BIN];
    prefix = prefix_sums(growth, is_categorical ? ordered[threadIdx.x] : sums, total);
  }

  // Missing values that the node has not seen take the heavier child, and unseen categories with them.
  __device__ void write_best(const Growth &growth, Ranked best, Split &split) const {
    __shared__ bool right_is_heavier;
    best = block_best(best);
    int bin = threadIdx.x, last = best.index % SECOND_SCAN;
    bool is_first_scan = best.index < SECOND_SCAN, is_categorical = growth.is_categorical[feature];
    if (bin == last) {
      Sums left = is_first_scan ? prefix - missing : prefix;
      take_prefix(split, feature, best.score, last, left);
      right_is_heavier = 2 * left.hessian < total.hessian;
    }
    __syncthreads();
    bool missing_right = right_is_heavier;
    if (has_missing) missing_right = is_categorical ? missing_rank > last : is_first_scan;
    bool follows_missing = is_categorical ? is_empty : bin == MISSING_BIN;
    bool goes_right = follows_missing ? missing_right && bin < growth.n_bins[feature] : rank > last;
    u32 word = __ballot_sync(FULL_WARP, goes_right);
    if (lane_index() == 0) split.right_bins[warp_index()] = word;
  }
};

// Symmetric trees get only their subtractions here.
extern "C" __global__ void __launch_bounds__(N_BINS, 4) search_splits(Grower grower) {
  const Growth &growth = grower.growth;
  int n_features = growth.n_features, n_tasks = 2 * grower.progress->n_expansions * n_features;
  for (int task = blockIdx.x; task < n_tasks; task += gridDim.x) {
    int child = task / n_features, feature = task % n_features, side = child % 2;
    const Expansion &expansion = grower.expansions[child / 2];
    i64 cell = cell_of(feature, threadIdx.x);
    bool is_root = expansion.node < 0;
    if (is_root && side && feature == 0) {
      Sums total;
      prefix_sums(growth, read_cell(grower, expansion.smaller_slot, cell), total);
      if (threadIdx.x == 0) set_root_sums(grower, total);
    }
    if (is_root && side) continue;
    if (side != smaller_side(expansion)) subtract_cell(grower, expansion, cell);
    if (growth.rules.is_symmetric) continue;
    const Node &node = growth.nodes[expansion.left + side];
    Split &split = growth.candidates[(i64)child * n_features + feature];
    Sums sums = read_cell(grower, slot_of(expansion, side), cell);
    if (may_use(growth, grower.progress->key, node, feature)) {
      Scan scan(growth, feature, sums, rank_bin(grower, node, feature, sums));
      Ranked best = score_position(grower, node, feature, threadIdx.x, scan.prefix, scan.missing, scan.total);
      if (!TriedCuts(growth, node, feature, scan.n_filled).allows(threadIdx.x)) best.score = 0;
      scan.write_best(growth, best, split);
    } else if (threadIdx.x == 0) {
      split.score = 0.0;
    }
  }
}
