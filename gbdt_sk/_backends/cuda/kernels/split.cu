// The best split of each feature: a block for each feature, a thread for each bin.
// Twin of cpu/split.py. Ties go to missing values on the right, then to the lowest bin.

struct Step {
  double value, score;
};

__device__ Step best_step(double gradient, double hessian, const Node &node, const Scales &scales) {
  double curvature = hessian + scales.reg_lambda;
  double size = greater(fabs(gradient) - scales.reg_alpha, 0.0) / curvature;
  double step = lesser(greater(gradient < 0.0 ? size : -size, node.lower), node.upper);
  return {step, -step * (2.0 * gradient + curvature * step) - 2.0 * scales.reg_alpha * fabs(step)};
}

// Sums are (x: gradient, y: hessian). Returns the score's bits, or zero if it is not allowed.
__device__ i64 score_split(longlong2 left_sums, longlong2 total, const Node &node,
                           const Scales &scales, double direction) {
  double left_gradient = left_sums.x, left_hessian = left_sums.y;
  double right_gradient = total.x - left_sums.x, right_hessian = total.y - left_sums.y;
  if (!(lesser(left_hessian, right_hessian) >= scales.min_hessian)) return 0;
  if (!scales.is_plain_newton) {
    Step left = best_step(left_gradient, left_hessian, node, scales);
    Step right = best_step(right_gradient, right_hessian, node, scales);
    double gain = left.score + right.score - best_step(total.x, total.y, node, scales).score;
    return direction * (right.value - left.value) >= 0.0 ? bits_of(greater(gain, 0.0)) : 0;
  }
  double left = left_hessian + scales.reg_lambda, right = right_hessian + scales.reg_lambda;
  double score = left_gradient * left_gradient * right + right_gradient * right_gradient * left;
  return bits_of(score / (left * right));
}

__device__ bool is_sampled(const Grower &grower, const Node &node, i64 feature) {
  const TreeRules &rules = grower.growth.rules;
  i64 n_features = grower.growth.n_features;
  if (rules.n_tree_features < n_features) {
    feature = shuffled_position(mix(grower.progress->key, COLUMN_STREAM), feature, n_features);
    if (feature >= rules.n_tree_features) return false;
  }
  if (rules.n_node_features == rules.n_tree_features) return true;
  return shuffled_position(node.key, feature, rules.n_tree_features) < rules.n_node_features;
}

// Whether the feature and those split on above the node are few enough, and share a group.
__device__ bool may_interact(const Growth &growth, const Node &node, int feature) {
  const Node *above = &node;
  for (int second = feature; growth.max_path_features && above->depth; above = growth.nodes + above->parent) {
    int other = growth.routes[above->parent].feature;
    if (other == feature || other == second) continue;
    if (second != feature || growth.max_path_features == 1) return false;
    second = other;
  }
  i64 n_words = growth.n_group_words;
  for (i64 word = 0; word < n_words; word++) {
    i64 shared = growth.groups[feature * n_words + word];
    for (above = &node; above->depth; above = growth.nodes + above->parent) {
      shared &= growth.groups[growth.routes[above->parent].feature * n_words + word];
    }
    if (shared) return true;
  }
  return n_words == 0;
}

// Moves each bin's sums to the thread of its rank by gradient over hessian, empty bins last.
// Returns the rank of this thread's bin.
__device__ int sort_levels(longlong2 &sums, int n_bins, double reg_lambda) {
  __shared__ double keys[N_BINS];
  __shared__ longlong2 ordered[N_BINS];
  int bin = threadIdx.x, rank = greater(bin - n_bins, 0);
  double key = keys[bin] = sums.y ? sums.x / (sums.y + reg_lambda) : infinity();
  __syncthreads();
  for (int other = 0; other < n_bins; other++) {
    rank += keys[other] < key || (keys[other] == key && other < bin);
  }
  ordered[rank] = sums;
  __syncthreads();
  sums = ordered[bin];
  return rank;
}

// Missing values that the node has not seen take the heavier child, and unseen levels with them.
__device__ void search_feature(const Grower &grower, const Node &node, int feature, longlong2 sums,
                               Split &split) {
  __shared__ i64 scratch[32];
  __shared__ longlong2 missing;
  __shared__ int missing_rank;
  __shared__ bool right_is_heavier;
  const Scales &scales = grower.progress->scales;
  int bin = threadIdx.x, rank = bin, n_bins = grower.growth.n_bins[feature];
  bool is_categorical = grower.growth.is_categorical[feature], is_empty = sums.y == 0;
  __syncthreads();  // the last search may still be reading
  if (bin == MISSING_BIN) missing = sums;
  if (is_categorical) rank = sort_levels(sums, n_bins, scales.reg_lambda);
  if (bin == MISSING_BIN) missing_rank = rank;
  longlong2 prefix, total;
  prefix.x = block_prefix(sums.x, total.x, scratch);
  prefix.y = block_prefix(sums.y, total.y, scratch);

  // Numbers are scanned with the missing bin, which comes first, taken off, then left in.
  longlong2 first_scan = prefix;
  if (!is_categorical) first_scan = {prefix.x - missing.x, prefix.y - missing.y};
  double direction = grower.growth.directions[feature];
  Ranked best = {score_split(first_scan, total, node, scales, direction), bin};
  if (missing.y && !is_categorical) {
    best.challenge({score_split(prefix, total, node, scales, direction), N_BINS + bin});
  }
  best = block_best(best);
  int last = best.index % N_BINS;
  bool is_first_scan = best.index < N_BINS;
  if (bin == last) {
    longlong2 left = is_first_scan ? first_scan : prefix;
    split.score = float_from_bits(best.score);
    split.left_gradient = left.x;
    split.left_hessian = left.y;
    split.feature = feature;
    split.last_left_bin = last;
    right_is_heavier = 2 * left.y < total.y;
  }
  __syncthreads();

  bool missing_right = right_is_heavier;
  if (missing.y) missing_right = is_categorical ? missing_rank > last : is_first_scan;
  bool follows_missing = is_categorical ? is_empty : bin == MISSING_BIN;
  bool goes_right = follows_missing ? missing_right && bin < n_bins : rank > last;
  u32 word = __ballot_sync(FULL_WARP, goes_right);
  if (lane_index() == 0) split.right_bins[warp_index()] = word;
}

extern "C" __global__ void __launch_bounds__(N_BINS) search_splits(Grower grower) {
  __shared__ i64 scratch[32];
  const Growth &growth = grower.growth;
  int n_features = growth.n_features, n_tasks = grower.progress->n_expansions * n_features;
  for (int task = blockIdx.x; task < n_tasks; task += gridDim.x) {
    int index = task / n_features, feature = task % n_features;
    const Expansion &expansion = grower.expansions[index];
    int block = feature / BLOCK_FEATURES, cell = threadIdx.x * BLOCK_FEATURES + feature % BLOCK_FEATURES;
    longlong2 smaller = histogram_in(grower, expansion.smaller_slot, block)[cell], larger = {0, 0};
    bool is_root = expansion.node < 0;
    if (is_root && feature == 0) {
      longlong2 total;
      block_prefix(smaller.x, total.x, scratch);
      block_prefix(smaller.y, total.y, scratch);
      if (threadIdx.x == 0) {
        growth.nodes[0].sum_gradients = total.x;
        growth.nodes[0].sum_hessians = total.y;
        growth.nodes[0].cover = total.y / grower.progress->scales.hessian;
      }
    }
    if (!is_root) {
      longlong2 &stored = histogram_in(grower, expansion.larger_slot, block)[cell];
      larger = stored;
      if (expansion.subtracts) stored = larger = {larger.x - smaller.x, larger.y - smaller.y};
    }
    for (int side = 0; side < (is_root ? 1 : 2); side++) {
      const Node &node = growth.nodes[expansion.left + side];
      Split &split = growth.candidates[(2LL * index + side) * n_features + feature];
      if (is_sampled(grower, node, feature) && may_interact(growth, node, feature)) {
        search_feature(grower, node, feature, side == smaller_side(expansion) ? smaller : larger, split);
      } else if (threadIdx.x == 0) {
        split.score = 0.0;
      }
    }
  }
}
