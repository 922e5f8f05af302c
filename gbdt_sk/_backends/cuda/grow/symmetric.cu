// One split for all nodes of a depth. Twin of cpu/grow/symmetric.py.

// A block finds one feature's split whose gains, added in the order of the nodes, are highest.
extern "C" __global__ void __launch_bounds__(N_BINS) search_depth(Grower grower) {
  const Growth &growth = grower.growth;
  const Expansion *expansions = grower.expansions;
  if (grower.progress->n_expansions == 0) return;
  int n_children = expansions[0].node < 0 ? 1 : 2 * grower.progress->n_expansions;
  const Node *nodes = growth.nodes + expansions[0].left;
  for (int feature = blockIdx.x; feature < growth.n_features; feature += gridDim.x) {
    if (!may_use(growth, grower.progress->key, nodes[0], feature)) {
      if (threadIdx.x == 0) growth.candidates[feature].score = 0.0;
      continue;
    }
    auto sums_of = [&](int child) {
      return read_cell(grower, slot_of(expansions[child / 2], child % 2), cell_of(feature, threadIdx.x));
    };
    Sums sums = {};
#pragma unroll 4
    for (int child = 0; child < n_children; child++) sums = sums + sums_of(child);
    Scan whole(growth, feature, sums, rank_bin(grower, growth.nodes[0], feature, sums));
    double gains[2] = {0.0, 0.0};
    for (int child = 0; child < n_children; child++) {
      const Node &node = nodes[child];
      if (node.sum_hessians == 0.0) continue;
      Scan scan(growth, feature, sums_of(child), whole.rank);
      auto gain = [&](Sums left) {
        return gain_of(score_split(grower, node, feature, left, scan.total), node, grower.progress->scales);
      };
      gains[0] += gain(scan.prefix - scan.missing);
      if (whole.missing.hessian && threadIdx.x != MISSING_BIN) gains[1] += gain(scan.prefix);
    }
    Ranked best = {bits_of(gains[0]), (int)threadIdx.x};
    best.challenge({bits_of(gains[1]), SECOND_SCAN + (int)threadIdx.x});
    if (!TriedCuts(growth, nodes[0], feature, whole.n_filled).allows(threadIdx.x)) best.score = 0;
    whole.write_best(growth, best, growth.candidates[feature]);
  }
}

__device__ Sums warp_total(Sums sums) {
  for (int step = 16; step; step /= 2) {
    sums = sums.map(sums, [&](i64 sum, i64) { return sum + __shfl_xor_sync(FULL_WARP, sum, step); });
  }
  return sums;
}

// On one warp: gives a node its depth's split, or else one that sends every row left.
// Returns the gain.
__device__ double take_depth_split(const Grower &grower, Node &node, int slot, const Split &split) {
  Sums left = {}, total = {};
  for (int bin = lane_index(); bin < N_BINS; bin += 32) {
    Sums sums = read_cell(grower, slot, cell_of(split.feature, bin));
    total = total + sums;
    if (!side_of(split.right_bins, bin)) left = left + sums;
  }
  left = warp_total(left);
  total = warp_total(total);
  double gain = gain_of(score_split(grower, node, split.feature, left, total), node, grower.progress->scales);
  if (lane_index() == 0) {
    node.split = gain ? split : Split{};
    take_prefix(node.split, split.feature, 0, split.last_left_bin, gain ? left : total);
  }
  return gain;
}
