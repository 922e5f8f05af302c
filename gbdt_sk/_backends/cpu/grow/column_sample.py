"""`may_use` for a group of features at once, so that their chains of hashes overlap."""

import numpy as np

from gbdt_sk._backends import layout
from gbdt_sk._backends.cpu.runtime import stack_array, subroutine
from gbdt_sk._backends.layout import BLOCK_FEATURES, Growth, Node
from gbdt_sk._backends.maths.growth import may_interact
from gbdt_sk._backends.maths.hashing import count_half_bits, integer_below, permute_bits, splitmix
from gbdt_sk._backends.structs import Int64, Pointer, UInt64


@subroutine
def _shuffle(key: UInt64, positions: Pointer[Int64], n_lanes: int, count: int) -> None:
    """Replace each position that is below `count` with its `shuffled_position`."""
    lanes, walking = stack_array(BLOCK_FEATURES, np.int64), stack_array(BLOCK_FEATURES, np.int64)
    half_bits, rotation, n_walking = count_half_bits(count), integer_below(key, count), 0
    for lane in range(n_lanes):
        rotated = positions[lane] + rotation
        lanes[n_walking], walking[n_walking] = lane, rotated - (count if rotated >= count else 0)
        n_walking += positions[lane] < count
    while n_walking:
        for index in range(n_walking):
            walking[index] = permute_bits(key, walking[index], half_bits)
        n_walked, n_walking = n_walking, 0
        for index in range(n_walked):
            lane, position = lanes[index], walking[index]
            positions[lane], lanes[n_walking], walking[n_walking] = position, lane, position
            n_walking += position >= count


@subroutine
def find_usable(
    growth: Growth, tree_key: UInt64, node: Node, first: int, count: int, usable: Pointer[Int64]
) -> None:
    """Write whether the node may split on each of so many features from the `first` on."""
    rules, positions = growth.rules, usable
    for lane in range(count):
        positions[lane] = growth.inputs[first + lane]
    column_key = splitmix(tree_key, layout.COLUMN_STREAM)
    if rules.n_tree_features < growth.n_inputs:
        _shuffle(column_key, positions, count, growth.n_inputs)
    if rules.n_level_features != rules.n_tree_features:
        level_key = splitmix(column_key, layout.LEVEL_STREAM + node.depth)
        _shuffle(level_key, positions, count, rules.n_tree_features)
    if rules.n_node_features != rules.n_level_features:
        _shuffle(node.key, positions, count, rules.n_level_features)
    for lane in range(count):
        usable[lane] = positions[lane] < rules.n_node_features
    for lane in range(count if growth.max_path_features or growth.n_group_words else 0):
        usable[lane] = usable[lane] != 0 and may_interact(growth, node, first + lane)
