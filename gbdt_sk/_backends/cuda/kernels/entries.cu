// Finding a row's bin, and its way through a tree, among `Entries`. Twin of cpu/entries.py.

__device__ int entry_side(const Entries &entries, const Route &route, const u32 *level_sets, i64 row) {
  i64 start = entries.row_starts[row], count = entries.row_starts[row + 1] - start;
  const u32 *cells = entries.cells + start;
  i64 feature = route.feature, first = entries.first_cells[feature];
  i64 entry = count == entries.n_features ? feature : count_below(cells, count, first);
  bool is_listed = entry < count && cells[entry] < entries.first_cells[feature + 1];
  u32 bin = is_listed ? cells[entry] - first : entries.zero_bins[feature];
  u32 missing_side = route.right_bins[0] & 1, level_set = route.right_bins[LEVEL_SET_WORD];
  if (level_set) return missing_side ^ (level_sets[level_set - 1 + (bin >> 5)] >> (bin & 31) & 1);
  return bin == MISSING_BIN ? missing_side : bin > route.right_bins[LAST_LEFT_WORD];
}

__device__ int walk_entries(const Route *routes, int node, const Entries &entries, const u32 *level_sets,
                            i64 row) {
  while (routes[node].left != node) {
    node = routes[node].left + entry_side(entries, routes[node], level_sets, row);
  }
  return node;
}
