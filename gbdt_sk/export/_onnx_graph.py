"""The part of an ONNX graph that turns a table into raw scores."""

import math
from functools import partial
from typing import Any

import numpy as np

from gbdt_sk._backends.layout import MAX_TERM_VALUE
from gbdt_sk._data import Feature, Schema
from gbdt_sk._data.messages import column_label
from gbdt_sk._features.target_statistics import target_statistics_of
from gbdt_sk._model.fitted import Linear, Model, first_terms
from gbdt_sk._model.forest import LEAF, Forest
from gbdt_sk._predict.linear_leaves import split_by_input
from gbdt_sk._utils import FloatArray, Int64Array
from gbdt_sk.export._onnx_derived import GraphBlock, GraphMaths
from gbdt_sk.export._onnx_nodes import DOUBLE, INT64, Graph, Input


def has_text(feature: Feature) -> bool:
    return any(isinstance(category, str) for category in feature.categories)


def add_scores(graph: Graph, model: Model, inputs: list[Input]) -> str:
    """Add the nodes that compute the raw scores, as [row][output] doubles."""
    columns = _Columns(graph, model.schema, inputs)
    if isinstance(model.core, Linear):
        return _linear_scores(graph, model.core, model.schema, columns)
    return _forest_scores(graph, model.core, _tree_features(graph, model, columns))


class _Columns:
    """The model's columns, found among the graph's inputs."""

    def __init__(self, graph: Graph, schema: Schema, inputs: list[Input]) -> None:
        self._graph, self._schema, self._inputs = graph, schema, inputs
        self._places = [(each, at) for each in inputs for at in range(each.n_columns)]
        if len(self._places) != len(schema.features):
            raise ValueError(
                f"The model has {len(schema.features)} columns, but is given {len(self._places)}."
            )
        # [row][1] for each categorical column: 0 if missing or unknown, or else 1 + the position.
        self.categories = {
            column: self._number_categories(column, feature)
            for column, feature in enumerate(schema.features)
            if feature.kind == "category"
        }

    def numbers(self, replaced: dict[int, str]) -> str:
        """Return all columns as doubles. `replaced` overrides some by position, or adds more."""
        if not replaced and len(self._inputs) == 1:
            return self._graph.add("Cast", self._inputs[0].name, to=DOUBLE)
        columns = range(max(len(self._places), 1 + max(replaced, default=0)))
        parts = [
            replaced.get(at) or self._graph.add("Cast", self.column(at), to=DOUBLE)
            for at in columns
        ]
        return self._graph.add("Concat", *parts, axis=1)

    def exact_column(self, column: int) -> str:
        """Like `column`, but refuse a time in float32, whose midnight may be in the day before."""
        if self._schema.features[column].kind == "datetime" and self._places[column][0].is_float32:
            raise ValueError(
                f"Columns are derived from {column_label('X', self._schema.names, column)}, whose "
                "times float32 cannot hold. Use doubles: dtype=numpy.float64."
            )
        return self.column(column)

    def column(self, column: int) -> str:
        source, at = self._places[column]
        if source.n_columns > 1:
            return self._graph.add("Gather", source.name, [at], axis=1)
        return source.name

    def _number_categories(self, column: int, feature: Feature) -> str:
        graph, values, categories = self._graph, self.column(column), feature.categories
        codes = list(range(1, len(categories) + 1))
        encode = partial(graph.add, "LabelEncoder", values_int64s=codes, default_int64=0)
        if not categories:
            return graph.add("Expand", [[0]], graph.add("Shape", values))
        if self._places[column][0].is_text:
            return encode(values, keys_strings=[*map(str, categories)])
        if has_text(feature) or any(float(category) != category for category in categories):
            label = column_label("X", self._schema.names, column)
            raise ValueError(f"The categories of {label} need an input of strings, not of numbers.")
        values = graph.add("Cast", values, to=DOUBLE)
        if all(isinstance(category, int) and abs(category) < 2**63 for category in categories):
            whole = graph.add("Cast", values, to=INT64)
            found = encode(whole, keys_int64s=[*map(int, categories)])
            is_whole = graph.add("Equal", graph.add("Cast", whole, to=DOUBLE), values)
            return graph.add("Where", is_whole, found, 0)
        matches = graph.add("Equal", values, np.array([np.nan, *categories]))
        return graph.add("ArgMax", graph.add("Cast", matches, to=DOUBLE), axis=1)


def _linear_scores(graph: Graph, linear: Linear, schema: Schema, columns: _Columns) -> str:
    coefficients, first = linear.coefficients.T, first_terms(schema)
    # Categorical columns are placeholders in the product, with a slope of zero.
    zeros = {at: graph.add("Cast", codes, to=DOUBLE) for at, codes in columns.categories.items()}
    numbers, slopes = columns.numbers(zeros), coefficients.take(first[:-1], axis=0, mode="clip")
    slopes[list(zeros)] = 0
    numbers = graph.add("Where", graph.add("IsNaN", numbers), 0.0, numbers)
    scores = graph.add("Add", graph.add("MatMul", numbers, slopes), coefficients[0])
    for column, categories in columns.categories.items():
        table = np.pad(coefficients[first[column] : first[column + 1]], ((1, 0), (0, 0)))
        effects = graph.add("Flatten", graph.add("Gather", table, categories))
        scores = graph.add("Add", scores, effects)
    return scores


def _tree_features(graph: Graph, model: Model, columns: _Columns) -> str:
    """Return the columns that the trees split on. A category becomes its position plus a half.

    With whole numbers onnxruntime would try to merge a split's tests, in exponential time.
    """
    replaced: dict[int, str] = {}
    if derived := model.pipeline.derived:
        block = GraphBlock(GraphMaths(graph), columns.exact_column, columns.categories)
        tensors = (tensor for each in derived.derivations for tensor in each.compute(block))
        replaced |= dict(enumerate((tensor.name for tensor in tensors), derived.n_columns))
    statistics = target_statistics_of(model.pipeline)
    for lookup in statistics.lookups if statistics else ():
        first, *second = (columns.categories[column] for column in lookup.columns)
        keys = graph.add("Add", graph.add("Mul", first, lookup.radix), *second) if second else first
        n_keys = len(lookup.keys) - 1
        found = graph.add(
            "LabelEncoder",
            keys,
            keys_int64s=lookup.keys[:-1].tolist(),
            values_int64s=list(range(n_keys)),
            default_int64=n_keys,
        )
        for place, values in zip(lookup.places, lookup.values[0].T, strict=True):
            term = graph.add("Gather", values, found)
            replaced[place] = graph.add("Add", replaced[place], term) if place in replaced else term
    for column, categories in columns.categories.items():
        if column not in replaced:
            replaced[column] = graph.add("Sub", graph.add("Cast", categories, to=DOUBLE), 0.5)
    return columns.numbers(replaced)


def _forest_scores(graph: Graph, forest: Forest, features: str) -> str:
    """Sum the trees. For each input of linear leaves, three more sums are multiplied by it."""
    leaves, by_input = np.flatnonzero(forest.feature == LEAF), list(split_by_input(forest))
    layers = [(leaves, forest.value[leaves])]
    layers += [(each.leaves, values) for each in by_input for values in each.values]
    sums = _sum_trees(graph, forest, features, layers)
    if by_input:
        values = graph.add("Gather", features, [each.feature for each in by_input], axis=1)
        is_known = graph.add("Less", graph.add("Abs", values), np.nextafter(MAX_TERM_VALUE, np.inf))
        distances = graph.add("Sub", values, [each.origin for each in by_input])
        pairs = (distances, 0.0), (1.0, 0.0), (0.0, 1.0)
        three = (graph.add("Unsqueeze", graph.add("Where", is_known, *each), [2]) for each in pairs)
        multipliers = graph.add("Flatten", graph.add("Concat", *three, axis=2))
        multipliers = graph.add("Pad", multipliers, [0, 1, 0, 0], 1.0)
        by_layer = graph.add("Reshape", sums, [-1, len(layers), forest.n_outputs])
        sums = graph.add(
            "Flatten", graph.add("MatMul", graph.add("Unsqueeze", multipliers, [1]), by_layer)
        )
    return graph.add("Add", sums, forest.base_scores)


def _sum_trees(
    graph: Graph, forest: Forest, features: str, layers: list[tuple[Int64Array, FloatArray]]
) -> str:
    """Return [row][layer and output], where a layer is some leaves and their values.

    The operator returns float32, so the values are scaled into its range.
    """
    exponents = np.array([math.frexp(np.abs(values).max())[1] for _, values in layers])
    leaves, values = map(np.concatenate, zip(*layers, strict=True))
    layer = np.arange(len(layers)).repeat([len(each) for each, _ in layers])
    leaves, values, layer = (
        each[leaves.argsort(kind="stable")] for each in (leaves, values, layer)
    )
    trees = np.repeat(np.arange(len(forest.tree_sizes)), forest.tree_sizes)[leaves]
    nodes, ids = _nodes(forest)
    sums = graph.add(
        "TreeEnsembleRegressor",
        features,
        n_targets=len(layers) * forest.n_outputs,
        target_treeids=trees.tolist(),
        target_nodeids=ids[leaves].tolist(),
        target_ids=(layer * forest.n_outputs + trees % forest.n_outputs).tolist(),
        target_weights_as_tensor=np.ldexp(values, -exponents[layer]),
        **nodes,
    )
    scales = np.ldexp(1.0, exponents).repeat(forest.n_outputs)
    return graph.add("Mul", graph.add("Cast", sums, to=DOUBLE), scales)


def _nodes(forest: Forest) -> tuple[dict[str, Any], Any]:
    """Return the operator's attributes, and the number in its tree that each of our nodes gets.

    A split on categories becomes a chain of tests, one for each listed category.
    """
    lengths = np.maximum(forest.category_counts, 1)
    starts = lengths.cumsum() - lengths
    ids = starts - np.repeat(starts[forest.roots()], forest.tree_sizes)
    node = np.repeat(np.arange(len(ids)), lengths)
    link = np.arange(len(node)) - starts[node]
    is_leaf, on_categories = (forest.feature == LEAF)[node], forest.splits_on_categories()[node]
    left, missing_left = forest.left_children()[node], forest.missing_left[node]
    is_swapped = on_categories & missing_left
    if_true = ids[left + is_swapped]
    other_child = ids[left + (~is_swapped & ~is_leaf)]
    if_false = np.where(link + 1 < lengths[node], ids[node] + link + 1, other_child)
    values = np.nan_to_num(forest.thresholds(), nan=-1.0, posinf=np.inf)[node]
    values[forest.category_counts[node] > 0] = forest.listed_categories + 0.5
    modes = np.array(["BRANCH_LEQ", "BRANCH_EQ", "LEAF"])[on_categories + 2 * is_leaf]
    attributes = {
        "treeids": np.repeat(np.arange(len(forest.tree_sizes)), forest.tree_sizes)[node],
        "nodeids": ids[node] + link,
        "featureids": np.maximum(forest.feature, 0)[node],
        "modes": modes,
        "truenodeids": if_true * ~is_leaf,
        "falsenodeids": if_false * ~is_leaf,
        "missing_value_tracks_true": (missing_left & ~on_categories).astype(int),
    }
    lists = {f"nodes_{name}": array.tolist() for name, array in attributes.items()}
    return lists | {"nodes_values_as_tensor": values}, ids
