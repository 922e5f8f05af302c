// Best-first growth that works ahead, in place of `plan_step`. The tree is the same either way.
//
// One split a step would leave the GPU idle, so a step also splits every node that is likely to get
// its turn, however deep. Nodes are stored as they are made. A node *joins* the tree when best-first
// growth reaches it: `joined` lists those in that order, and `joined_left` has the place in that
// list of each node's left child, or zero. At the end, the nodes move to those places.

constexpr i64 NO_SPLIT = -1;

struct Ahead {
  i64 gains[MAX_NODES_AHEAD];  // as bits, or NO_SPLIT
  i64 waiting[MAX_NODES_AHEAD / 2];  // the same by place, for nodes whose children have not joined
  float priorities[MAX_NODES_AHEAD];
  short lefts[MAX_NODES_AHEAD], parents[MAX_NODES_AHEAD], joined[MAX_NODES_AHEAD / 2];
  bool is_deepest[MAX_NODES_AHEAD], is_applied[MAX_NODES_AHEAD];
  int n_joined, needed, count;
};

// On one warp: lets children join until the best node's are yet to be searched. Notes that node.
__device__ void join_best(const Grower &grower, Ahead &ahead) {
  int n_joined = ahead.n_joined, capacity = grower.growth.node_capacity, needed = -1;
  while (n_joined < capacity) {
    Ranked best = {NO_SPLIT, 0};
    for (int place = lane_index(); place < n_joined; place += 32) best.challenge({ahead.waiting[place], place});
    best = warp_best(best);
    if (best.score == NO_SPLIT) break;
    int node = ahead.joined[best.index], left = ahead.lefts[node];
    if (!left && !ahead.is_deepest[node] && n_joined + 2 < capacity) {
      needed = node;
      break;
    }
    __syncwarp();
    if (int side = lane_index(); side < 2) {
      grower.joined[n_joined + side] = ahead.joined[n_joined + side] = left ? left + side : -1;
      ahead.waiting[n_joined + side] = left ? ahead.gains[left + side] : NO_SPLIT;
    } else if (side == 2) {
      ahead.waiting[best.index] = NO_SPLIT;
      ahead.is_applied[node] = true;
      grower.joined_left[node] = n_joined;
    }
    __syncwarp();
    n_joined += 2;
  }
  __syncwarp();
  if (lane_index() == 0) ahead.n_joined = n_joined, ahead.needed = needed, ahead.count = needed >= 0;
}

// Fills the batch after the needed node. A node's turn comes in order of the least gain on the way
// down to it. Nodes not yet found will take some of the splits that are left.
__device__ int choose_likely(const Growth &growth, Ahead &ahead, int n_nodes, int *batch) {
  for (int node = threadIdx.x; node < n_nodes; node += PLAN_THREADS) {
    i64 least = ahead.is_applied[node] ? NO_SPLIT : ahead.gains[node];
    for (int above = node; above && !ahead.is_applied[above = ahead.parents[above]];) {
      least = lesser(least, ahead.gains[above]);
    }
    ahead.priorities[node] = least == NO_SPLIT ? -1.0f : (float)(int)(least >> 32);
  }
  __syncthreads();
  int n_left = (growth.node_capacity - ahead.n_joined) / 2;
  int room = (3 * growth.node_capacity - n_nodes) / 2 - n_left;
  int limit = greater(lesser<int>(room, growth.max_batch), 1);
  for (int node = threadIdx.x; node < n_nodes; node += PLAN_THREADS) {
    float priority = ahead.priorities[node];
    if (priority < 0.0f || ahead.lefts[node] || ahead.is_deepest[node] || node == ahead.needed) continue;
    int rank = 0;
#pragma unroll 8
    for (int other = 0; other < n_nodes; other++) rank += ahead.priorities[other] > priority;
    if (4 * rank >= 3 * n_left) continue;
    if (int place = atomicAdd(&ahead.count, 1); place < limit) batch[place] = node;
  }
  if (threadIdx.x == 0) batch[0] = ahead.needed;
  __syncthreads();
  return lesser(ahead.count, limit);
}

extern "C" __global__ void __launch_bounds__(PLAN_THREADS) plan_ahead(Grower grower) {
  __shared__ Ahead ahead;
  __shared__ int batch[MAX_NODES_AHEAD / 8];
  const Growth &growth = grower.growth;
  Progress &progress = *grower.progress;
  int n_children = 2 * progress.n_expansions, n_nodes = progress.n_nodes, n_joined = progress.n_joined;
  if (n_children == 0) return;
  choose_splits(grower, n_children);
  for (int index = threadIdx.x; index < n_nodes; index += PLAN_THREADS) {
    const Node &node = growth.nodes[index];
    ahead.gains[index] = node.is_open || node.left ? bits_of(node.gain) : NO_SPLIT;
    ahead.lefts[index] = node.left;
    ahead.parents[index] = node.parent;
    ahead.is_deepest[index] = node.depth + 1 == growth.rules.max_depth;
    ahead.is_applied[index] = grower.joined_left[index];
  }
  int own = threadIdx.x < n_joined ? grower.joined[threadIdx.x] : -1;
  __syncthreads();
  ahead.joined[threadIdx.x] = own;
  ahead.waiting[threadIdx.x] = own < 0 || ahead.is_applied[own] ? NO_SPLIT : ahead.gains[own];
  if (threadIdx.x == 0) ahead.n_joined = n_joined;
  __syncthreads();
  if (warp_index() == 0) join_best(grower, ahead);
  __syncthreads();
  int count = ahead.needed < 0 ? 0 : choose_likely(growth, ahead, n_nodes, batch);
  if (int left = n_nodes + 2 * threadIdx.x; threadIdx.x < count) {
    apply_split(grower, batch[threadIdx.x], left);
    grower.joined_left[left] = grower.joined_left[left + 1] = 0;
  }
  list_expansions(grower, batch, count);
  if (threadIdx.x == 0) progress.n_nodes = n_nodes + 2 * count, progress.n_joined = ahead.n_joined;
}

// Makes the children that needed no search, and moves the tree's nodes to their places.
extern "C" __global__ void __launch_bounds__(PLAN_THREADS) place_nodes(Grower grower) {
  const Growth &growth = grower.growth;
  int place = threadIdx.x, n_joined = grower.progress->n_joined, spare = 3 * growth.node_capacity;
  int index = place < n_joined ? grower.joined[place] : -1, left = index < 0 ? 0 : grower.joined_left[index];
  if (left && !growth.nodes[index].left) apply_split(grower, index, spare + left);
  __syncthreads();
  Node node = growth.nodes[place < n_joined ? (index < 0 ? spare + place : index) : 0];
  __syncthreads();
  if (place >= n_joined) return;
  node.left = left;
  growth.nodes[place] = node;
  PackedNode &packed_node = growth.packed_nodes[place];
  packed_node.feature = left ? node.split.feature : 0;
  packed_node.left = left ? left : place;
  for (int word = 0; word < N_BINS / 32; word++) packed_node.right_bins[word] = left ? node.split.right_bins[word] : 0;
  if (place == 0) grower.progress->n_nodes = n_joined;
}
