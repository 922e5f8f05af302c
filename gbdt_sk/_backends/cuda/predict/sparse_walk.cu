// Finding a row's bin, and its way through a tree, among `SparseBins`. Twin of cpu/predict/sparse_walk.py.

__device__ int sparse_side(const SparseBins &entries, const PackedNode &packed_node, const u32 *category_sets, i64 row) {
  i64 start = entries.row_starts[row], count = entries.row_starts[row + 1] - start;
  const u32 *cells = entries.cells + start;
  i64 feature = packed_node.feature, first = entries.first_cells[feature];
  i64 entry = count == entries.n_features ? feature : count_below(cells, count, first);
  bool is_listed = entry < count && cells[entry] < entries.first_cells[feature + 1];
  u32 bin = is_listed ? cells[entry] - first : entries.zero_bins[feature];
  u32 missing_side = packed_node.right_bins[0] & 1, category_set = packed_node.right_bins[CATEGORY_SET_WORD];
  if (category_set) return missing_side ^ (category_sets[category_set - 1 + (bin >> 5)] >> (bin & 31) & 1);
  return bin == MISSING_BIN ? missing_side : bin > packed_node.right_bins[LAST_LEFT_WORD];
}

__device__ int walk_sparse(const PackedNode *packed_nodes, int node, const SparseBins &entries, const u32 *category_sets,
                            i64 row) {
  while (packed_nodes[node].left != node) {
    node = packed_nodes[node].left + sparse_side(entries, packed_nodes[node], category_sets, row);
  }
  return node;
}
