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
  for (int which = 0; expansion.subtracts && which < histograms_per_slot(grower.growth); which++) {
    int first_slot = which * grower.growth.n_slots;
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
  auto [unsplit, threshold] = gain_terms(node, scales);
  double gain = float_from_bits(score) - unsplit;
  return score > 0 && gain > threshold ? gain : 0.0;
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

// The cuts that a node tries: see `random_cuts` in maths/growth.py.
struct DrawnCuts {
  int first, last, stride;

  __device__ DrawnCuts(const Growth &growth, const Node &node, int feature) {
    auto drawn = random_cuts(growth, node, feature);
    first = drawn.first;
    stride = drawn.second;
    last = growth.n_bins[feature] - 1;
  }

  __device__ bool allows(int bin) const {
    return stride == 0 || bin == last || (bin >= first && bin < last && (bin - first) % stride == 0);
  }
};
