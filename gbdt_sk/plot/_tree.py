"""One tree, from left to right, so that every leaf has a line of its own."""

import math
from typing import Any

from gbdt_sk._estimators.base import fitted_trees
from gbdt_sk._estimators.parameters import Allowed
from gbdt_sk._model.fitted import Model
from gbdt_sk._model.inspection import show_time, tree_table
from gbdt_sk.plot._drawing import as_text, axes_for, shorten

_LINE_CHARACTERS = 26
_COLUMN_INCHES, _LINE_INCHES = 2.7, 0.42
_LEAF_WIDTH = 0.4  # of a column


def plot_tree(model: Any, tree: int = 0, *, max_depth: int | None = 4, ax: Any = None) -> Any:
    """Draw a tree. Rows that pass a node's test take its upper branch.

    Parameters
    ----------
    model : fitted GBDTRegressor, GBDTClassifier or GBDTRanker
    tree : int, default=0
        Its number in `get_tree_table`: the round times the outputs, plus the output.
    max_depth : int or None, default=4
        Deeper parts are shown as their number of leaves.
    ax : matplotlib.axes.Axes, default=None
        At depth 4 the text needs about 12 by 7 inches.

    Returns
    -------
    matplotlib.axes.Axes
    """
    fitted = fitted_trees(model, "plot_tree")
    tree = Allowed((), int, 0, len(fitted.forest.tree_sizes)).check("tree", tree)
    max_depth = Allowed((None,), int, 1).check("max_depth", max_depth)
    table = tree_table(fitted, range(tree, tree + 1))
    left, depths = table["left"].tolist(), table["depth"].tolist()
    heights, ends = _lay_out(left, depths, max_depth or math.inf)
    n_leaves = [1] * len(left)
    for node in reversed(range(len(left))):
        if left[node] >= 0:
            n_leaves[node] = n_leaves[left[node]] + n_leaves[left[node] + 1]

    tests = _describe_tests(fitted, tree, table, heights.keys() - ends)
    width = max(depths[node] for node in heights) + _LEAF_WIDTH
    ax = axes_for(ax, max(_COLUMN_INCHES * width, 2), _LINE_INCHES * len(ends) + 0.5)
    style = as_text(tests.values()) | {"fontsize": 8, "va": "center", "ha": "left"}
    for node, height in heights.items():
        if node in tests:
            text, colour = tests[node], "white"
            _draw_branches(
                ax,
                depths[node],
                height,
                heights[left[node]],
                heights[left[node] + 1],
                table["missing_left"][node],
            )
        elif left[node] >= 0:
            text, colour = f"{n_leaves[node]} more leaves", "0.92"
        else:
            value = table["value"][node]
            text, colour = f"{value:+.4g}", "#fde0d0" if value > 0 else "#d5e6f5"
        box = {"boxstyle": "round,pad=0.35", "facecolor": colour, "edgecolor": "0.5"}
        ax.text(depths[node], height, text, bbox=box, **style)
    ax.set(xlim=(-0.03, width), ylim=(len(ends) - 0.4, -0.7))
    ax.set_axis_off()
    return ax


def _lay_out(
    left: list[int], depths: list[int], max_depth: float
) -> tuple[dict[int, float], set[int]]:
    """Return the height of each node that is shown, and those whose children are not."""
    heights: dict[int, float] = {}
    splits, pending = [], [0]
    while pending:
        node = pending.pop()
        if left[node] < 0 or depths[node] == max_depth:
            heights[node] = len(heights)
        else:
            splits.append(node)
            pending += [left[node] + 1, left[node]]
    ends = set(heights)
    for node in reversed(splits):
        heights[node] = (heights[left[node]] + heights[left[node] + 1]) / 2
    return heights, ends


def _draw_branches(
    ax: Any, depth: int, height: float, yes: float, no: float, missing_left: bool
) -> None:
    fork = depth + 0.7
    for child, answer, has_missing in ((yes, "yes", missing_left), (no, "no", not missing_left)):
        ax.plot(
            [depth, fork, fork, depth + 1],
            [height, height, child, child],
            color="0.6",
            linewidth=0.8,
        )
        label = f"{answer}, missing" if has_missing else answer
        ax.text(fork + 0.01, child - 0.04, label, fontsize=7, color="0.25", va="bottom")


def _describe_tests(
    model: Model, tree: int, table: dict[str, Any], nodes: set[int]
) -> dict[int, str]:
    features = model.pipeline.inputs.features
    of_nodes, tests = model.forest.feature[model.forest.roots()[tree] :], {}
    for node in nodes:
        feature, threshold = features[of_nodes[node]], table["threshold"][node]
        if feature.kind == "category":
            categories = table["left_levels"][node]
            others = sorted({str(category) for category in feature.categories} - set(categories))
            is_shorter = len(categories) <= len(others)
            test = _list("in", categories) if is_shorter else _list("not in", others)
        elif threshold == math.inf:
            test = "is not missing"
        else:
            test = (
                f"≤ {threshold:.7g}"
                if feature.kind == "number"
                else f"≤ {show_time(threshold, feature.kind)[:19]}"
            )
        tests[node] = f"{shorten(table['feature'][node], _LINE_CHARACTERS)}\n{test}"
    return tests


def _list(start: str, categories: list[str]) -> str:
    """Name as many as fit on two lines, and count the rest."""
    lines = [f"{start} {{"]
    for index, category in enumerate(categories):
        text, is_last = shorten(category, 18), index + 1 == len(categories)
        if len(lines[-1] + text) > _LINE_CHARACTERS - 4 * (len(lines) > 1 and not is_last):
            if len(lines) > 1:
                return "\n".join(lines) + f"+{len(categories) - index}}}"
            lines.append("")
        lines[-1] += text + ", " * (not is_last)
    return "\n".join(lines) + "}"
