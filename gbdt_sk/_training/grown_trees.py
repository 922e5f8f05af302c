"""From the trees that the kernels grew to a model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from gbdt_sk._backends.bins import BinCuts
from gbdt_sk._backends.layout import MISSING_BIN, N_BINS, LeafTerm, Node
from gbdt_sk._backends.protocol import GrownTree
from gbdt_sk._data import Feature
from gbdt_sk._model.fitted import Model
from gbdt_sk._model.forest import LEAF, Forest, ForestBuffer
from gbdt_sk._training.batches import Joining
from gbdt_sk._training.state import TrainingState
from gbdt_sk._utils import AnyArray, BoolArray, FloatArray, Int32Array, spans

# Sets of bins are unpacked, to a byte a bin, this many bins at a time.
_UNPACKED_BINS = 1 << 24
_GROWN_BYTES = 1 << 20


@dataclass(frozen=True)
class ForestMaker:
    """Makes one fold's model. It appends a run's trees to the `past` ones, if there are any."""

    template: Callable[..., Model]
    past: Forest | None
    base_scores: FloatArray
    bins: BinCuts
    features: tuple[Feature, ...]
    is_categorical: BoolArray
    n_parallel: int
    joining: Joining | None
    weigh: Callable[[int], FloatArray] | None = None  # the rounds, as they were after so many

    def for_parts(self) -> "ForestMaker":
        """Return a maker of forests that read the parts' tables, which have only binned inputs."""
        return replace(
            self,
            base_scores=np.zeros_like(self.base_scores),
            bins=BinCuts(self.bins.cuts),
            features=tuple(map(self.features.__getitem__, self.bins.inputs.tolist())),
            is_categorical=self.is_categorical[self.bins.inputs],
        )

    def __call__(self, state: TrainingState, n_rounds: int, parts: list[Forest]) -> Model:
        kept, n_left = [], n_rounds
        for part in (self.past, *parts):
            if part and n_left > 0:
                kept.append(part if part.n_rounds <= n_left else part.first_rounds(n_left))
                n_left -= part.n_rounds
        if self.joining:
            forest = self.joining.join(kept[0], kept[1:], self.bins.all_inputs.cuts)
        else:
            forest = Forest.followed_by(*kept) if len(kept) > 1 else kept[0]
        forest = forest.scaled(self.weigh(n_rounds)) if self.weigh else forest
        return self.template(core=forest, history=state.history, best_score=state.best_score)


def make_forests(makers: list[ForestMaker], state: TrainingState, n_rounds: int) -> list[Model]:
    """The `ModelMaker` of forests. The run can go on."""
    packed = [[each.view().followed_by() for each in state.forests]] if state.forests else []
    by_fold = zip(makers, *packed, *_unpack_rounds(makers, state), strict=True)
    return [make(state, n_rounds, parts) for make, *parts in by_fold]


def finish_forests(makers: list[ForestMaker], state: TrainingState) -> list[Model]:
    """Return the models of a finished run, which take over its trees."""
    _pack_rounds(makers, state)
    by_fold = [[each.view()] for each in state.forests] or [[]] * len(makers)
    state.forests = []
    return [make(state, state.n_kept, parts) for make, parts in zip(makers, by_fold, strict=True)]


def pack_if_many(makers: list[ForestMaker], state: TrainingState) -> None:
    """Move the latest rounds into forests, once they are many. Those take far less memory."""
    newest = state.outputs[state.n_run - 1]
    tree_bytes = newest[0].nodes.nbytes + newest[0].values.nbytes
    if tree_bytes * len(newest) * len(state.outputs) > _GROWN_BYTES:
        _pack_rounds(makers, state)


def _pack_rounds(makers: list[ForestMaker], state: TrainingState) -> None:
    for forests in _unpack_rounds(makers, state):
        state.forests = state.forests or [ForestBuffer() for _ in makers]
        for buffer, forest in zip(state.forests, forests, strict=True):
            buffer.append(forest)
    state.outputs = {}


def _unpack_rounds(makers: list[ForestMaker], state: TrainingState) -> list[list[Forest]]:
    """Return each fold's forest of the latest rounds, if there are any."""
    if not state.outputs:
        return []
    rounds = list(state.outputs.values())
    size = len(rounds[0]) // len(makers)  # a round's outputs are each fold's trees in turn
    by_fold = ([tree for trees in rounds for tree in trees[at * size :][:size]] for at in count())
    return [list(map(unpack_trees, makers, by_fold))]


def unpack_trees(maker: ForestMaker, trees: list[GrownTree]) -> Forest:
    bins, values = maker.bins, np.concatenate([tree.values for tree in trees], axis=1)
    sizes = np.array([len(tree.nodes) for tree in trees], np.int32)
    category_sets = [tree.category_sets for tree in trees if tree.category_sets is not None]
    nodes, sizes, places = _without_idle_splits(join_nodes(trees), sizes)
    split, is_split = nodes["split"], nodes["left"] > 0
    feature = np.where(is_split, split["feature"], 0)
    on_categories = is_split & maker.is_categorical[bins.inputs[feature]]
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
    terms, term_counts = _join_terms(trees, places, sizes)
    terms["feature"] = bins.inputs[terms["feature"]]
    return Forest(
        base_scores=maker.base_scores,
        cuts=bins.all_inputs.cuts,
        tree_sizes=sizes,
        term_counts=term_counts,
        terms=terms,
        feature=np.where(is_split, bins.inputs[feature], LEAF),
        left=nodes["left"].copy(),
        cut=np.where(is_split & ~on_categories, split["last_left_bin"] - 1, -1),
        missing_left=is_split & ~missing_right,
        category_counts=category_counts,
        listed_categories=np.concatenate(listed_categories),
        value=values.T[places[~is_split]]
        if len(values) > 1
        else np.where(is_split, 0.0, values[0, places]),
        gain=np.where(is_split, nodes["gain"], 0.0),
        cover=nodes["cover"].copy(),
        n_parallel=maker.n_parallel,
    )


def join_nodes(trees: list[GrownTree]) -> AnyArray:
    return np.frombuffer(b"".join(tree.nodes.tobytes() for tree in trees), Node.dtype)


def _join_terms(
    trees: list[GrownTree], places: AnyArray, sizes: Int32Array
) -> tuple[AnyArray, Int32Array]:
    """Return the terms and each tree's count, for a forest whose nodes were at these places."""
    by_tree = [b"" if tree.terms is None else tree.terms.tobytes() for tree in trees]
    terms = np.frombuffer(bytearray().join(by_tree), LeafTerm.dtype)
    counts = np.array([*map(len, by_tree)], np.int32) // terms.itemsize
    roots = np.cumsum([0, *(len(tree.nodes) for tree in trees)])
    if len(terms) and len(places) < roots[-1]:
        node_at = np.zeros(roots[-1], np.int64)
        node_at[places] = np.arange(len(places))
        leaves = node_at[roots[:-1].repeat(counts) + terms["leaf"]]
        terms["leaf"] = leaves - (sizes.cumsum() - sizes).repeat(counts)
        terms = terms[leaves.argsort(kind="stable")]
    return terms, counts


def _without_idle_splits(
    nodes: AnyArray, sizes: Int32Array
) -> tuple[AnyArray, Int32Array, AnyArray]:
    """Drop the nodes of symmetric trees that could not take their depth's split.

    Such a node sends every row left. Return the nodes, the sizes, and where each node was.
    """
    first_nodes = sizes.cumsum(dtype=np.int64) - sizes
    roots = np.repeat(first_nodes, sizes)
    left, is_split = nodes["left"] + roots, nodes["left"] > 0
    is_idle = is_split & (nodes["sum_hessians"][left + is_split] == 0)
    if not is_idle.any():
        return nodes, sizes, np.arange(len(nodes))
    is_kept = np.zeros(len(nodes), np.bool_)
    is_kept[first_nodes] = is_kept[left[is_split & ~is_idle]] = True
    is_kept[left[is_split & ~is_idle] + 1] = True
    stand_ins = np.flatnonzero(is_kept)
    while is_idle[stand_ins].any():
        stand_ins = np.where(is_idle[stand_ins], left[stand_ins], stand_ins)
    as_bytes = nodes.view((np.void, nodes.itemsize))  # NumPy would copy it field by field
    kept, place = np.frombuffer(as_bytes.take(stand_ins), nodes.dtype), is_kept.cumsum() - 1
    kept["left"] = np.where(is_split, place[left] - place[roots], 0)[stand_ins]
    return kept, np.add.reduceat(is_kept, first_nodes, dtype=np.int32), stand_ins
