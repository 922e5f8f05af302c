// Deciding a tree's growth, on one block. Twin of cpu/grow/tree.py.
// A step is partition, build_histograms, search_splits and plan_step.

__device__ void add_leaf(const Growth &growth, int index) { growth.packed_nodes[index] = {0, index, {}}; }

extern "C" __global__ void start_tree(Grower grower, int output, u64 key) {
  const Growth &growth = grower.growth;
  for (int slot = threadIdx.x; slot < growth.n_slots; slot += blockDim.x) growth.free_slots[slot] = slot;
  for (int grade = threadIdx.x; grade < N_GRADES; grade += blockDim.x) growth.grade_counts[grade] = 0;
  for (int term = threadIdx.x; term < growth.n_leaf_values && IS_SKETCH; term += blockDim.x) {
    set_sketch_term(growth, key, term);
  }
  __syncthreads();
  if (threadIdx.x > 0) return;
  Progress progress = {};
  progress.n_nodes = progress.n_expansions = progress.n_joined = 1;
  progress.n_free_slots = growth.n_slots - 1;
  progress.output = output;
  progress.key = key;
  set_scales(progress.scales, growth, output);
  *grower.progress = progress;
  start_node(growth.nodes[0], progress.scales, 0.0, 0.0, 0, splitmix(key, NODE_STREAM));
  add_leaf(growth, 0);
  if (grower.joined) grower.joined[0] = grower.joined_left[0] = 0;
  growth.nodes[0].lower = -progress.scales.max_step;
  growth.nodes[0].upper = progress.scales.max_step;
  Expansion root = {};
  root.node = -1;
  root.stop = growth.train.n_rows;
  root.left_stop = growth.rules.subsample < 1.0 ? 0 : root.stop;
  root.smaller_slot = progress.n_free_slots;
  grower.expansions[0] = root;
}

__device__ int max_kept_slots(const Growth &growth) { return growth.n_slots - 2 * growth.max_batch; }

// On one warp: opens the child if its best candidate gains enough, and keeps its histogram if that
// will help.
__device__ void choose_split(const Grower &grower, int child) {
  const Growth &growth = grower.growth;
  Progress &progress = *grower.progress;
  const Scales &scales = progress.scales;
  const Expansion &expansion = grower.expansions[child / 2];
  int side = child % 2;
  if (side && expansion.node < 0) return;
  bool is_symmetric = growth.rules.is_symmetric;
  const Split *candidates = growth.candidates + (is_symmetric ? 0 : child) * growth.n_groups;
  Ranked best = {0, 0};
#pragma unroll 4
  for (int group = lane_index(); group < growth.n_groups; group += 32) {
    best.challenge({bits_of(candidates[group].score), group});
  }
  best = warp_best(best);

  Node &node = growth.nodes[expansion.left + side];
  const Split &split = candidates[best.index];
  int slot = slot_of(expansion, side);
  double gain = is_symmetric ? 0.0 : gain_of(best.score, node, scales);
  bool is_open = is_symmetric ? best.score > 0 : gain > 0.0;
  if (is_open && is_symmetric) gain = take_depth_split(grower, node, slot, split);
  bool has_category_set = is_open && growth.n_category_words && growth.is_categorical[split.feature];
  u32 category_set = has_category_set ? write_category_set(grower, expansion.left + side, slot, split) : 0;
  if (lane_index() > 0) return;

  bool will_subtract = is_open && expansion.child_depth + 1 < growth.rules.max_depth;
  if (!is_symmetric && (!will_subtract || atomicAdd(&progress.n_kept_slots, 1) >= max_kept_slots(growth))) {
    growth.free_slots[atomicAdd(&progress.n_free_slots, 1)] = slot;
    slot = NO_SLOT;
  }
  if (!is_open) return;
  if (!is_symmetric) node.split = split;
  if (has_category_set) node.split.right_bins[CATEGORY_SET_WORD] = category_set;
  node.gain = gain / scales.gradient * scales.hessian / scales.gradient;
  node.is_open = true;
  node.slot = slot;
  node.start = side ? expansion.left_stop : expansion.start;
  node.stop = side ? expansion.stop : expansion.left_stop;
}

// Takes in the last step's searches.
__device__ void choose_splits(const Grower &grower, int n_children) {
  for (int child = warp_index(); child < n_children; child += PLAN_THREADS / 32) choose_split(grower, child);
  __syncthreads();
  if (threadIdx.x == 0) atomicMin(&grower.progress->n_kept_slots, max_kept_slots(grower.growth));
}

__device__ int select_best(const Node *nodes, int n_nodes, int *batch) {
  Ranked best = {-1, 0};
  for (int index = threadIdx.x; index < n_nodes; index += PLAN_THREADS) {
    if (nodes[index].is_open) best.challenge({bits_of(nodes[index].gain), index});
  }
  best = block_best(best);
  if (threadIdx.x == 0) batch[0] = best.index;
  return best.score >= 0;
}

// Closes all but the open nodes of highest gain. A node closed early changes no rank that matters,
// since all nodes behind it are closed too.
__device__ void trim_depth(Node *nodes, int start, int stop, int n_allowed) {
  for (int first = start; first < stop && stop - start > n_allowed; first += PLAN_THREADS) {
    int index = first + threadIdx.x, rank = 0;
    for (int other = start; other < stop && index < stop; other++) {
      double gain = nodes[index].gain, other_gain = nodes[other].gain;
      rank += nodes[other].is_open && (other_gain > gain || (other_gain == gain && other < index));
    }
    __syncthreads();
    if (index < stop && rank >= n_allowed) nodes[index].is_open = false;
    __syncthreads();
  }
}

__device__ int select_from_depth(const Growth &growth, int n_nodes, int &next_node, int &depth_stop,
                                 int *batch) {
  __shared__ int scratch[32];
  int count = 0;
  while (count == 0 && next_node < n_nodes) {
    if (next_node == depth_stop) {
      depth_stop = n_nodes;
      trim_depth(growth.nodes, next_node, depth_stop, (growth.node_capacity - n_nodes) / 2);
    }
    int index = next_node + threadIdx.x;
    int is_open = index < depth_stop && growth.nodes[index].is_open;
    int place = block_prefix(is_open, count, scratch) - 1;
    if (is_open && place < growth.max_batch) batch[place] = index;
    __syncthreads();
    next_node = lesser(next_node + PLAN_THREADS, depth_stop);
    if (count > growth.max_batch) {
      count = growth.max_batch;
      next_node = batch[count - 1] + 1;
    }
  }
  return count;
}

__device__ void apply_split(const Grower &grower, int index, int left) {
  const Growth &growth = grower.growth;
  const Split split = growth.nodes[index].split;  // a copy, so that no load waits for a store
  make_children(growth, grower.progress->scales, index, left);
  growth.nodes[index].is_open = false;
  PackedNode &packed_node = growth.packed_nodes[index];
  packed_node.left = left;
  packed_node.feature = split.feature;
  for (int word = 0; word < N_BINS / 32; word++) packed_node.right_bins[word] = split.right_bins[word];
  add_leaf(growth, left);
  add_leaf(growth, left + 1);
}

__device__ int take_slot(const Grower &grower) {
  return grower.growth.free_slots[atomicSub(&grower.progress->n_free_slots, 1) - 1];
}

__device__ void list_expansions(const Grower &grower, const int *batch, int count) {
  __shared__ int scratch[32];
  Expansion expansion = {};
  if (threadIdx.x < count) {
    const Node &node = grower.growth.nodes[batch[threadIdx.x]];
    expansion.node = batch[threadIdx.x];
    expansion.left = node.left;
    expansion.child_depth = node.depth + 1;
    expansion.start = expansion.left_stop = node.start;
    expansion.stop = expansion.right_start = node.stop;
    const Node *children = grower.growth.nodes + node.left;
    bool right_is_lighter = children[0].sum_hessians > children[1].sum_hessians;
    if (grower.growth.smaller_by_hessian) expansion.agreed_side = 1 + right_is_lighter;
    expansion.subtracts = node.slot != NO_SLOT;
    expansion.smaller_slot = take_slot(grower);
    expansion.larger_slot = expansion.subtracts ? node.slot : take_slot(grower);
    if (expansion.subtracts) atomicSub(&grower.progress->n_kept_slots, 1);
  }
  int n_tiles = ((i64)expansion.stop - expansion.start + TILE_ROWS - 1) / TILE_ROWS, all_tiles;
  expansion.first_tile = block_prefix(n_tiles, all_tiles, scratch) - n_tiles;
  if (threadIdx.x < count) grower.expansions[threadIdx.x] = expansion;
  if (threadIdx.x == 0) {
    grower.progress->n_expansions = count;
    grower.progress->n_tiles = all_tiles;
  }
}

// Splits nodes until some have children to search.
extern "C" __global__ void __launch_bounds__(PLAN_THREADS) plan_step(Grower grower) {
  __shared__ int batch[PLAN_THREADS];
  const Growth &growth = grower.growth;
  Progress &progress = *grower.progress;
  int n_children = 2 * progress.n_expansions;
  if (n_children == 0) return;
  int n_nodes = progress.n_nodes, next_node = progress.next_node, depth_stop = progress.depth_stop;
  choose_splits(grower, n_children);

  int n_expansions = 0;
  while (n_expansions == 0 && n_nodes < growth.node_capacity) {
    int count = growth.rules.best_first
                    ? select_best(growth.nodes, n_nodes, batch)
                    : select_from_depth(growth, n_nodes, next_node, depth_stop, batch);
    if (count == 0) break;
    __syncthreads();
    if (threadIdx.x < count) apply_split(grower, batch[threadIdx.x], n_nodes + 2 * threadIdx.x);
    n_nodes += 2 * count;
    bool is_deepest = growth.nodes[batch[0]].depth + 1 == growth.rules.max_depth;
    if (!is_deepest && n_nodes < growth.node_capacity) n_expansions = count;
    __syncthreads();
  }
  list_expansions(grower, batch, n_expansions);
  if (threadIdx.x == 0) {
    progress.n_nodes = n_nodes;
    progress.next_node = next_node;
    progress.depth_stop = depth_stop;
  }
}
