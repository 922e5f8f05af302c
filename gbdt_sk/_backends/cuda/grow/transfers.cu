// Getting values to the host with less delay than a plain copy has.

// Labels are numbers of `size` bytes, four or eight. `is_inexact` is set if a byte cannot hold one.
extern "C" __global__ void labels_as_bytes(const char *labels, i64 stride, i64 count, int size, int is_float,
                                         u8 *bytes, int *is_inexact) {
  for (i64 row = grid_index(); row < count; row += grid_threads()) {
    const char *label = labels + row * stride;
    double value = is_float ? (size == 8 ? *(const double *)label : widen(*(const float *)label))
                            : (double)(size == 8 ? *(const u64 *)label : *(const u32 *)label);
    bytes[row] = value >= 0.0 && value < 256.0 ? (int)value : 0;
    if (bytes[row] != value) *is_inexact = 1;
  }
}

// These two write to pinned memory. A copy between kernels would wait for another engine.
extern "C" __global__ void post_tree(Grower grower, i64 *nodes, double *values, int *n_nodes) {
  static_assert(sizeof(Node) % sizeof(i64) == 0);
  i64 n_words = grower.progress->n_nodes * (sizeof(Node) / sizeof(i64));
  for (i64 word = grid_index(); word < n_words; word += grid_threads()) {
    nodes[word] = ((const i64 *)grower.growth.nodes)[word];
  }
  int size = grower.progress->n_nodes;
  for (i64 place = grid_index(); place < grower.growth.n_leaf_values * size; place += grid_threads()) {
    values[place] = grower.growth.values[place / size * grower.growth.node_capacity + place % size];
  }
  if (grid_index() == 0) *n_nodes = grower.progress->n_nodes;
}

extern "C" __global__ void post_words(const i64 *source, i64 *target, i64 count) {
  for (i64 word = grid_index(); word < count; word += grid_threads()) target[word] = source[word];
}
