// Scoring the prefixes of one feature's cumulative sums. Twin of cpu/grow/scan.py.

// A sketch's gradients after the first.
constexpr int MORE_SUMS = IS_SKETCH ? SKETCH_GRADIENTS - 1 : 0;

struct Sums {
  i64 gradient, hessian, count;
#if IS_SKETCH
  i64 more[MORE_SUMS];
#endif

  // Returns the sums that a function makes of each of these and the other's.
  template <class Function> __device__ Sums map(Sums other, Function function) const {
    Sums mapped = {function(gradient, other.gradient), function(hessian, other.hessian), function(count, other.count)};
#if IS_SKETCH
    for (int index = 0; index < MORE_SUMS; index++) mapped.more[index] = function(more[index], other.more[index]);
#endif
    return mapped;
  }
  __device__ Sums operator+(Sums other) const { return map(other, [](i64 a, i64 b) { return a + b; }); }
  __device__ Sums operator-(Sums other) const { return map(other, [](i64 a, i64 b) { return a - b; }); }

  __device__ double squared_gradients() const {
    double squares = (double)gradient * (double)gradient;
#if IS_SKETCH
    for (i64 sum : more) squares += (double)sum * (double)sum;
#endif
    return squares;
  }
};

__device__ Sums read_cell(const Grower &grower, int slot, i64 cell) {
  auto in_plane = [&](int plane) { return histogram_in(grower, slot + plane * grower.growth.n_slots, 0)[cell]; };
  longlong2 first = in_plane(0), halves = {0, 0};
  if (grower.growth.rules.min_count) halves = in_plane(1 + MORE_SUMS / 2);
  Sums sums = {first.x, first.y, (halves.x << LOW_COUNT_BITS) + halves.y};
#if IS_SKETCH
  for (int index = 0; index < MORE_SUMS; index += 2) {
    longlong2 pair = in_plane(1 + index / 2);
    sums.more[index] = pair.x, sums.more[index + 1] = pair.y;
  }
#endif
  return sums;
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
#if IS_SKETCH
  for (int index = 0; index < MORE_SUMS; index++) {
    prefix.more[index] = block_prefix(sums.more[index], total.more[index], scratch);
  }
#endif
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
  double min_hessian = least_hessian(grower.growth, scales, node, total.hessian, splits_subsets(grower.growth, feature));
  if (!(lesser(left_hessian, right_hessian) >= min_hessian)) return 0;
  if (lesser(left_sums.count, right_sums.count) < least_count(grower.growth, feature)) return 0;
  double reg_lambda = split_lambda(grower.growth, scales, feature);
  if (IS_SKETCH) {
    double unsplit = total.squared_gradients() / ((double)total.hessian + scales.reg_lambda);
    return bits_of(sketch_gain(left_sums.squared_gradients(), left_hessian, right_sums.squared_gradients(),
                               right_hessian, unsplit, reg_lambda));
  }
  if (scales.is_plain_newton) {
    return bits_of(newton_split_score(left_gradient, left_hessian, right_gradient, right_hessian, reg_lambda));
  }
  double unsplit = unsplit_score(node, scales, total.gradient, total.hessian);
  return bits_of(bounded_split_gain(left_gradient, left_hessian, right_gradient, right_hessian, reg_lambda,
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

__device__ double category_key(const Grower &grower, const Node &node, int feature, Sums sums, Sums total) {
  return category_key(grower.growth, grower.progress->scales, node, feature, sums.gradient, sums.hessian, sums.count,
                      total.gradient, total.hessian);
}

// The prefixes that a node tries: see `random_cuts` and `barred_positions` in maths/.
struct TriedCuts {
  int first, last, stride, first_barred, barred_stop;

  // `n_filled` counts the categories that have rows.
  __device__ TriedCuts(const Growth &growth, const Node &node, int feature, int n_filled) {
    auto drawn = random_cuts(growth, node, feature), barred = barred_positions(growth, feature, n_filled);
    first = drawn.first, stride = drawn.second;
    first_barred = barred.first, barred_stop = barred.second;
    last = growth.n_bins[feature] - 1;
  }

  __device__ bool allows(int position) const {
    if (stride == 0) return position < first_barred || position >= barred_stop;
    return position == last || (position >= first && position < last && (position - first) % stride == 0);
  }
};
