// Scoring the prefixes of one feature's cumulative sums. Twin of cpu/grow/scan.py.

struct Sums {
  i64 gradient, hessian, count;

  __device__ Sums operator+(Sums other) const {
    return {gradient + other.gradient, hessian + other.hessian, count + other.count};
  }
  __device__ Sums operator-(Sums other) const {
    return {gradient - other.gradient, hessian - other.hessian, count - other.count};
  }
};

__device__ Sums read_cell(const Grower &grower, int slot, i64 cell) {
  longlong2 sums = histogram_in(grower, slot, 0)[cell], halves = {0, 0};
  if (grower.growth.rules.min_count) halves = histogram_in(grower, slot + grower.growth.n_slots, 0)[cell];
  return {sums.x, sums.y, (halves.x << LOW_COUNT_BITS) + halves.y};
}

// Turns one cell of the parent's histogram into the larger child's.
__device__ void subtract_cell(const Grower &grower, const Expansion &expansion, i64 cell) {
  for (int kind = 0; expansion.subtracts && kind < count_kinds(grower.growth); kind++) {
    int first_slot = kind * grower.growth.n_slots;
    longlong2 smaller = histogram_in(grower, first_slot + expansion.smaller_slot, 0)[cell];
    longlong2 &larger = histogram_in(grower, first_slot + expansion.larger_slot, 0)[cell];
    if (smaller.x || smaller.y) larger = {larger.x - smaller.x, larger.y - smaller.y};
  }
}

__device__ Sums prefix_sums(const Growth &growth, Sums sums, Sums &total) {
  __shared__ i64 scratch[32];
  Sums prefix = total = {};
  prefix.gradient = block_prefix(sums.gradient, total.gradient, scratch);
  prefix.hessian = block_prefix(sums.hessian, total.hessian, scratch);
  if (growth.rules.min_count) prefix.count = block_prefix(sums.count, total.count, scratch);
  return prefix;
}

// The root's sums are first known from its histogram.
__device__ void set_root_sums(const Grower &grower, Sums total) {
  Node &root = grower.growth.nodes[0];
  root.sum_gradients = total.gradient;
  root.sum_hessians = total.hessian;
  root.cover = total.hessian / grower.progress->scales.hessian;
}

// Returns the best step for these sums, within the node's bounds.
__device__ double step_within(const Node &node, const Scales &scales, double gradient, double hessian) {
  return leaf_step(gradient, hessian, scales.reg_lambda, scales.reg_alpha, node.lower, node.upper);
}

__device__ double unsplit_score(const Node &node, const Scales &scales, double gradient, double hessian) {
  double step = step_within(node, scales, gradient, hessian);
  return leaf_score(gradient, hessian, scales.reg_lambda, scales.reg_alpha, step);
}

// Returns the score's bits, or zero if the split is not allowed.
__device__ i64 score_split(const Grower &grower, const Node &node, int feature, Sums left_sums, Sums total) {
  const Scales &scales = grower.progress->scales;
  Sums right_sums = total - left_sums;
  double left_gradient = left_sums.gradient, left_hessian = left_sums.hessian;
  double right_gradient = right_sums.gradient, right_hessian = right_sums.hessian;
  if (!(lesser(left_hessian, right_hessian) >= scales.min_hessian)) return 0;
  if (lesser(left_sums.count, right_sums.count) < grower.growth.rules.min_count) return 0;
  if (scales.is_plain_newton) {
    return bits_of(newton_split_score(left_gradient, left_hessian, right_gradient, right_hessian, scales.reg_lambda));
  }
  double unsplit = unsplit_score(node, scales, total.gradient, total.hessian);
  return bits_of(bounded_split_gain(left_gradient, left_hessian, right_gradient, right_hessian, scales.reg_lambda,
                                    scales.reg_alpha, node.lower, node.upper, unsplit,
                                    grower.growth.directions[feature]));
}

// Returns zero if the score does not gain enough.
__device__ double gain_of(i64 score, const Node &node, const Scales &scales) {
  double unsplit = unsplit_score(node, scales, node.sum_gradients, node.sum_hessians);
  double gain = float_from_bits(score) - (scales.is_plain_newton ? unsplit : 0.0);
  return score > 0 && gain > least_gain(scales.min_gain, unsplit) ? gain : 0.0;
}

// Numbers are scanned with the missing bin, which comes first, taken off, then left in. Missing
// values alone on the left would be no cut. The second scan's positions start at SECOND_SCAN.
constexpr int SECOND_SCAN = 1 << 20;

__device__ Ranked score_position(const Grower &grower, const Node &node, int feature, int position,
                                 Sums prefix, Sums missing, Sums total) {
  Ranked best = {score_split(grower, node, feature, prefix - missing, total), position};
  if (missing.hessian && prefix.hessian > missing.hessian) {
    best.challenge({score_split(grower, node, feature, prefix, total), SECOND_SCAN + position});
  }
  return best;
}

__device__ void take_prefix(Split &split, int feature, i64 score, int last, Sums left) {
  split.score = float_from_bits(score);
  split.left_gradient = left.gradient;
  split.left_hessian = left.hessian;
  split.feature = feature;
  split.last_left_bin = last;
}

__device__ double category_key(Sums sums, double reg_lambda) {
  return category_key(sums.gradient, sums.hessian, reg_lambda);
}

__device__ bool is_sampled(const Grower &grower, const Node &node, i64 feature) {
  const TreeRules &rules = grower.growth.rules;
  i64 n_features = grower.growth.n_features;
  if (rules.n_tree_features < n_features) {
    feature = shuffled_position(splitmix(grower.progress->key, COLUMN_STREAM), feature, n_features);
    if (feature >= rules.n_tree_features) return false;
  }
  if (rules.n_node_features == rules.n_tree_features) return true;
  return shuffled_position(node.key, feature, rules.n_tree_features) < rules.n_node_features;
}

// Whether the feature and those split on above the node are few enough, and share a group.
__device__ bool may_interact(const Growth &growth, const Node &node, int feature) {
  const Node *above = &node;
  for (int second = feature; growth.max_path_features && above->depth; above = growth.nodes + above->parent) {
    int other = growth.packed_nodes[above->parent].feature;
    if (other == feature || other == second) continue;
    if (second != feature || growth.max_path_features == 1) return false;
    second = other;
  }
  i64 n_words = growth.n_group_words;
  for (i64 word = 0; word < n_words; word++) {
    i64 shared = growth.groups[feature * n_words + word];
    for (above = &node; above->depth; above = growth.nodes + above->parent) {
      shared &= growth.groups[growth.packed_nodes[above->parent].feature * n_words + word];
    }
    if (shared) return true;
  }
  return n_words == 0;
}

__device__ bool may_use(const Grower &grower, const Node &node, int feature) {
  return is_sampled(grower, node, feature) && may_interact(grower.growth, node, feature);
}

// Under a monotonic split, nothing below one child may pass anything below the other.
__device__ void bound_children(const Growth &growth, const Node &node, double middle) {
  Node *children = growth.nodes + node.left;
  children[0].lower = children[1].lower = node.lower;
  children[0].upper = children[1].upper = node.upper;
  int direction = children[1].sum_hessians ? growth.directions[node.split.feature] : 0;
  if (direction) children[direction < 0].upper = children[direction > 0].lower = middle;
}
