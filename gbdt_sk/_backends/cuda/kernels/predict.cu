// Walking trees over binned rows.

__device__ int side_of(const u32 *right_bins, u32 bin) {
  return (right_bins[bin >> 5] >> (bin & 31)) & 1;
}

// `data` is `Rows` or a `Prediction`.
template <class Data>
__device__ int find_leaf(const Route *routes, int node, const Data &data, const u32 *level_sets, i64 row) {
  if (data.entries.n_features) return walk_entries(routes, node, data.entries, level_sets, row);
  const u8 *bins = data.bins;
  i64 n_rows = data.n_rows;
  while (true) {
    const Route &route = routes[node];
    int2 head = *(const int2 *)&route;  // feature and left child in one load
    if (head.y == node) return node;
    u32 feature = head.x;
    i64 cell = (feature / BLOCK_FEATURES * n_rows + row) * BLOCK_FEATURES + feature % BLOCK_FEATURES;
    node = head.y + side_of(route.right_bins, bins[cell]);
  }
}

// Writes the raw scores, or the leaves reached.
extern "C" __global__ void predict_rows(Prediction prediction) {
  i64 n_rows = prediction.n_rows, n_outputs = prediction.n_outputs, n_trees = prediction.n_trees;
  const int *roots = prediction.roots + prediction.first_tree;
  for (i64 row = grid_index(); row < n_rows; row += grid_threads()) {
    auto leaf_in = [&](i64 tree) {
      return find_leaf(prediction.routes, roots[tree], prediction, prediction.level_sets, row);
    };
    if (prediction.wants_leaves) {
      for (i64 tree = 0; tree < n_trees; tree++) {
        prediction.leaves[row * n_trees + tree] = leaf_in(tree) - roots[tree];
      }
      continue;
    }
    for (i64 output = 0; output < n_outputs; output++) {
      double score = prediction.base_scores[output];
      for (i64 tree = output; tree < n_trees; tree += n_outputs) {
        score += prediction.values[leaf_in(tree)];
      }
      prediction.scores[row * n_outputs + output] = score;
    }
  }
}
