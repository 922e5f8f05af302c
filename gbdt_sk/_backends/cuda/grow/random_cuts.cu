// The cuts that a node draws at random. Twin of cpu/grow/random_cuts.py.

struct DrawnCuts {
  int last, stride = 0, first = 0;  // no stride: the node tries every cut

  __device__ DrawnCuts(const Growth &growth, const Node &node, int feature) : last(growth.n_bins[feature] - 1) {
    if (growth.rules.random_cuts == 0.0 || growth.is_categorical[feature]) return;
    u64 key = splitmix(node.key, CUT_STREAM);
    if (unit_interval(key) >= growth.rules.random_cuts) return;
    stride = (last - 2 + DRAWN_CUTS) / DRAWN_CUTS;
    first = 1 + (int)(unit_interval(splitmix(key, feature)) * stride);
  }

  __device__ bool allows(int bin) const {
    return stride == 0 || bin == last || (bin >= first && bin < last && (bin - first) % stride == 0);
  }
};
