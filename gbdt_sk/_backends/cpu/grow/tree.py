"""Growing one tree, step by step, without returning to Python. Twin of cuda/grow/tree.cu.

A step takes a batch of open nodes, partitions their rows, and searches their children.
Nodes are numbered in the order of splitting, which does not depend on the size of a batch.
"""

from gbdt_sk._backends.cpu.grow.histogram import (
    LOCK_WORDS,
    MIN_GROUP_FEATURES,
    cells_of,
    half_cells,
    padded_features,
)
from gbdt_sk._backends.cpu.grow.nodes import add_leaf, apply_split, drop_work_ahead, work_ahead
from gbdt_sk._backends.cpu.grow.partition import CURSOR_STRIDE, add_spans, keep_column, run_spans
from gbdt_sk._backends.cpu.grow.state import N_COUNTERS, Grower, count_spans, run_kernel
from gbdt_sk._backends.cpu.runtime import Kernel, advance, inline, subroutine
from gbdt_sk._backends.cpu.runtime.intrinsics import atomic_add, call_kernel, struct_address
from gbdt_sk._backends.layout import BLOCK_FEATURES, N_GRADES, NO_SLOT, NODE_STREAM
from gbdt_sk._backends.maths.growth import gain_terms, start_node
from gbdt_sk._backends.maths.hashing import splitmix
from gbdt_sk._backends.maths.primitives import greater, lesser
from gbdt_sk._backends.maths.scales import set_scales, set_sketch_term

_MIN_PART_ROWS = 4096
_SMALL_NODE_ROWS = 500
_TASKS_PER_THREAD = 2


@inline
def _take_slot(grower: Grower) -> int:
    grower.n_free_slots -= 1
    return grower.growth.free_slots[grower.n_free_slots]


@inline
def _add_build(grower: Grower, node: int, sibling: int) -> None:
    """Give a node a slot, and list its histogram to be built from its rows."""
    build = grower.builds[grower.n_builds]
    build.node = node
    build.sibling = sibling
    built = grower.growth.nodes[node]
    built.slot = _take_slot(grower)
    is_large = built.stop - built.start > grower.growth.train.chunk_rows
    grower.is_wide[built.slot] = is_large or grower.histogram_callback != 0
    grower.n_builds += 1


@inline
def _group_width(grower: Grower, n_rows: int, n_parts: int) -> int:
    """Return how many features a task takes: all, unless that would leave threads idle."""
    n_threads, n_features = grower.queue.n_threads, grower.growth.n_features
    width = padded_features((n_features + n_threads - 1) // n_threads)
    # A small node takes less time than moving its histogram to another thread's cache would.
    is_even = 4 * width * n_threads <= 5 * padded_features(n_features)
    if not (is_even and n_rows < _SMALL_NODE_ROWS * grower.n_builds):
        n_groups = (4 * n_threads + 5 * n_parts - 1) // (5 * n_parts)
        width = padded_features((n_features + n_groups - 1) // n_groups)
    width = lesser(width, BLOCK_FEATURES)
    while n_features > BLOCK_FEATURES and BLOCK_FEATURES % width:  # no group is in two blocks
        width += MIN_GROUP_FEATURES
    return int(width)


@inline
def _plan_builds(grower: Grower) -> int:
    """Share the builds among the threads by rows or, where rows are few, by features."""
    growth = grower.growth
    n_rows = 0
    for index in range(grower.n_builds):
        node = growth.nodes[grower.builds[index].node]
        n_rows += node.stop - node.start
    wanted = _TASKS_PER_THREAD * grower.queue.n_threads
    part_rows = greater(n_rows * growth.n_blocks // wanted, _MIN_PART_ROWS)
    part_rows = lesser(part_rows, growth.train.chunk_rows)
    n_parts = 0
    for index in range(grower.n_builds):
        build = grower.builds[index]
        node = growth.nodes[build.node]
        build.n_parts = greater((node.stop - node.start + part_rows - 1) // part_rows, 1)
        build.first_part = n_parts
        n_parts += build.n_parts
    if not growth.train.sparse.n_features:
        grower.group_features = _group_width(grower, n_rows, n_parts)
        grower.n_groups = (growth.n_features - 1) // grower.group_features + 1
    n_groups, n_candidates = grower.n_groups, 0
    for index in range(grower.n_builds):
        build = grower.builds[index]
        build.first_candidate = n_candidates
        n_candidates += 2 * n_groups if build.sibling else n_groups
    if growth.train.sparse.n_features:
        return n_groups
    for index in range(grower.n_builds):
        for word in range(n_groups * LOCK_WORDS if grower.builds[index].n_parts > 1 else 0):
            grower.locks[index * n_groups * LOCK_WORDS + word] = 0
    grower.n_parts = n_parts
    return n_parts * n_groups


@subroutine
def _choose_split(grower: Grower, index: int, first_candidate: int) -> None:
    """Open the node if its best candidate gains enough; keep its histogram if that will help."""
    growth, scales = grower.growth, grower.scales
    node, best = growth.nodes[index], first_candidate
    for candidate in range(first_candidate + 1, first_candidate + grower.n_groups):
        if growth.candidates[candidate].score > growth.candidates[best].score:
            best = candidate
    if growth.candidates[best].score > 0.0:
        node.split = growth.candidates[best]
        unsplit, threshold = gain_terms(node, scales)
        gain = node.split.score - unsplit
        node.is_open = gain > threshold
        node.gain = gain / scales.gradient * scales.hessian / scales.gradient
        if grower.category_set_kernel and growth.is_categorical[node.split.feature]:
            call_kernel(grower.category_set_kernel, struct_address(grower), index)
    will_subtract = node.is_open and node.depth + 1 < growth.rules.max_depth
    is_small = (node.stop - node.start) * 4 * growth.n_slots < grower.n_sampled
    if is_small and growth.train.sparse.n_features:  # slots are few, and the splits lopsided
        will_subtract = False
    if not will_subtract or grower.n_free_slots < 2 * growth.max_batch:
        growth.free_slots[grower.n_free_slots] = node.slot
        grower.n_free_slots += 1
        node.slot = NO_SLOT


@inline
def _search_after_callback(grower: Grower) -> None:
    """Let the callback change the built histograms, and only then search them."""
    call_kernel(grower.histogram_callback, struct_address(grower), 0)
    if grower.n_nodes == 1:
        root = grower.growth.nodes[0]
        cells, half = cells_of(grower, root.slot, 0, 0), half_cells(grower.growth)
        last = grower.growth.n_bins[0] - 1
        root.sum_gradients, root.sum_hessians = cells[last], cells[half + last]
        root.cover = root.sum_hessians / grower.scales.hessian
    run_kernel(grower, grower.search_kernel, grower.n_builds * grower.n_groups)


@inline
def _search_builds(grower: Grower) -> None:
    """Build the listed histograms, and open the nodes that have a good split."""
    run_kernel(grower, grower.histogram_kernel, _plan_builds(grower))
    if grower.histogram_callback:
        _search_after_callback(grower)
    if grower.growth.rules.is_symmetric:
        run_kernel(grower, grower.search_depth_kernel, grower.growth.n_features)
        run_kernel(grower, grower.split_depth_kernel, grower.n_nodes - grower.depth_stop)
    else:
        for index in range(grower.n_builds):
            build = grower.builds[index]
            for side in range(2 if build.sibling else 1):
                first_candidate = build.first_candidate + side * grower.n_groups
                _choose_split(grower, build.sibling if side else build.node, first_candidate)
    grower.n_builds = 0


@inline
def _select_best(grower: Grower) -> int:
    """Make a batch of the open node of highest gain. Return its size, 0 or 1."""
    nodes, best = grower.growth.nodes, -1
    for index in range(grower.n_nodes):
        if nodes[index].is_open and (best < 0 or nodes[index].gain > nodes[best].gain):
            best = index
    grower.batch[0] = best
    return 0 if best < 0 else 1


@inline
def _trim_depth(grower: Grower, n_allowed: int) -> None:
    """Close all but the open nodes of highest gain."""
    nodes, n_open = grower.growth.nodes, 0
    for index in range(grower.next_node, grower.depth_stop):
        n_open += nodes[index].is_open
    for index in range(grower.next_node, grower.depth_stop if n_open > n_allowed else 0):
        gain, rank = nodes[index].gain, 0
        for other in range(grower.next_node, grower.depth_stop):
            is_ahead = nodes[other].gain > gain or (nodes[other].gain == gain and other < index)
            rank += is_ahead and nodes[other].is_open
        if rank >= n_allowed:
            nodes[index].is_open = False


@inline
def _select_from_depth(grower: Grower) -> int:
    """Make a batch of the next open nodes of one depth. Return its size."""
    growth, count = grower.growth, 0
    while count == 0 and grower.next_node < grower.n_nodes:
        if grower.next_node == grower.depth_stop:
            grower.depth_stop = grower.n_nodes
            _trim_depth(grower, (growth.node_capacity - grower.n_nodes) // 2)
        while grower.next_node < grower.depth_stop and count < growth.max_batch:
            grower.batch[count] = grower.next_node
            count += growth.nodes[grower.next_node].is_open
            grower.next_node += 1
    return count


@inline
def _partition_batch(grower: Grower, count: int) -> None:
    """Hand each node's rows to its children, and list the histograms that they need."""
    nodes, n_spans = grower.growth.nodes, 0
    for position in range(count):
        index, cursors = grower.batch[position], position * CURSOR_STRIDE
        grower.cursors[cursors] = nodes[index].start
        grower.cursors[cursors + 1] = nodes[index].stop
        keep_column(grower, nodes[index])
        n_spans = add_spans(grower, index, cursors, n_spans)
    run_spans(grower, grower.partition_kernel, n_spans)
    for position in range(count):
        node, middle = nodes[grower.batch[position]], grower.cursors[position * CURSOR_STRIDE]
        nodes[node.left].start = node.start
        nodes[node.left].stop = nodes[node.left + 1].start = middle
        nodes[node.left + 1].stop = node.stop
        nodes[node.left].n_rows, nodes[node.left + 1].n_rows = (
            middle - node.start,
            node.stop - middle,
        )
        left_is_smaller = middle - node.start <= node.stop - middle
        if grower.growth.smaller_by_hessian:
            left_is_smaller = nodes[node.left].sum_hessians <= nodes[node.left + 1].sum_hessians
        smaller, larger = node.left + 1 - left_is_smaller, node.left + left_is_smaller
        nodes[larger].slot = node.slot
        if node.slot == NO_SLOT:
            _add_build(grower, larger, 0)
        _add_build(grower, smaller, 0 if node.slot == NO_SLOT else larger)
        node.stop = node.start  # the rows are the children's now


@inline
def _grow_tree(grower: Grower) -> None:
    """Grow the tree of `grower.output`, and add it to the scores."""
    growth, rules = grower.growth, grower.growth.rules
    for output in range(growth.n_leaf_values if rules.has_vector_leaves else 0):
        set_sketch_term(growth, grower.key, output)
    set_scales(grower.scales, growth, grower.output)
    grower.n_nodes = grower.depth = grower.next_node = grower.depth_stop = grower.n_builds = 0
    grower.n_ahead = 0
    grower.n_free_slots = growth.n_slots
    for slot in range(growth.n_slots):
        growth.free_slots[slot] = slot
    for grade in range(N_GRADES if grower.sample_kernel else 0):
        growth.grade_counts[grade] = 0
    grower.cursors[0] = grower.root_sums[0] = grower.root_sums[1] = 0
    grower.cursors[1] = growth.train.n_rows
    run_kernel(grower, grower.quantise_kernel, count_spans(grower, growth.train.n_rows))
    if grower.sample_kernel:
        call_kernel(grower.sample_kernel, struct_address(grower), 0)
    root_gradient, root_hessian = float(grower.root_sums[0]), float(grower.root_sums[1])
    root, root_key = growth.nodes[0], splitmix(grower.key, NODE_STREAM)
    start_node(root, grower.scales, root_gradient, root_hessian, 0, root_key)
    add_leaf(grower)
    root.lower, root.upper = -grower.scales.max_step, grower.scales.max_step
    root.stop = root.n_rows = grower.n_sampled = grower.cursors[0]
    _add_build(grower, 0, 0)

    while grower.n_nodes < growth.node_capacity:
        if grower.n_builds:
            _search_builds(grower)
        if grower.is_abandoned:
            return
        count = _select_best(grower) if rules.best_first else _select_from_depth(grower)
        if count == 0:
            break
        is_worked_ahead = growth.nodes[grower.batch[0]].left != 0
        for position in range(count):
            apply_split(grower, grower.batch[position])
        is_deepest = growth.nodes[grower.n_nodes - 1].depth == rules.max_depth
        if not is_worked_ahead and not is_deepest and grower.n_nodes < growth.node_capacity:
            _partition_batch(grower, work_ahead(grower) if rules.best_first else count)
    drop_work_ahead(grower)
    call_kernel(grower.finish_kernel, struct_address(grower), 0)


@Kernel
def grow_trees(grower: Grower, _: int) -> None:
    """Claim the batch's trees one by one, and grow each in its own place."""
    growth, trees = grower.growth, grower.trees
    counters = advance(trees.counters, grower.turn * N_COUNTERS)
    grower.turn = (grower.turn + 1) % trees.n_turns
    while True:
        tree = atomic_add(counters, 0, 1)
        if tree >= counters[2]:
            return
        grower.output, grower.key = counters[3] + tree - counters[1], trees.keys[tree]
        growth.nodes = advance(trees.nodes, tree * trees.nodes_per_tree)
        growth.values = advance(trees.values, tree * growth.node_capacity * growth.n_leaf_values)
        n_words = growth.node_capacity * growth.n_category_words
        growth.category_sets = advance(trees.category_sets, tree * n_words)
        _grow_tree(grower)
        trees.sizes[tree] = grower.n_nodes
