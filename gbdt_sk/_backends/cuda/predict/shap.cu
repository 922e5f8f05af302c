// Shapley values: a thread for each row and group of trees.
// Twin of cpu/predict/shap.py; _predict/shap_paths.py has the method.

struct Explainer {
  enum { PRODUCT, LEAVES, SLOPE };
  enum { FOLLOWS, SIDE };
  const Explanation &work;
  double *sums;
  i64 row;

  __device__ double &number(int depth, int point, int field) const {
    return work.floats[((depth * work.max_points + point) * 3 + field) * work.n_lanes + grid_index()];
  }
  __device__ u8 &flag(int depth, int field) const {
    return work.flags[(2 * depth + field) * work.n_lanes + grid_index()];
  }

  __device__ int find_side(const PackedNode &packed_node) const {
    const Prediction &data = work.prediction;
    if (data.sparse.n_features) return sparse_side(data.sparse, packed_node, data.category_sets, row);
    u32 block = packed_node.feature / BLOCK_FEATURES, lane = packed_node.feature % BLOCK_FEATURES;
    return side_of(packed_node.right_bins, data.bins[(block * data.n_rows + row) * BLOCK_FEATURES + lane]);
  }

  // `value` is zero in a split.
  __device__ void enter(const Edge &edge, int side, int depth, int n_points, double value) const {
    bool was_on = flag(edge.earlier_depth, FOLLOWS), is_on = was_on && flag(depth - 1, SIDE) == side;
    flag(depth, FOLLOWS) = is_on;
    double share = edge.share, before = edge.earlier_share, after = before * share;
    for (int point = 0; point < n_points; point++) {
      double t = work.points[n_points * (n_points - 1) / 2 + point];
      double old = before + t * (1.0 - before);
      double ratio = is_on ? after + t * (1.0 - after) : after * (1.0 - t);
      double slope = (is_on ? 1.0 - after : -1.0) / (is_on ? ratio : 1.0 - t);
      if (edge.earlier_depth) {  // or else `old` is 1
        ratio = was_on ? ratio / old : share;
        slope = was_on ? slope - (1.0 - before) / old : 0.0;
      }
      double product = number(depth - 1, point, PRODUCT) * ratio;
      number(depth, point, PRODUCT) = product;
      number(depth, point, LEAVES) = product * value;
      number(depth, point, SLOPE) = slope;
    }
  }

  __device__ void leave(const Edge &edge, int depth, int n_points) const {
    i64 n_rows = work.prediction.n_rows, n_players = work.n_players;
    double sum = sums[edge.player * n_rows];
    for (int point = 0; point < n_points; point++) {
      double weight = work.point_weights[n_points * (n_points - 1) / 2 + point];
      double below = number(depth, point, LEAVES), credit = weight * number(depth, point, SLOPE) * below;
      sum += credit;
      if (depth > 1) number(depth - 1, point, LEAVES) += below;
      const Edge *other = &edge;
      for (int other_depth = work.n_sums > n_players ? depth - 1 : 0; other_depth > 0; other_depth--) {
        other = work.edges + other->parent;
        if (other->player == edge.player) continue;
        sums[((1 + edge.player) * n_players + other->player) * n_rows] += credit * number(other_depth, point, SLOPE);
      }
    }
    sums[edge.player * n_rows] = sum;
  }

  __device__ void explain_tree(i64 tree) const {
    const PackedNode *packed_nodes = work.prediction.packed_nodes;
    int node = work.prediction.roots[tree], depth = 0, side, n_points = work.n_points[tree];
    while (n_points) {
      if (packed_nodes[node].left != node) {
        flag(depth, SIDE) = find_side(packed_nodes[node]);
        node = packed_nodes[node].left, depth++, side = 0;
      } else {
        while (true) {
          leave(work.edges[node], depth, n_points);
          int parent = work.edges[node].parent;
          if (node == packed_nodes[parent].left) break;
          node = parent;
          if (--depth == 0) return;
        }
        node++, side = 1;
      }
      enter(work.edges[node], side, depth, n_points, packed_nodes[node].left == node ? work.prediction.values[node] : 0.0);
    }
  }
};

// There is a lane for each thread of the grid.
extern "C" __global__ void __launch_bounds__(ROW_THREADS) explain_rows(Explanation work) {
  i64 n_rows = work.prediction.n_rows, n_sets = work.n_groups * work.prediction.n_outputs;
  for (i64 item = grid_index(); item < n_sets * n_rows; item += grid_threads()) {
    i64 first_tree = item / n_rows, row = item % n_rows;
    Explainer explainer = {work, work.sums + first_tree * work.n_sums * n_rows + row, row};
    explainer.flag(0, Explainer::FOLLOWS) = 1;
    for (int point = 0; point < work.max_points; point++) explainer.number(0, point, Explainer::PRODUCT) = 1.0;
    for (i64 tree = first_tree; tree < work.prediction.n_trees; tree += n_sets) explainer.explain_tree(tree);
  }
}

// Against a background. Here too there is a lane for each thread.
extern "C" __global__ void __launch_bounds__(ROW_THREADS) intervene_in_rows(Intervention work) {
  const Prediction &data = work.prediction;
  for (i64 item = grid_index(); item < work.n_sets * data.n_rows; item += grid_threads()) {
    i64 first = first_of_set(work, item / data.n_rows), row = item % data.n_rows;
    for (i64 tree = first; tree < data.first_tree + data.n_trees; tree += work.n_sets) {
      intervene_in_tree(work, tree, row, work.lists_failures ? row : grid_index());
    }
  }
}
