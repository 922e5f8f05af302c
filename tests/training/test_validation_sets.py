"""Several validation sets: the last decides, and each is recorded as if it were the only one."""

import pickle

import numpy as np
import pytest
from scipy import sparse

from gbdt_sk import GBDTClassifier, GBDTRanker, GBDTRegressor, LinearBooster
from gbdt_sk.callbacks import Checkpoint
from tests.compare import assert_same_model
from tests.configurations import ENCODED, STOPPING, sparse_table
from tests.tables import ids, mixed_frame, numbers, shop, to_classes, uniform

X, Y = numbers(1200, 6)
FRAME, FRAME_Y = mixed_frame(1200)
SHOP, EFFECTS, _ = shop(1200)
IDS, IDS_Y = ids(1200)
SPARSE, SPARSE_Y = sparse_table(1200)
PLAIN = {"preset": "plain", "n_estimators": 6}
SETS = slice(800, 900), slice(900, 950), slice(950, None)
CASES = {
    "stopping": (GBDTRegressor(**PLAIN | STOPPING), {"X": FRAME, "y": FRAME_Y}),
    "refit": (GBDTRegressor(**PLAIN | STOPPING, refit=True), {"X": X, "y": Y}),
    "targets": (GBDTRegressor(**PLAIN), {"X": X, "y": np.column_stack([Y, 1e4 * X[:, 4]])}),
    "metrics": (
        GBDTClassifier(**PLAIN, eval_metric=["roc_auc", "log_loss"], class_weight="balanced"),
        {"X": X, "y": to_classes(Y, 3), "sample_weight": uniform("weights", 1200)},
    ),
    "encoded": (GBDTRegressor(**PLAIN | ENCODED), {"X": IDS, "y": IDS_Y, "offset": Y}),
    "best": (GBDTRegressor(preset="best", n_estimators=6), {"X": SHOP, "y": sum(EFFECTS.values())}),
    "sparse": (GBDTRegressor(**PLAIN, min_samples_leaf=20), {"X": SPARSE, "y": SPARSE_Y}),
    "ranker": (GBDTRanker(**PLAIN), {"X": X, "y": to_classes(Y, 4), "qid": np.arange(1200) % 9}),
    "linear": (LinearBooster(n_estimators=4, tol=0), {"X": X, "y": Y}),
}


def fit(name, sets, device):
    estimator, data = CASES[name]
    given = {key: values[:800] for key, values in data.items()}
    for key, values in data.items():
        parts = [values[rows] for rows in sets]
        given[f"{key}_val"] = parts if len(sets) > 1 else parts[0]
    return pickle.loads(pickle.dumps(estimator)).set_params(device=device).fit(**given)


@pytest.mark.parametrize("name", CASES)
def test_the_last_set_decides_and_the_others_are_recorded(name, device):
    several, last = fit(name, SETS, device), fit(name, SETS[-1:], device)
    assert_same_model(several, last)
    history = pickle.loads(pickle.dumps(several)).evals_result_
    assert list(history) == ["train", "validation_0", "validation_1", "validation"]
    assert {part: history[part] for part in ("train", "validation")} == last.evals_result_
    for at in range(2 * (name != "best")):  # whose arithmetic depends on the deciding set
        for metric, alone in (
            fit(name, SETS[at : at + 1], device).evals_result_["validation"].items()
        ):
            count = min(len(alone), len(history["validation"][metric]))
            assert history[f"validation_{at}"][metric][:count] == alone[:count]


def test_a_warm_start_goes_on_with_every_set():
    given = {"X_val": [X[rows] for rows in SETS], "y_val": [Y[rows] for rows in SETS]}
    params = PLAIN | {"early_stopping": False}
    warm = GBDTRegressor(**params | {"n_estimators": 3}, warm_start=True).fit(X, Y, **given)
    warm.set_params(n_estimators=6).fit(X, Y, **given)
    assert warm.evals_result_ == GBDTRegressor(**params).fit(X, Y, **given).evals_result_


def test_sparse_and_dense_sets_go_together():
    sets = {
        "X_val": [SPARSE[:50].toarray(), sparse.coo_array(SPARSE[:50])],
        "y_val": [SPARSE_Y[:50]] * 2,
    }
    history = (
        GBDTRegressor(**PLAIN, min_samples_leaf=30).fit(SPARSE, SPARSE_Y, **sets).evals_result_
    )
    assert history["validation_0"] == history["validation"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"y_val": Y}, "y_val must be a list with an item for each"),
        ({"y_val": [Y]}, "X_val is a list of 2 table"),
        ({"y_val": [Y, Y], "sample_weight_val": Y}, "sample_weight_val must be a list"),
        ({"y_val": [Y, None]}, "X_val and y_val go together"),
        ({"y_val": [Y[:5], Y]}, r"y_val\[0\]"),
    ],
)
def test_lists_that_do_not_match_are_refused(given, message):
    with pytest.raises(ValueError, match=message):
        GBDTRegressor(**PLAIN).fit(X, Y, X_val=[X, X], **given)


def test_the_sets_may_be_lists_of_rows():
    history = (
        GBDTRegressor(**PLAIN)
        .fit(X, Y, X_val=[X[:9].tolist(), X[:9]], y_val=[Y[:9]] * 2)
        .evals_result_
    )
    assert history["validation_0"] == history["validation"]


def test_a_checkpoint_knows_every_set(tmp_path):
    model = GBDTRegressor(**PLAIN, callbacks=[Checkpoint(tmp_path / "fit.json", resume=True)])
    model.fit(X, Y, X_val=[X, X], y_val=[Y, Y])
    with pytest.raises(ValueError, match="differs in: the earlier validation sets"):
        model.fit(X, Y, X_val=[X, X], y_val=[Y + 1, Y])
