// Linear leaves: their scores, and the moments that fit them. Twin of cpu/predict/linear_leaves.py.

__device__ int leaf_in_tree(const LinearLeaves &work, i64 tree, i64 row) {
  const Prediction &data = work.prediction;
  if (work.rows.keeps_leaves) return data.roots[tree] + work.rows.leaves[tree * data.n_rows + row];
  return find_leaf(data.packed_nodes, data.roots[tree], data, data.category_sets, row);
}

// The first factor is 1, and the others are the leaf's terms.
__device__ double find_factor(const LinearLeaves &work, i64 leaf, i64 row, int factor) {
  if (!factor || factor > work.width) return factor ? 0.0 : 1.0;
  const LeafTerm &term = work.terms[leaf * work.width + factor - 1];
  return term_of(term, read_value(work.block, row, term.feature));
}

extern "C" __global__ void add_linear_leaves(LinearLeaves work) {
  const Prediction &data = work.prediction;
  for (i64 row = grid_index(); row < data.n_rows; row += grid_threads()) {
    for (i64 tree = data.first_tree; tree < data.first_tree + data.n_trees; tree++) {
      int leaf = leaf_in_tree(work, tree, row);
      double total = 0.0, &score = work.scores[tree % data.n_outputs * data.n_rows + row];
      for (int factor = 1; factor <= work.width; factor++) total += find_factor(work, leaf, row, factor);
      score = (work.rows.keeps_leaves ? score : score + data.values[leaf]) + total;  // training has added the value
    }
  }
}

// One block of one thread for each tree: a child needs its parent's ranges.
extern "C" __global__ void choose_leaf_factors(LeafFit fit) { choose_factors(fit, blockIdx.x); }

// A row has a thread for each factor, so that neighbours add to neighbouring cells.
extern "C" __global__ void sum_leaf_moments(LeafFit fit) {
  const LinearLeaves &work = fit.leaves;
  const Prediction &data = work.prediction;
  const DeviceData &train = work.rows;
  i64 *moments = fit.moments + blockIdx.x % fit.n_lanes * fit.n_nodes * N_MOMENTS;
  int second = threadIdx.x % N_FACTORS;
  if (second > work.width) return;
  for (i64 tree = 0; tree < data.n_trees; tree++) {
    i64 quantity = gradient_quantity(train, tree);
    const double *gradients = train.quantities + quantity * data.n_rows;
    double gradient_scale = moment_scale(train, quantity), hessian_scale = moment_scale(train, quantity + 1);
    for (i64 row = grid_index() / N_FACTORS; row < data.n_rows; row += grid_threads() / N_FACTORS) {
      i64 leaf = leaf_in_tree(work, tree, row), *sums = moments + leaf * N_MOMENTS + second;
      double repeats = train.weighting == REPEATED ? train.weights[row] : 1.0;
      double gradient = gradients[row] * gradient_scale * repeats;
      double hessian = gradients[data.n_rows + row] * hessian_scale * repeats;
      double own = find_factor(work, leaf, row, second);
      for (int first = 0; first <= second; first++) {
        atomic_add(sums + first * N_FACTORS, round_moment(hessian * find_factor(work, leaf, row, first) * own));
      }
      atomic_add(sums + N_FACTORS * N_FACTORS, round_moment(gradient * own));
    }
  }
}

// A block for each tree.
extern "C" __global__ void __launch_bounds__(ROW_THREADS) solve_leaves(LeafFit fit) {
  const int *roots = fit.leaves.prediction.roots + blockIdx.x;
  __shared__ double reg_lambda;
  if (!threadIdx.x) reg_lambda = penalty_of_tree(fit, blockIdx.x);
  __syncthreads();
  for (i64 index = roots[0] + threadIdx.x; index < roots[1]; index += blockDim.x) {
    if (!fit.nodes[index].left) solve_leaf(fit, blockIdx.x, index, reg_lambda);
  }
}
