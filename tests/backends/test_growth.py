"""Properties of histograms, splits and partition, checked on one tree's integers."""

import math
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from gbdt_sk._backends import Context, select
from gbdt_sk._backends.bins import BinCuts
from gbdt_sk._backends.cpu.grow.histogram import FEATURE_CELLS, padded_features
from gbdt_sk._backends.layout import N_BINS, TreeRules
from gbdt_sk._backends.protocol import Constraints, TreeProblem
from gbdt_sk._data import Feature, Schema, encode, read_source
from gbdt_sk._data.labelled import EncodedData
from gbdt_sk._data.weights import describe_weights
from gbdt_sk._features.cuts import category_cuts
from gbdt_sk._losses import score_rows
from gbdt_sk._losses.squared_error import SquaredError
from gbdt_sk._peers import RowPartition

cases = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 1000),
        "n_rows": st.sampled_from([1, 2, 31, 257, 2049, 9000, 70_001]),
        "n_features": st.sampled_from([1, 3, 9, 13, 33]),
        "n_values": st.sampled_from([1, 2, 7, 255]),
        "missing": st.sampled_from([0, 0.3]),
        "repeats": st.sampled_from([1, 16]),
        "subsample": st.sampled_from([1.0, 0.5]),
        "best_first": st.booleans(),
        "n_threads": st.sampled_from([1, 3]),
    }
)


def grow(device, case, max_depth=4):
    """Grow a tree on known bins. Return it with the integers that it was grown from."""
    case = SimpleNamespace(**case)
    rng = np.random.default_rng(case.seed)
    shape = case.n_rows, case.n_features
    bins = 1 + (rng.random(shape) ** 3 * case.n_values).astype(np.int64)
    bins[rng.random(shape) < case.missing] = 0
    # Large gradients of one sign fill narrow cells as far as they can be filled.
    targets = 30 + bins[:, 0] % 3 + (bins[:, -1] == 0) + rng.random(case.n_rows)
    weights = rng.integers((case.repeats + 1) // 2, case.repeats + 1, case.n_rows).astype(float)
    schema = Schema((Feature("number"),) * case.n_features)
    table = encode(read_source(np.where(bins, bins - 1, np.nan)), schema, estimator_name="")
    data = EncodedData(table, targets, describe_weights(weights, RowPartition.alone(case.n_rows)))
    base_scores = np.array([31.0 * (case.seed % 2)])
    make_problem = partial(
        TreeProblem,
        rule_schedule=iter([0]),
        constraints=Constraints(
            np.zeros(case.n_features, np.int32), np.zeros((case.n_features, 0), np.int64)
        ),
        is_categorical=np.arange(case.n_features) % 2 == case.seed % 3,
        rules=(
            TreeRules(
                learning_rate=1,
                max_delta_step=math.inf,
                subsample=case.subsample,
                max_depth=max_depth,
                max_leaves=12,
                best_first=case.best_first,
                n_tree_features=case.n_features,
                n_level_features=case.n_features,
                n_node_features=case.n_features,
            ),
        ),
    )
    with select(Context(0 if device == "cuda" else None, case.n_threads)) as backend:
        cuts = BinCuts((category_cuts(case.n_values),) * case.n_features)
        binned = backend.bin(data, cuts, sparse=False)
        scored = score_rows(backend, data, [SquaredError()], base_scores, trains=True)
        scored.attach(binned)
        problem = make_problem([scored], binned)
        # The loss and the rows' leaves would be written over the packed gradients.
        apart = {
            "packed": backend.arrays.empty((1, case.n_rows), np.int64),
            "leaf_of_row": backend.arrays.empty(case.n_rows, np.uint32),
        }
        with mock.patch("gbdt_sk._backends.growth._allocate_by_rows", return_value=apart):
            trainer = backend.trainer(problem)
        (grower,) = trainer._lanes[0] if device == "cuda" else trainer._all_lanes[0].growers
        ((nodes, *_),) = trainer.start_round([case.seed], 1.0)().outputs
        arrays = {name: grower.growth.array(name) for name in ("packed", "row_lists")}
        arrays["histograms"] = getattr(grower, "state", grower).array("histograms")
        if device == "cuda":
            arrays = {name: array.get() for name, array in arrays.items()}
    arrays["row_lists"] = arrays["row_lists"][: 2 * case.n_rows].reshape(2, -1)
    arrays["is_wide"] = device == "cpu" and grower.array("is_wide")[-1]
    (packed,) = arrays["packed"]
    tree = SimpleNamespace(nodes=nodes, bins=bins, problem=problem, **arrays)
    tree.sums = np.stack([packed >> 32, packed & 0xFFFFFFFF], axis=1)
    tree.rows = {0: np.flatnonzero(packed)}
    for index, node in enumerate(nodes):
        if node["left"]:
            rows, split = tree.rows[index], node["split"]
            sides = np.unpackbits(split["right_bins"].view(np.uint8), bitorder="little")
            right = sides[bins[rows, split["feature"]]] == 1
            tree.rows[node["left"]], tree.rows[node["left"] + 1] = rows[~right], rows[right]
    return tree


def histogram(tree, rows, feature):
    cells = np.zeros((N_BINS, 2), np.int64)
    np.add.at(cells, tree.bins[rows, feature], tree.sums[rows])
    return cells


def best_score(tree, rows):
    best, total = 0.0, tree.sums[rows].sum(axis=0)
    for feature, is_categorical in enumerate(tree.problem.is_categorical):
        cells = histogram(tree, rows, feature)
        if is_categorical:  # with no L2, the best subset is a prefix in this order (Fisher)
            cells = cells[cells[:, 1] > 0]
            left = cells[np.argsort(cells[:, 0] / cells[:, 1])].cumsum(axis=0)
        else:
            left = np.concatenate([cells.cumsum(axis=0), cells[1:].cumsum(axis=0)])
        left = left[(left[:, 1] > 0) & (left[:, 1] < total[1])].astype(float)
        right = total - left
        scores = left[:, 0] ** 2 / left[:, 1] + right[:, 0] ** 2 / right[:, 1]
        best = max(best, scores.max(initial=0))
    return best


@settings(max_examples=30)
@given(case=cases)
def test_the_root_histogram_is_exact(device, case):
    tree = grow(device, case, max_depth=1)
    for feature in range(case["n_features"]):
        expected = histogram(tree, tree.rows[0], feature)[: case["n_values"] + 1]
        if device == "cuda":  # the root takes the last slot
            blocks = tree.histograms.reshape(-1, -(-case["n_features"] // 32), N_BINS, 32, 2)[-1]
            found = blocks[feature // 32, :, feature % 32]
        else:
            halves = tree.histograms.reshape(
                -1, 2, padded_features(case["n_features"]), FEATURE_CELLS
            )
            first, second = np.diff(halves[-1, :, feature], prepend=0)
            found = np.transpose(
                [first, second] if tree.is_wide else [first >> 32, first & 0xFFFFFFFF]
            )
        np.testing.assert_array_equal(found[: len(expected)], expected)


@settings(max_examples=40)
@given(case=cases)
def test_every_split_is_the_best_and_has_exact_sums(device, case):
    tree = grow(device, case)
    for index, node in enumerate(tree.nodes):
        sums = tree.sums[tree.rows[index]].sum(axis=0)
        assert [node["sum_gradients"], node["sum_hessians"]] == sums.tolist()
        if node["left"]:
            children = tree.nodes[node["left"] : node["left"] + 2]
            score = (children["sum_gradients"] ** 2 / children["sum_hessians"]).sum()
            assert math.isclose(score, best_score(tree, tree.rows[index]), rel_tol=1e-13)
        elif node["depth"] < 4 and len(tree.nodes) < 23 and sums[1]:
            assert best_score(tree, tree.rows[index]) <= float(sums[0]) ** 2 / sums[1] * (1 + 1e-12)


@settings(max_examples=40)
@given(case=cases)
def test_partition_gives_each_node_its_rows(device, case):
    # At depth 3 both row lists are still whole: one has depth 1, the other depth 2.
    tree = grow(device, case, max_depth=3)
    starts = {0: 0}
    for index, node in enumerate(tree.nodes):
        rows = tree.rows[index]
        if node["left"]:
            starts[node["left"]] = starts[index]
            starts[node["left"] + 1] = starts[index] + len(tree.rows[node["left"]])
        if node["depth"] in (1, 2):
            listed = tree.row_lists[node["depth"] % 2, starts[index] :][: len(rows)]
            np.testing.assert_array_equal(np.sort(listed), rows)
