"""From the trees that the kernels grew to a model."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gbdt_sk._backends.bins import BinCuts
from gbdt_sk._backends.buffers import spans
from gbdt_sk._backends.layout import MISSING_BIN, N_BINS
from gbdt_sk._backends.protocol import GrownTree
from gbdt_sk._model.fitted import Model
from gbdt_sk._model.forest import LEAF, Forest
from gbdt_sk._training.state import TrainingState
from gbdt_sk._utils import AnyArray, BoolArray, FloatArray, Int32Array

# Sets of bins are unpacked, to a byte a bin, this many bins at a time.
_UNPACKED_BINS = 1 << 24


@dataclass(frozen=True)
class ForestMaker:
    """Makes one fold's model. It appends a run's trees to the `past` ones, if there are any."""

    template: Callable[..., Model]
    past: Forest | None
    base_scores: FloatArray
    bins: BinCuts
    is_categorical: BoolArray

    def __call__(self, state: TrainingState, n_rounds: int, trees: list[GrownTree]) -> Model:
        if self.past and not trees:
            forest = self.past.first_rounds(n_rounds)
        else:
            forest = _unpack_trees(trees, self.base_scores, self.bins, self.is_categorical)
            forest = self.past.followed_by(forest) if self.past else forest
        return self.template(core=forest, history=state.history, best_score=state.best_score)


def make_forests(makers: list[ForestMaker], state: TrainingState, n_rounds: int) -> list[Model]:
    """The `ModelMaker` of forests. A round's outputs are each fold's trees in turn."""
    rounds = [trees for index, trees in state.outputs.items() if index < n_rounds]
    size = len(makers[0].base_scores)
    return [
        make(state, n_rounds, [tree for trees in rounds for tree in trees[at * size :][:size]])
        for at, make in enumerate(makers)
    ]


def _unpack_trees(
    trees: list[GrownTree], base_scores: FloatArray, bins: BinCuts, is_categorical: BoolArray
) -> Forest:
    nodes = np.concatenate([tree.nodes.view(np.uint8) for tree in trees]).view(trees[0].nodes.dtype)
    sizes = np.array([len(tree.nodes) for tree in trees], np.int32)
    category_sets = [tree.category_sets for tree in trees if tree.category_sets is not None]
    nodes, sizes = _without_idle_splits(nodes, sizes)
    split, is_split = nodes["split"], nodes["left"] > 0
    feature = np.where(is_split, split["feature"], LEAF)
    on_categories = is_split & is_categorical[feature]
    missing_right = split["right_bins"][:, 0] & (1 << MISSING_BIN) != 0
    sets = np.concatenate(category_sets) if category_sets else split["right_bins"]
    category_nodes = np.flatnonzero(on_categories)
    category_counts, listed_categories = np.zeros(len(nodes), np.int32), [np.empty(0, np.int32)]
    for span in spans(len(category_nodes), _UNPACKED_BINS // (32 * sets.shape[1])):
        batch = category_nodes[span]
        is_listed = np.unpackbits(sets[batch].view(np.uint8), axis=1, bitorder="little").view(bool)
        if not category_sets:
            is_bin = np.arange(N_BINS) < bins.counts[feature[batch], None]
            is_listed ^= missing_right[batch, None] & is_bin
        category_counts[batch] = is_listed.sum(axis=1)
        listed_categories.append(np.nonzero(is_listed)[1].astype(np.int32) - 1)
    return Forest(
        base_scores=base_scores,
        cuts=bins.cuts,
        tree_sizes=sizes,
        feature=feature,
        left=nodes["left"].copy(),
        cut=np.where(is_split & ~on_categories, split["last_left_bin"] - 1, -1),
        missing_left=is_split & ~missing_right,
        category_counts=category_counts,
        listed_categories=np.concatenate(listed_categories),
        value=np.where(is_split, 0.0, nodes["value"]),
        gain=np.where(is_split, nodes["gain"], 0.0),
        cover=nodes["cover"].copy(),
    )


def _without_idle_splits(nodes: AnyArray, sizes: Int32Array) -> tuple[AnyArray, Int32Array]:
    """Drop the nodes of symmetric trees that could not take their depth's split.

    Such a node sends every row left.
    """
    first_nodes = sizes.cumsum(dtype=np.int64) - sizes
    roots = np.repeat(first_nodes, sizes)
    left, is_split = nodes["left"] + roots, nodes["left"] > 0
    is_idle = is_split & (nodes["sum_hessians"][left + is_split] == 0)
    if not is_idle.any():
        return nodes, sizes
    is_kept = np.zeros(len(nodes), np.bool_)
    is_kept[first_nodes] = is_kept[left[is_split & ~is_idle]] = True
    is_kept[left[is_split & ~is_idle] + 1] = True
    stand_ins = np.flatnonzero(is_kept)
    while is_idle[stand_ins].any():
        stand_ins = np.where(is_idle[stand_ins], left[stand_ins], stand_ins)
    kept, place = nodes[stand_ins], is_kept.cumsum() - 1
    kept["left"] = np.where(is_split, place[left] - place[roots], 0)[stand_ins]
    return kept, np.add.reduceat(is_kept, first_nodes, dtype=np.int32)
