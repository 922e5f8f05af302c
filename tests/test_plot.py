"""The plots, and the shap package's."""

import io
import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

from gbdt_sk import GBDTClassifier, GBDTRegressor, LinearBooster
from gbdt_sk.export import to_onnx, to_shap
from gbdt_sk.plot import plot_importance, plot_learning_curve, plot_shap_summary, plot_tree
from tests.tables import mixed_frame, to_classes

pytest.importorskip("matplotlib").use("Agg")
pyplot = pytest.importorskip("matplotlib.pyplot")

FRAME, Y = mixed_frame(900)
PRICE = r"$\nosuch{$ цена"  # as maths, it could not be drawn
FRAME = FRAME[["x0", "x1", "x2", "colour", "town", "when"]]
FRAME = FRAME.set_axis([PRICE, "Ελληνικά " * 9, "x2", "colour", "town", "when"], axis=1)
FRAME["colour"] = FRAME["colour"].cat.rename_categories(lambda category: f"${category}^$")


@pytest.fixture(scope="module")
def model():
    return GBDTRegressor().fit(FRAME, Y)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def drawn(ax):
    ax.figure.savefig(io.BytesIO(), format="png")
    return ax


def tick_labels(ax):
    return [each.get_text() for each in ax.get_yticklabels()]


@pytest.mark.parametrize("kind", ["gain", "split", "cover"])
def test_importances_are_in_order(model, kind):
    ax, sizes = (
        drawn(plot_importance(model, kind=kind, max_features=5)),
        model.get_importances(kind),
    )
    assert [bar.get_width() for bar in ax.patches] == sorted(sizes, reverse=True)[:5]
    assert tick_labels(ax).index(PRICE) == (sizes > sizes[0]).sum()


def test_the_best_round_is_marked(model):
    train, validation, best = drawn(plot_learning_curve(model)).lines
    assert list(train.get_ydata()) == model.evals_result_["train"]["squared_error"]
    assert best.get_xdata()[0] == validation.get_xdata()[np.argmin(validation.get_ydata())]


def test_a_tree_of_depth_four_is_readable_and_shows_categories_and_missing_values():
    model = GBDTRegressor(preset="plain", n_estimators=1, max_depth=5).fit(
        FRAME.drop(columns="town"), Y
    )
    ax = drawn(plot_tree(model))
    table, texts = model.get_tree_table(), [each.get_text() for each in ax.texts]
    n_splits = ((table["depth"] < 4) & (table["left"] >= 0)).sum()
    assert sum(text.endswith(", missing") for text in texts) == n_splits > 12
    assert any(text.startswith("colour\n") and "^$" in text for text in texts)
    assert any(text.startswith(f"{PRICE}\n≤ ") for text in texts)
    boxes = [each.get_window_extent() for each in ax.texts]
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))


def test_the_summary_has_every_value_of_the_chosen_class():
    model = GBDTClassifier(n_estimators=9).fit(
        FRAME, np.array(["$a^$", "b", "c"])[to_classes(Y, 3)]
    )
    ax = drawn(plot_shap_summary(model, FRAME, output=0))
    found = np.concatenate([each.get_offsets()[:, 0] for each in ax.collections])
    np.testing.assert_array_equal(
        np.sort(found), np.sort(model.shap_values(FRAME)[:, :-1, 0], None)
    )
    assert ax.get_xlabel().endswith('"$a^$"')


def test_each_draws_on_the_axes_that_it_is_given(model):
    linear = LinearBooster().fit(FRAME.iloc[:, :4], Y)
    stump = GBDTRegressor(n_estimators=1).fit([[0], [0]], [1, 2])
    calls = [
        (plot_importance, linear),
        (plot_learning_curve, linear),
        (plot_shap_summary, linear, FRAME.iloc[:1, :4]),
        (plot_tree, model, 3),
        (plot_tree, stump),
    ]
    for ax, (plot, *arguments) in zip(pyplot.subplots(5)[1], calls, strict=True):
        assert drawn(plot(*arguments, ax=ax)) is ax
    assert len(pyplot.get_fignums()) == 1


def test_bad_arguments_are_named(model):
    for plot, name, value in [
        (plot_importance, "kind", "weight"),
        (plot_importance, "max_features", 0),
        (plot_learning_curve, "metric", "auc"),
        (plot_tree, "tree", 10**6),
    ]:
        with pytest.raises(ValueError, match=name):
            plot(model, **{name: value})
    with pytest.raises(NotFittedError):
        plot_tree(GBDTRegressor())


@pytest.mark.filterwarnings("ignore")  # shap's own
def test_the_shap_package_draws_an_explanation():
    shap = pytest.importorskip("shap")
    X = FRAME.set_axis(list("abcdef"), axis=1).drop(columns="d")
    model = GBDTClassifier(n_estimators=9, min_level_count=1).fit(
        X, np.array(list("uvw"))[to_classes(Y, 3)]
    )
    explanation = to_shap(model, X[:50])
    scores = explanation.values.sum(axis=1) + explanation.base_values
    np.testing.assert_allclose(scores, model.decision_function(X[:50]))
    assert explanation.display_data[0, 3] == X["e"][0]
    of_class = explanation[:, :, 1]
    shap.plots.beeswarm(of_class, show=False)
    shap.plots.bar(of_class, show=False)
    shap.plots.scatter(of_class[:, "a"], show=False)
    shap.plots.waterfall(of_class[0], show=False)


@pytest.mark.parametrize(
    ("call", "library", "extra"),
    [(plot_tree, "matplotlib.pyplot", "plot"), (to_onnx, "onnx", "onnx")],
)
def test_a_missing_library_names_its_extra(model, call, library, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ImportError, match=f'"{extra}" extra'):
        call(model)


def test_importing_loads_no_optional_library():
    code = "import sys, gbdt_sk.plot, gbdt_sk.export; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    ).stdout.split()
    assert "gbdt_sk.plot" in loaded
    assert not {"matplotlib", "onnx", "shap", "skl2onnx"} & set(loaded)
