"""One tree a round for all outputs, which from outside looks like a tree for each."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import log_loss, r2_score

from gbdt_sk import GBDTClassifier, GBDTRegressor, load_model
from gbdt_sk.callbacks import Checkpoint
from tests.compare import assert_same_forest, forest_of

VECTOR = {"preset": "plain", "multi_strategy": "multi_output_tree"}
RNG = np.random.default_rng(0)
X = RNG.normal(size=(3000, 6))
SIGNALS = np.column_stack([np.tanh(2 * X[:, 0]), X[:, 1] * X[:, 2], np.abs(X[:, 3])])
RELATED = SIGNALS @ RNG.normal(size=(3, 9)) + 0.2 * RNG.normal(size=(3000, 9))
CLASSES = (RELATED[:, :6] - RELATED[:, :6].mean(axis=0)).argmax(axis=1)


@pytest.fixture(scope="module")
def classifier(device):
    return GBDTClassifier(n_estimators=6, max_depth=3, device=device, **VECTOR).fit(X, CLASSES)


def test_leaves_are_newton_steps_for_every_class(classifier):
    stages = list(classifier.staged_decision_function(X))
    odds, leaves = np.exp(stages[2]), classifier.apply(X)[:, 3, 0]
    shares = odds / odds.sum(axis=1, keepdims=True)
    gradients, hessians = shares - np.eye(6)[CLASSES], shares * (1 - shares)
    for leaf in np.unique(leaves):
        rows = leaves == leaf
        step = -0.1 * gradients[rows].sum(axis=0) / (hessians[rows].sum(axis=0) + 1)
        np.testing.assert_allclose((stages[3] - stages[2])[rows], [step] * rows.sum(), atol=1e-11)


def test_a_split_of_few_outputs_is_the_best_for_all_together(device):
    # The first column is best for the first target alone, and the second for the other two.
    signs = np.sign(X[:, :3])
    y = np.column_stack([signs[:, 0], signs[:, 1], -signs[:, 1]]) + 0.3 * signs[:, [2]]
    model = GBDTRegressor(n_estimators=1, max_depth=1, device=device, **VECTOR).fit(signs, y)
    table = model.get_tree_table()
    assert table["feature"][::3] == ["x1"] * 3
    left, right = (y[signs[:, 1] == side] - y.mean(axis=0) for side in (-1, 1))
    gain = sum((each.sum(axis=0) ** 2).sum() / (len(each) + 1) for each in (left, right))
    assert model.get_importances("gain")[1] == pytest.approx(gain, rel=0.01)


def test_it_shows_a_tree_for_each_output(classifier):
    table, leaves = classifier.get_tree_table(), classifier.apply(X)
    assert len(forest_of(classifier).tree_sizes) == 6
    assert leaves.shape == (3000, 6, 6)
    assert [*table["tree"][table["node"] == 0]] == [*range(36)]
    values = table["value"][np.flatnonzero(table["node"] == 0).reshape(6, 6) + leaves]
    scores = forest_of(classifier).base_scores + values.sum(axis=1)
    np.testing.assert_allclose(classifier.decision_function(X), scores, atol=1e-12)
    is_split = table["left"] > 0
    for kind, amounts in {
        "split": is_split,
        "gain": table["gain"],
        "cover": table["cover"],
    }.items():
        assert classifier.get_importances(kind).sum() == pytest.approx(amounts[is_split].sum())


def test_shapley_values_add_up(classifier):
    values = classifier.shap_values(X[:20])
    assert values.shape == (20, 7, 6)
    np.testing.assert_allclose(values.sum(axis=1), classifier.decision_function(X[:20]), atol=1e-9)


def test_every_path_of_prediction_has_the_same_bits(classifier):
    scores = classifier.decision_function(X)
    for found in (
        classifier.decision_function(X[:3]),
        classifier.decision_function(sparse.csr_array(X)),
        [*classifier.staged_decision_function(X)][-1],
    ):
        np.testing.assert_array_equal(found, scores[: len(found)])


def test_a_file_holds_one_tree_a_round(classifier, tmp_path):
    classifier.save_model(tmp_path / "model.json")
    assert_same_forest(load_model(tmp_path / "model.json"), classifier)
    apart = GBDTClassifier(preset="plain", n_estimators=6, max_depth=3).fit(X, CLASSES)
    assert forest_of(classifier).feature.size < forest_of(apart).feature.size / 5
    assert len(pickle.dumps(classifier)) < len(pickle.dumps(apart))


def test_a_target_in_small_units_is_learnt_as_well(device):
    scores = []
    for y in (SIGNALS, SIGNALS * [1e9, 1, 1e-9]):
        model = GBDTRegressor(device=device, **VECTOR).fit(X[:2000], y[:2000])
        scores.append(r2_score(y[2000:], model.predict(X[2000:]), multioutput="raw_values"))
    assert scores[1].min() > 0.7
    np.testing.assert_allclose(*scores, atol=0.02)


def test_a_constant_target_takes_nothing_from_the_others(device):
    y = np.column_stack([np.full(3000, 7.0), SIGNALS[:, 0]])
    predicted = GBDTRegressor(n_estimators=40, device=device, **VECTOR).fit(X, y).predict(X)
    assert (predicted[:, 0] == 7).all()
    assert r2_score(y[:, 1], predicted[:, 1]) > 0.99


def test_whole_weights_act_as_repeats(device):
    counts = np.arange(3000) % 4
    model = GBDTClassifier(n_estimators=3, device=device, **VECTOR)
    weighted = pickle.loads(pickle.dumps(model.fit(X, CLASSES, sample_weight=counts)))
    assert_same_forest(weighted, model.fit(X.repeat(counts, axis=0), CLASSES.repeat(counts)))


def test_a_warm_start_and_a_checkpoint_go_on_exactly(classifier, device, tmp_path):
    params = VECTOR | {"max_depth": 3, "device": device}
    checkpoint = Checkpoint(tmp_path / "checkpoint.json", resume=True)
    for more in ({"warm_start": True}, {"callbacks": [checkpoint]}):
        model = GBDTClassifier(n_estimators=2, **params, **more).fit(X, CLASSES)
        assert_same_forest(model.set_params(n_estimators=6).fit(X, CLASSES), classifier)


def test_a_warm_start_keeps_its_kind_of_tree():
    model = GBDTClassifier(n_estimators=2, warm_start=True, multi_strategy="one_output_per_tree")
    model.fit(X, CLASSES).set_params(n_estimators=3, multi_strategy="multi_output_tree")
    with pytest.raises(ValueError, match="warm_start cannot change multi_strategy"):
        model.fit(X, CLASSES)
    model.set_params(multi_strategy="auto").fit(X, CLASSES)
    assert len(forest_of(model).tree_sizes) == 18


@pytest.mark.parametrize(
    ("params", "obstacle"),
    [({"loss": "absolute_error"}, "absolute_error"), ({"monotonic_cst": {0: 1}}, "monotonic_cst")],
)
def test_what_needs_a_tree_for_each_output_gets_one_or_is_refused(params, obstacle):
    with pytest.raises(ValueError, match=f"multi_output_tree.*cannot be used with.*{obstacle}"):
        GBDTRegressor(**VECTOR, **params).fit(X, RELATED)
    model = GBDTRegressor(n_estimators=1, **params).fit(X, RELATED)
    assert model.resolved_params_["multi_strategy"] == "one_output_per_tree"


def test_one_output_makes_no_difference():
    models = (GBDTRegressor(**each, n_estimators=3) for each in (VECTOR, {"preset": "plain"}))
    assert_same_forest(*(each.fit(X, SIGNALS[:, 0]) for each in models))


@pytest.mark.parametrize(
    ("cls", "y", "is_shared"),
    [
        (GBDTClassifier, CLASSES, True),
        (GBDTClassifier, CLASSES % 3, False),
        (GBDTRegressor, RELATED, True),
        (GBDTClassifier, np.median(RELATED, axis=0) < RELATED, True),
        (GBDTRegressor, X, False),
        (GBDTRegressor, RNG.normal(size=(3000, 60)), True),
    ],
)
def test_the_default_shares_trees_among_outputs_that_are_alike(cls, y, is_shared):
    model = cls(n_estimators=1).fit(X, y)
    assert forest_of(model).has_vector_leaves == is_shared
    assert not forest_of(model.set_params(preset="plain").fit(X, y)).has_vector_leaves


def test_the_default_loses_no_accuracy_by_it():
    losses = [
        log_loss(CLASSES[1000:], model.fit(X[:1000], CLASSES[:1000]).predict_proba(X[1000:]))
        for model in (GBDTClassifier(), GBDTClassifier(multi_strategy="one_output_per_tree"))
    ]
    assert losses[0] < 1.03 * losses[1]
