"""Finishing a tree: each row's leaf, leaf values from wide sums, and the new scores."""

import numpy as np

from gbdt_sk._backends.cpu.grow import partition
from gbdt_sk._backends.cpu.grow.partition import SPAN_ROWS
from gbdt_sk._backends.cpu.grow.state import Grower, count_spans, run_kernel
from gbdt_sk._backends.cpu.predict.tiles import take_tests
from gbdt_sk._backends.cpu.predict.walk import walk_rows
from gbdt_sk._backends.cpu.runtime import (
    Kernel,
    advance,
    inline,
    intrinsics,
    stack_array,
    subroutine,
)
from gbdt_sk._backends.layout import N_BINS, TESTED_ROWS, PackedNode
from gbdt_sk._backends.maths.growth import set_leaf_value, sums_only_sampled
from gbdt_sk._backends.maths.primitives import greater, lesser, lowest_bit, quotient
from gbdt_sk._backends.maths.scales import gradient_quantity, wide_scale
from gbdt_sk._data.weights import REPEATED

MAX_TESTS = 384  # more take longer than following the lists of rows
MAX_TESTED_LEAVES = 256
_MAX_TESTED_NODES = 2 * MAX_TESTED_LEAVES
_MAX_LABELLING_THREADS = 3
_LOCAL_SUMS = 8192
_CACHED_BYTES = 1 << 22


@subroutine
def _add_tests(grower: Grower, packed_node: PackedNode, number: int, right: int) -> None:
    """Add a test for each run of bins that goes right. One run may wrap around."""
    edges, count = stack_array(N_BINS, np.int64), 0
    wraps = carry = np.int64(packed_node.right_bins[N_BINS // 32 - 1] >> 31)
    for word in range(N_BINS // 32):
        bits = np.int64(packed_node.right_bins[word])
        remaining, carry = (bits ^ (bits << 1 | carry)) & 0xFFFFFFFF, bits >> 31
        while remaining:
            edges[count] = 32 * word + lowest_bit(remaining)
            count += 1
            remaining &= remaining - 1
    for run in range(wraps, count, 2):
        test = grower.tests[lesser(grower.n_tests, MAX_TESTS - 1)]
        test.column, test.node, test.right = packed_node.feature, number, right
        test.shift = 128 - edges[run]
        test.limit = 128 + edges[run + 1 if run + 1 < count else 0] - edges[run]
        grower.n_tests += 1


@inline
def _list_depth_tests(grower: Grower) -> None:
    """Give each depth of a symmetric tree a bit of the number. An idle node sends all rows left."""
    growth, leaves = grower.growth, grower.numbered_leaves
    grower.n_tests = leaves[0] = 0
    for depth in range(grower.depth):
        n_before = grower.n_tests
        for number in range(1 << depth):
            packed_node, node = growth.packed_nodes[leaves[number]], growth.nodes[leaves[number]]
            is_used = growth.nodes[node.left + 1].sum_hessians > 0.0
            leaves[number], leaves[number + (1 << depth)] = node.left, node.left + is_used
            if is_used and grower.n_tests == n_before:
                _add_tests(grower, packed_node, 0, 1 << depth)


@inline
def _list_tests(grower: Grower) -> None:
    """Turn a small tree into range tests. A left child keeps its parent's number."""
    growth, numbers = grower.growth, stack_array(_MAX_TESTED_NODES, np.int64)
    grower.n_tests = numbers[0] = 0
    is_small = grower.n_nodes < _MAX_TESTED_NODES and not growth.train.sparse.n_features
    for index in range(grower.n_nodes if is_small else 0):
        left = growth.packed_nodes[index].left
        if left == index:
            grower.numbered_leaves[numbers[index]] = index
        else:
            numbers[left], numbers[left + 1] = numbers[index], (left + 1) >> 1
            _add_tests(grower, growth.packed_nodes[index], numbers[index], (left + 1) >> 1)
    if not is_small:
        grower.n_tests = MAX_TESTS + 1


@inline
def _labels_from_lists(grower: Grower) -> bool:
    """Whether `label_span` serves the sampled rows. Many threads would fight over its lines."""
    has_few_threads = grower.queue.n_threads <= _MAX_LABELLING_THREADS
    return grower.n_tests < 0 and (has_few_threads or grower.growth.train.sparse.n_features > 0)


@Kernel
def label_span(grower: Grower, task: int) -> None:
    """Note the leaf of each row in a leaf, or in a last split, whose rows were not partitioned."""
    growth, span, sides = grower.growth, grower.spans[task], stack_array(SPAN_ROWS, np.uint8)
    rows = advance(partition.row_list(growth, growth.nodes[span.node]), span.start)
    left, leaf_of_row = growth.packed_nodes[span.node].left, growth.leaf_of_row
    if left != span.node:
        partition.find_sides(grower, span, sides)
    for position in range(span.stop - span.start):
        leaf_of_row[rows[position]] = left + (sides[position] if left != span.node else 0)


@Kernel
def find_leaves(grower: Grower, task: int) -> None:
    """Note the leaves of a span of the training rows or, after those, of the validation rows."""
    growth, n_spans = grower.growth, count_spans(grower, grower.growth.train.n_rows)
    is_train = task < n_spans
    data = growth.train if is_train else growth.validation
    leaf_of_row = growth.leaf_of_row if is_train else grower.validation_leaves
    is_labelled = is_train and _labels_from_lists(grower)
    if is_labelled and grower.n_sampled == data.n_rows:
        return
    rows, leaves = stack_array(TESTED_ROWS, np.uint32), stack_array(TESTED_ROWS, np.uint32)
    numbers, of_numbers = stack_array(TESTED_ROWS, np.uint8), grower.numbered_leaves
    first = (task if is_train else task - n_spans) * grower.span_rows
    stop = lesser(first + grower.span_rows, data.n_rows)
    is_large = data.n_rows * growth.n_features > _CACHED_BYTES
    for start in range(first, stop, TESTED_ROWS):
        count, n_walked = lesser(TESTED_ROWS, stop - start), 0
        if grower.n_tests >= 0:
            columns, target = advance(data.columns, start), advance(leaf_of_row, start)
            for index in range(
                grower.n_tests
            ):  # the tests jump between too many columns to be foreseen
                column = advance(columns, grower.tests[index].column * data.n_rows + TESTED_ROWS)
                for line in range(0, TESTED_ROWS if is_large else 0, 64):
                    intrinsics.prefetch_far(column, line)
            take_tests(
                grower.tests, grower.n_tests, grower.sets_bits, columns, data.n_rows, numbers
            )
            for row in range(count):
                target[row] = of_numbers[numbers[row]]
            continue
        for row in range(start, start + count):
            rows[n_walked] = row
            n_walked += not is_labelled or growth.packed[row] == 0
        sets = growth.category_sets
        walk_rows(growth.packed_nodes, 0, grower.depth, data, sets, rows, leaves, n_walked)
        for position in range(n_walked):
            leaf_of_row[rows[position]] = leaves[position]


@Kernel
def sum_leaves(grower: Grower, task: int) -> None:
    """Add some rows' gradients and hessians to their leaves, for one of a leaf's values."""
    growth, rows = grower.growth, grower.growth.train
    value = quotient(task, count_spans(grower, rows.n_rows))
    start = (task - value * count_spans(grower, rows.n_rows)) * grower.span_rows
    count, quantity = (
        lesser(grower.span_rows, rows.n_rows - start),
        gradient_quantity(rows, grower.output + value),
    )
    gradients = advance(rows.quantities, quantity * rows.n_rows + start)
    hessians = advance(gradients, rows.n_rows)
    packed, weights = advance(growth.packed, start), advance(rows.weights, start)
    leaf_of_row = advance(growth.leaf_of_row, start)
    leaf_sums = advance(growth.leaf_sums, 2 * value * growth.node_capacity)
    gradient_scale, hessian_scale = wide_scale(rows, quantity), wide_scale(rows, quantity + 1)
    is_repeated, is_sampled = rows.weighting == REPEATED, sums_only_sampled(growth)
    n_local = lesser(2 * grower.n_nodes, _LOCAL_SUMS)
    local_sums = stack_array(_LOCAL_SUMS, np.int64)
    for cell in range(n_local):
        local_sums[cell] = 0
    n_done = 0 if is_repeated or is_sampled or n_local == _LOCAL_SUMS else count & -4
    for first in range(0, n_done, 4):  # the usual case, with four leaves loaded before any store
        at = advance(leaf_of_row, first)
        leaves = at[0], at[1], at[2], at[3]
        for step in range(4):
            sums = advance(local_sums, 2 * leaves[step])
            sums[0] += np.int64(gradients[first + step] * gradient_scale)
            sums[1] += greater(np.int64(hessians[first + step] * hessian_scale), 1)
    for row in range(n_done, count):
        repeats = np.int32(weights[row]) if is_repeated else 1
        repeats *= not is_sampled or packed[row] != 0
        gradient = np.int64(gradients[row] * gradient_scale) * repeats
        hessian = greater(np.int64(hessians[row] * hessian_scale), 1) * repeats
        cell = 2 * leaf_of_row[row]
        if cell < _LOCAL_SUMS:
            local_sums[cell] += gradient
            local_sums[cell + 1] += hessian
        else:
            intrinsics.atomic_add(leaf_sums, cell, gradient)
            intrinsics.atomic_add(leaf_sums, cell + 1, hessian)
    for cell in range(n_local):
        if local_sums[cell]:
            intrinsics.atomic_add(leaf_sums, cell, local_sums[cell])


@Kernel
def set_leaf_values(grower: Grower, value: int) -> None:
    for index in range(grower.n_nodes):
        if not grower.growth.nodes[index].left:
            set_leaf_value(grower.growth, grower.scales, grower.output + value, index)


@Kernel
def add_leaves(grower: Grower, task: int) -> None:
    """Add the tree to the scores of a span of rows, numbered as in `find_leaves`."""
    growth, n_spans = grower.growth, count_spans(grower, grower.growth.train.n_rows)
    n_all = n_spans + count_spans(grower, growth.validation.n_rows)
    value = quotient(task, n_all)
    span = task - value * n_all
    data = growth.train if span < n_spans else growth.validation
    start = (span if span < n_spans else span - n_spans) * grower.span_rows
    leaves = advance(growth.leaf_of_row if span < n_spans else grower.validation_leaves, start)
    scores = advance(data.scores, (grower.output + value) * data.n_rows + start)
    values = advance(growth.values, value * growth.node_capacity)
    for row in range(lesser(grower.span_rows, data.n_rows - start)):
        scores[row] += values[leaves[row]]
    kept = advance(data.leaves, grower.output * data.n_rows + start)
    for row in range(lesser(grower.span_rows, data.n_rows - start) if data.keeps_leaves else 0):
        kept[row] = leaves[row]


@Kernel
def finish_tree(grower: Grower, _: int) -> None:
    """Give a grown tree its values, and add it to the scores."""
    growth, n_values, n_spans = grower.growth, grower.growth.n_leaf_values, 0
    n_train = count_spans(grower, growth.train.n_rows)
    n_all = n_train + count_spans(grower, growth.validation.n_rows)
    grower.sets_bits = growth.rules.is_symmetric and 1 << grower.depth <= MAX_TESTED_LEAVES
    if grower.sets_bits:
        _list_depth_tests(grower)
    else:
        _list_tests(grower)
    has_columns = growth.validation.has_columns or not growth.validation.n_rows
    if grower.n_tests > MAX_TESTS or not (growth.train.has_columns and has_columns):
        grower.n_tests = -1
    for index in range(grower.n_nodes if _labels_from_lists(grower) else 0):
        n_spans = partition.add_spans(grower, index, 0, n_spans)
    partition.run_spans(grower, grower.label_kernel, n_spans)
    run_kernel(grower, grower.find_leaves_kernel, n_all)
    for value in range(n_values):
        for cell in range(2 * grower.n_nodes):
            growth.leaf_sums[2 * value * growth.node_capacity + cell] = 0
    if grower.quantile_kernel:
        run_kernel(grower, grower.quantile_kernel, 0 if grower.leaf_callback else grower.n_nodes)
    else:
        run_kernel(grower, grower.sum_leaves_kernel, n_values * n_train)
    if grower.leaf_callback:
        intrinsics.call_kernel(grower.leaf_callback, intrinsics.struct_address(grower), 0)
    run_kernel(grower, grower.leaf_values_kernel, n_values)
    run_kernel(grower, grower.add_leaves_kernel, n_values * n_all)
