"""Adding nodes to a growing tree.

Best-first growth splits one node at a time, which leaves many threads idle. So a step also works
*ahead* on the next best nodes. The children of such a node wait beyond `node_capacity`, and join
the tree only if their parent becomes the best. The tree is the same either way.
"""

from gbdt_sk._backends.cpu.grow.state import Grower
from gbdt_sk._backends.cpu.runtime import inline, subroutine
from gbdt_sk._backends.layout import N_BINS, PackedNode
from gbdt_sk._backends.maths.growth import make_children
from gbdt_sk._backends.maths.primitives import greater, lesser


@inline
def _clear_packed_node(packed_node: PackedNode) -> None:
    packed_node.feature = 0
    for word in range(N_BINS // 32):
        packed_node.right_bins[word] = 0


@subroutine
def add_leaf(grower: Grower) -> None:
    """Count the node after the last as part of the tree."""
    growth, index = grower.growth, grower.n_nodes
    _clear_packed_node(growth.packed_nodes[index])
    growth.packed_nodes[index].left = index
    grower.n_nodes += 1
    grower.depth = greater(grower.depth, growth.nodes[index].depth)


@subroutine
def _make_children(grower: Grower, index: int, place: int) -> None:
    split, packed_node = grower.growth.nodes[index].split, grower.growth.packed_nodes[index]
    packed_node.feature = split.feature
    for word in range(N_BINS // 32):
        packed_node.right_bins[word] = split.right_bins[word]
    make_children(grower.growth, grower.scales, index, place)


@inline
def apply_split(grower: Grower, index: int) -> None:
    """Add a node's children to the tree, whether or not they were made ahead."""
    nodes = grower.growth.nodes
    node = nodes[index]
    if node.left:
        for side in range(2):
            nodes[grower.n_nodes + side] = nodes[node.left + side]
        grower.n_ahead -= 1
    else:
        _make_children(grower, index, grower.n_nodes)
    node.is_open = False
    node.left = grower.growth.packed_nodes[index].left = grower.n_nodes
    add_leaf(grower)
    add_leaf(grower)


@inline
def work_ahead(grower: Grower) -> int:
    """Add the next best nodes to a batch of one. Return the batch's size."""
    growth, nodes = grower.growth, grower.growth.nodes
    # Nodes not yet found will take some of the splits that are left.
    n_splits_left = (growth.node_capacity - grower.n_nodes) // 2
    size = lesser(growth.max_batch, 1 + n_splits_left // 2 - grower.n_ahead)
    for position in range(1, size):
        best = -1
        for index in range(grower.n_nodes):
            node = nodes[index]
            has_work = node.is_open and not node.left and node.depth + 1 < growth.rules.max_depth
            if has_work and (best < 0 or node.gain > nodes[best].gain):
                best = index
        if best < 0:
            return position
        _make_children(grower, best, growth.node_capacity + 2 * best)
        grower.batch[position] = best
        grower.n_ahead += 1
    return greater(size, 1)


@inline
def drop_work_ahead(grower: Grower) -> None:
    """Nodes that never became the best are leaves. A partition only read their lists of rows."""
    nodes = grower.growth.nodes
    for index in range(grower.n_nodes):
        node = nodes[index]
        if node.is_open and node.left:
            node.stop = nodes[node.left + 1].stop
            node.left = 0
            _clear_packed_node(grower.growth.packed_nodes[index])
