// Walking trees over binned rows, and turning scores into responses. Twin of cpu/predict/walk.py.

__device__ int side_of(const u32 *right_bins, u32 bin) {
  return (right_bins[bin >> 5] >> (bin & 31)) & 1;
}

// `data` is `DeviceData` or a `Prediction`.
template <class Data>
__device__ int find_leaf(const PackedNode *packed_nodes, int node, const Data &data, const u32 *category_sets, i64 row) {
  if (data.sparse.n_features) return walk_sparse(packed_nodes, node, data.sparse, category_sets, row);
  const u8 *bins = data.bins;
  i64 n_rows = data.n_rows;
  while (true) {
    const PackedNode &packed_node = packed_nodes[node];
    int2 head = *(const int2 *)&packed_node;  // feature and left child in one load
    if (head.y == node) return node;
    u32 feature = head.x;
    i64 cell = (feature / BLOCK_FEATURES * n_rows + row) * BLOCK_FEATURES + feature % BLOCK_FEATURES;
    node = head.y + side_of(packed_node.right_bins, bins[cell]);
  }
}

// Writes the raw scores, or the leaves reached.
extern "C" __global__ void predict_rows(Prediction prediction) {
  i64 n_rows = prediction.n_rows, n_outputs = prediction.n_outputs, n_trees = prediction.n_trees;
  const int *roots = prediction.roots + prediction.first_tree;
  for (i64 row = grid_index(); row < n_rows; row += grid_threads()) {
    auto leaf_in = [&](i64 tree) {
      return find_leaf(prediction.packed_nodes, roots[tree], prediction, prediction.category_sets, row);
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

// The scores of vector leaves. A warp takes a row: its lanes walk 32 trees, then add their outputs.
extern "C" __global__ void __launch_bounds__(ROW_THREADS) predict_vectors(Prediction prediction) {
  i64 n_outputs = prediction.n_outputs, n_trees = prediction.n_trees;
  for (i64 row = grid_index() / 32; row < prediction.n_rows; row += grid_threads() / 32) {
    double *scores = prediction.scores + row * n_outputs;
    for (i64 first = 0; first < n_trees; first += 32) {
      int root = prediction.roots[lesser<i64>(first + lane_index(), n_trees - 1)];
      int leaf = prediction.leaf_numbers[find_leaf(prediction.packed_nodes, root, prediction, prediction.category_sets, row)];
      for (i64 output = lane_index(); output - lane_index() < n_outputs; output += 32) {
        i64 own = lesser(output, n_outputs - 1);
        double score = first && own == output ? scores[own] : prediction.base_scores[own];
        for (int tree = 0; tree < lesser<i64>(32, n_trees - first); tree++) {
          score += __ldg(prediction.values + __shfl_sync(FULL_WARP, leaf, tree) * n_outputs + own);
        }
        if (own == output) scores[own] = score;
      }
    }
  }
}

// The scores of few columns. A thread keeps its row's bins in shared memory, in a bank of its
// own, and walks several trees at once so that no load waits for another.
template <bool HAS_SETS> __device__ void walk_cached_rows(const Prediction &prediction, int n_blocks) {
  constexpr int WORDS = BLOCK_FEATURES / 4, TREES = 4;
  extern __shared__ i64 shared[];
  u32 *words = (u32 *)shared + threadIdx.x;
  const uint2 *packed_nodes = (const uint2 *)prediction.short_nodes;
  int n_outputs = prediction.n_outputs, n_trees = prediction.n_trees;
  for (i64 row = grid_index(); row < prediction.n_rows; row += grid_threads()) {
    for (int word = 0; word < n_blocks * WORDS; word++) {
      words[word * ROW_THREADS] =
          ((const u32 *)prediction.bins)[(word / WORDS * prediction.n_rows + row) * WORDS + word % WORDS];
    }
    for (int output = 0; output < n_outputs; output++) {
      double score = prediction.base_scores[output];
      for (i64 first = output; first < n_trees; first += TREES * n_outputs) {
        u32 nodes[TREES];
        int depth = 0;
#pragma unroll
        for (int index = 0; index < TREES; index++) {
          i64 tree = lesser<i64>(first + index * n_outputs, n_trees - 1);
          nodes[index] = prediction.roots[tree];
          depth = greater(depth, prediction.depths[tree]);
        }
        for (u32 moved = 1; moved && depth > 0; depth--) {
          moved = 0;
#pragma unroll
          for (int index = 0; index < TREES; index++) {
            uint2 packed_node = __ldg(packed_nodes + nodes[index]);
            u32 feature = packed_node.y & 0xFFFF, range = packed_node.y >> 16;
            u32 bin = ((const u8 *)(words + feature / 4 * ROW_THREADS))[feature % 4];
            u32 side = ((bin - range) & 0xFF) < range >> 8;
            if (HAS_SETS && range == 1) side = side_of(prediction.packed_nodes[nodes[index]].right_bins, bin);
            moved |= (packed_node.x + side) ^ nodes[index];
            nodes[index] = packed_node.x + side;
          }
        }
#pragma unroll
        for (int index = 0; index < TREES; index++) {
          if (first + index * n_outputs < n_trees) score += prediction.values[nodes[index]];
        }
      }
      prediction.scores[row * n_outputs + output] = score;
    }
  }
}

// Asking every node whether it splits on a set of bins takes a quarter of the time.
extern "C" __global__ void __launch_bounds__(ROW_THREADS) predict_cached_rows(Prediction prediction, int n_blocks,
                                                                              int has_sets) {
  has_sets ? walk_cached_rows<true>(prediction, n_blocks) : walk_cached_rows<false>(prediction, n_blocks);
}

extern "C" __global__ void link_scores(Linking linking) {
  for (i64 row = grid_index(); row < linking.n_rows; row += grid_threads()) {
    link_rows(linking.scores + row * linking.n_outputs, 1, linking.n_outputs, linking.response,
              linking.results + row * linking.n_results);
  }
}

// A block takes one row, and a thread one tree. `buffer` is the host's; `scratch` is laid out alike.
extern "C" __global__ void __launch_bounds__(FEW_ROW_THREADS) predict_few(FewRows few, double *buffer,
                                                                          double *scratch, int response) {
  __shared__ double leaf_values[FEW_ROW_THREADS];
  __shared__ int leaf_numbers[FEW_ROW_THREADS];
  const Prediction &prediction = few.prediction;
  int n_outputs = prediction.n_outputs;
  bool has_vectors = prediction.n_leaf_values > 1;
  double *values = buffer + blockIdx.x * few.row_size, *scores = scratch + blockIdx.x * few.row_size;
  u8 *bins = (u8 *)(scores + n_outputs);
  for (i64 index = threadIdx.x; index < few.n_used; index += FEW_ROW_THREADS) {
    double value = values[few.used[index]];
    bins[few.used[index]] = value == value ? 1 + count_below(few.edges + index * N_BINS, N_BINS - 1, value) : MISSING_BIN;
  }
  for (int output = threadIdx.x; output < n_outputs; output += FEW_ROW_THREADS) {
    scores[output] = prediction.base_scores[output];
  }
  for (i64 first = 0; first < prediction.n_trees; first += FEW_ROW_THREADS) {
    int count = lesser<i64>(FEW_ROW_THREADS, prediction.n_trees - first);
    __syncthreads();
    if (threadIdx.x < count) {
      int node = prediction.roots[first + threadIdx.x];
      for (const PackedNode *packed_node; (packed_node = prediction.packed_nodes + node)->left != node;) {
        node = packed_node->left + side_of(packed_node->right_bins, bins[packed_node->feature]);
      }
      if (has_vectors) leaf_numbers[threadIdx.x] = prediction.leaf_numbers[node];
      else leaf_values[threadIdx.x] = prediction.values[node];
    }
    __syncthreads();
    for (int output = threadIdx.x; output < n_outputs && has_vectors; output += FEW_ROW_THREADS) {
      double score = scores[output];
      for (int tree = 0; tree < count; tree++) score += prediction.values[(i64)leaf_numbers[tree] * n_outputs + output];
      scores[output] = score;
    }
    if (threadIdx.x < lesser(count, n_outputs) && !has_vectors) {
      double score = scores[(first + threadIdx.x) % n_outputs];
      for (int tree = threadIdx.x; tree < count; tree += n_outputs) score += leaf_values[tree];
      scores[(first + threadIdx.x) % n_outputs] = score;
    }
  }
  __syncthreads();
  if (threadIdx.x > 0) return;
  double *results = scores + n_outputs;  // over the bins: the host's memory is slow to read back
  link_rows(scores, 1, n_outputs, response, results);
  bool is_by_class = response == PROBABILITIES || response == LOG_PROBABILITIES;
  for (int result = 0; result < greater(n_outputs, is_by_class ? 2 : 1); result++) {
    values[few.n_columns + n_outputs + result] = results[result];
  }
}
