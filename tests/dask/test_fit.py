"""Fits on a cluster give the model of one machine."""

import inspect
import pickle
import socket
import threading

import dask
import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold

from gbdt_sk import GBDTRegressor, load_model
from gbdt_sk.callbacks import Checkpoint, LearningRateSchedule, TimeBudget
from gbdt_sk.dask import (
    DaskGBDTClassifier,
    DaskGBDTRegressor,
    DaskLinearBooster,
    DaskLinearBoosterClassifier,
    _cluster,
    _shared_memory,
)
from gbdt_sk.exceptions import DeviceError
from tests.compare import assert_same_forest
from tests.conftest import why_no_gpu
from tests.dask.clusters import eventually, list_held, place, start_in_process
from tests.tables import mixed_frame, numbers, to_classes, uniform

X, Y = numbers(2000, 6)
FRAME, OF_FRAME = mixed_frame(1500)
CLASSES = [DaskGBDTRegressor, DaskGBDTClassifier, DaskLinearBooster, DaskLinearBoosterClassifier]


def small(**params):
    return DaskGBDTRegressor(**{"n_estimators": 4, "max_depth": 3} | params)


def assert_as_alone(model, X, y, **data):
    alone = clone(model.to_local()).set_params(device="cpu").fit(X, y, **data)
    assert_same_forest(model, alone)
    assert model.evals_result_ == alone.evals_result_
    assert model.resolved_params_ == alone.resolved_params_


@pytest.mark.parametrize("n_workers", [1, 2, 3])
def test_any_number_of_workers(client, n_workers, device):
    data = {"sample_weight": uniform("weights", 1500), "offset": uniform("offsets", 1500)}
    data |= {"X_val": FRAME[:300], "y_val": OF_FRAME[:300], "offset_val": np.zeros(300)}
    placed = {name: place(client, each, n_workers) for name, each in data.items()}
    model = DaskGBDTRegressor(n_estimators=4, subsample=0.8, device=device)
    model.fit(place(client, FRAME, n_workers), place(client, OF_FRAME, n_workers), **placed)
    assert_as_alone(model, FRAME, OF_FRAME, **data)


@pytest.mark.parametrize("n_workers", [1, 2, 3])
@pytest.mark.parametrize("cls", CLASSES[2:])
def test_the_linear_defaults(client, cls, n_workers, device):
    frame = FRAME[["x0", "x1", "colour", "flag"]]
    y = OF_FRAME if cls is DaskLinearBooster else to_classes(OF_FRAME, 3)
    model = cls(device=device).fit(place(client, frame, n_workers), place(client, y, n_workers))
    alone = cls().to_local().fit(frame, y).coef_
    assert np.abs(model.coef_ - alone).max() < 1e-8 * np.abs(alone).max()


def test_the_defaults_where_partitions_lack_classes_and_categories(client):
    frame = FRAME[:900].assign(y=np.array(["no", "yes", "ünsure"])[to_classes(OF_FRAME[:900], 3)])
    frame = frame.sort_values(["y", "town"]).reset_index(drop=True)
    lazy = dd.from_pandas(frame, npartitions=7).astype({"town": "category", "count": "category"})
    lazy = lazy.map_partitions(lambda part: part[(part.index < 80) | (part.index > 200)])
    model = DaskGBDTClassifier(n_iter_no_change=2, learning_rate=0.6, max_depth=3)
    model.set_params(validation_fraction=0.5)  # two folds, since each sends as many messages
    model.fit(lazy.drop(columns="y"), lazy["y"])
    frame = lazy.compute(scheduler="sync")
    assert_as_alone(model, frame.drop(columns="y"), frame["y"])
    assert model.resolved_params_["refit"]


def test_arguments_that_are_partitioned_otherwise_or_not_at_all(client):
    data = {"sample_weight": (1 + np.arange(2000) % 3).tolist(), "X_val": X[:90], "y_val": Y[:90]}
    lazy = da.from_array(X, chunks=(300, 4))
    model = small().fit(lazy[lazy[:, 0] < 9], dd.from_pandas(pd.Series(Y), 3), **data)
    assert_as_alone(model, X, Y, **data)


def test_warm_start(client):
    model = small(warm_start=True, learning_rate=0.2, random_state=None)
    lazy = place(client, X), place(client, Y)
    model.fit(*lazy).set_params(n_estimators=7).fit(*lazy)
    whole = clone(model.to_local()).set_params(random_state=model.resolved_params_["random_state"])
    assert_same_forest(model, whole.fit(X, Y))


def test_callbacks_and_the_bar_run_on_the_client(client, capsys):
    seen = []
    callbacks = [LearningRateSchedule(lambda index: 0.5 / (1 + index)), seen.append]
    model = small(n_estimators=9, verbose=1, callbacks=[*callbacks, lambda each: each.index == 4])
    model.fit(place(client, X), place(client, Y))
    assert [each.index for each in seen] == [0, 1, 2, 3, 4]
    assert "train squared_error=" in capsys.readouterr().err
    assert_as_alone(model, X, Y)
    assert small(callbacks=[TimeBudget(0)]).fit(place(client, X), Y).n_iter_ == 1


def test_a_custom_loss(client):
    model = small(loss=lambda y, score: (score - y, np.ones_like(y)), eval_metric="mae")
    assert_as_alone(model.fit(place(client, X), place(client, Y)), X, Y)


def test_warnings_and_errors_reach_the_client(client):
    y, model = to_classes(Y, 2), DaskGBDTClassifier(n_estimators=2)
    with pytest.warns(UserWarning, match=r"labels that y lacks, \[7\]") as caught:
        model.fit(place(client, X), y, X_val=place(client, X), y_val=np.append(y[1:], 7))
    assert [each.filename for each in caught] == [__file__]
    fitted = model.to_local()
    with pytest.raises(ValueError, match=r"(?s)y contains NaN.*X's partitions \[2, 5\]"):
        model.fit(place(client, X), np.append(y[1:], np.nan))
    assert_same_forest(model, fitted)


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"max_bin": 1000}, "max_bin"),
        ({"eval_metric": ["log_loss", "f1"]}, "eval_metric has 'f1'"),
        ({"eval_metric": lambda y, predicted: 0.0}, "eval_metric has <function"),
        ({"learning_rate": -1}, "learning_rate"),
        ({"device": "gpu"}, "device must be"),
    ],
)
def test_what_is_refused_before_any_cluster_is_needed(params, cause):
    with pytest.raises(ValueError, match=cause):
        DaskGBDTClassifier(**params).fit(da.from_array(X), Y > 0)


def test_data_that_is_refused(client):
    lazy = place(client, X)
    with pytest.raises(TypeError, match="use GBDTRegressor"):
        small().fit(X, Y)
    with pytest.raises(ValueError, match="only the tree estimators"):
        DaskLinearBooster(callbacks=[Checkpoint("unused")]).fit(lazy, Y)
    with pytest.raises(ValueError, match="X has 2000 rows, and y has 1999"):
        small().fit(lazy, Y[1:])
    with pytest.raises(ValueError, match="X has 0 sample"):
        small().fit(lazy[:0], Y[:0])
    with pytest.raises(ZeroDivisionError):
        small().fit(lazy.map_blocks(lambda block: 1 // 0, meta=X[:0]), Y)


def one_on_each_worker(client, frames):
    workers = sorted(client.nthreads())
    futures = [
        client.scatter([each], workers=[at], hash=False)[0]
        for each, at in zip(frames, workers, strict=False)
    ]
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(futures, meta=frames[0][:0], verify_meta=False)


def test_workers_whose_columns_differ_are_refused(client):
    frame = pd.DataFrame(X, columns=list("abcdef"))
    lazy = one_on_each_worker(client, [frame[:900], frame[900:][list("abdcef")]])
    with pytest.raises(ValueError, match="partition 1 has 'd' where partition 0 has 'c'"):
        small().fit(lazy, Y)


def test_workers_whose_numbers_are_stored_differently(client):
    frame = pd.DataFrame(X, columns=list("abcdef")).round().copy()
    lazy = one_on_each_worker(client, [frame[:900], frame[900:].astype({"b": int})])
    assert_as_alone(small().fit(lazy, Y), frame, Y)


def test_validation_rows_as_lists(client):
    data = {"X_val": X[:50].tolist(), "y_val": Y[:50].tolist()}
    assert_as_alone(small().fit(place(client, X), Y, **data), X, Y, **data)
    with pytest.raises(ValueError, match=r"(?s)y_val contains NaN.*X_val's partitions \[2, 5\]"):
        small().fit(place(client, X, 1), Y, X_val=place(client, X), y_val=np.append(Y[1:], np.nan))


def test_predicting_leaves_the_callbacks_on_the_client(client):
    lock = threading.Lock()
    model = small(callbacks=[lambda _: lock.locked()]).fit(place(client, X), Y)
    assert np.array_equal(
        client.compute(model.predict(place(client, X))).result(), model.predict(X)
    )


def test_without_a_client():
    with pytest.raises(RuntimeError, match="needs a cluster"):
        small().fit(da.from_array(X), Y)


def test_a_missing_gpu_is_an_error(client):
    device = "cuda" if why_no_gpu() else "cuda:99"
    with pytest.raises(DeviceError):
        small(device=device).fit(place(client, X), Y)


def test_workers_that_see_the_same_gpus_take_them_in_turn(client, monkeypatch):
    monkeypatch.setattr(_cluster, "count_gpus", lambda: 2)
    local_ranks = _cluster.assign_local_ranks(_cluster.Cluster(client), "cuda")
    taken = [_cluster.choose_device("cuda", local_rank, X) for local_rank in local_ranks.values()]
    assert taken == ["cuda", "cuda:1", "cuda:0"]
    assert _cluster.choose_device("cuda:1", 2, X) == "cuda:1"


def test_workers_with_a_contact_address_fit_and_get_their_own_gpus(monkeypatch):
    with socket.socket() as first, socket.socket() as second:
        first.bind(("127.0.0.1", 0)), second.bind(("127.0.0.1", 0))
        ports = [each.getsockname()[1] for each in (first, second)]
    options = [
        {"host": "127.0.0.1", "port": port, "contact_address": f"tcp://localhost:{port}"}
        for port in ports
    ]
    local_ranks = set()

    def choose_device(device, local_rank, X):
        local_ranks.add(local_rank)
        return "cpu"

    monkeypatch.setattr("gbdt_sk.dask._worker.choose_device", choose_device)
    with start_in_process(options) as client, client.as_current():
        model = small(device="cuda").fit(place(client, X), place(client, Y))
    assert local_ranks == {0, 1}
    assert_as_alone(model, X, Y)


@pytest.mark.parametrize("cls", CLASSES)
def test_they_have_the_local_parameters(cls):
    local = cls().to_local()
    assert type(local).__name__ == cls.__name__.removeprefix("Dask")
    assert inspect.signature(cls) == inspect.signature(type(local))
    assert inspect.signature(cls.fit) == inspect.signature(type(local).fit)


def test_saving(client, tmp_path):
    model = small().fit(place(client, X), Y)
    model.save_model(tmp_path / "model.json")
    loaded = load_model(tmp_path / "model.json")
    assert type(loaded) is GBDTRegressor
    assert_same_forest(loaded, pickle.loads(pickle.dumps(model)))
    assert b"dask" not in pickle.dumps(model.to_local()).lower()


def test_two_fits_at_once_from_inside_tasks(client):
    def fit(seed):
        return small(subsample=0.5, random_state=seed).fit(da.from_array(X, chunks=300), Y)

    for model in client.gather(client.map(fit, [1, 2, 3])):
        assert_as_alone(model, X, Y)


def test_a_grid_search_on_joblibs_dask_backend(client):
    search = GridSearchCV(GBDTRegressor(n_estimators=5), {"max_depth": [1, 3]}, cv=2, n_jobs=-1)
    with joblib.parallel_config(backend="dask"):
        scores = search.fit(X, Y).cv_results_["mean_test_score"]
    assert np.array_equal(
        scores, search.set_params(n_jobs=1).fit(X, Y).cv_results_["mean_test_score"]
    )


def test_nothing_is_left_on_the_workers(client):
    before = list_held(client)

    def interrupt(round):
        raise KeyboardInterrupt

    small().fit(da.from_array(X, chunks=300), Y)
    with pytest.raises(KeyboardInterrupt) as caught:
        small(n_estimators=10**6, callbacks=[interrupt]).fit(da.from_array(X, chunks=300), Y)
    eventually(lambda: list_held(client) <= before)
    assert caught.traceback  # though its frames are alive


@pytest.mark.parametrize("refit", [True, False])
def test_folds_of_groups(client, refit, device):
    groups = pd.Series([f"site {each % 40}" for each in range(1500)])
    model = small(cv=3, refit=refit, device=device)
    model.fit(place(client, FRAME, 3), place(client, OF_FRAME, 3), groups=place(client, groups, 2))
    assert_as_alone(model, FRAME, OF_FRAME, groups=groups)
    alone = clone(model.to_local()).fit(FRAME, OF_FRAME, groups=groups)
    np.testing.assert_array_equal(model.oof_prediction_, alone.oof_prediction_)


def test_a_splitter_is_refused(client):
    with pytest.raises(ValueError, match="cv must be a number of folds"):
        small(cv=KFold()).fit(place(client, X, 2), place(client, Y, 2))


def test_sparse_rows_and_areas_under_curves(client, device):
    rows, y = np.where(X > 0, X, 0), Y > 1
    lazy = place(client, rows).map_blocks(sparse.coo_matrix, meta=sparse.csr_array((0, 0)))
    params = {"n_estimators": 4, "eval_metric": ["roc_auc", "average_precision"], "device": device}
    model = DaskGBDTClassifier(preset="plain", **params).fit(lazy, y, X_val=lazy, y_val=y)
    assert_as_alone(model, rows, y, X_val=rows, y_val=y)
    assert np.array_equal(model.predict(lazy).compute(), model.predict(rows))


def test_batches(client):
    model, alone = small(), small().to_local()
    for shift in (0, 9):
        model.partial_fit(place(client, X + shift), Y), alone.partial_fit(X + shift, Y)
    assert_same_forest(model, alone)


@pytest.mark.parametrize("stop", [2, 10**6])
def test_a_checkpoint_goes_on_with_other_workers(client, stop, tmp_path):
    params = {"learning_rate": 0.5, "n_iter_no_change": 3, "random_state": None}
    saving = Checkpoint(tmp_path / "checkpoint.json", every=2, resume=True)
    rounds, data = [], (place(client, FRAME), OF_FRAME)
    first = DaskGBDTRegressor(callbacks=[saving, lambda round: round.index == stop], **params)
    seed = first.fit(*data).resolved_params_["random_state"]
    model = DaskGBDTRegressor(
        callbacks=[saving, lambda round: rounds.append(round.index)], **params
    )
    model.fit(place(client, FRAME, 2), OF_FRAME)
    assert rounds[:1] == [2] * (stop == 2)
    assert_as_alone(model.set_params(callbacks=None, random_state=seed), FRAME, OF_FRAME)
    with pytest.raises(ValueError, match="of another fit, which differs in: the data"):
        first.fit(data[0], OF_FRAME[::-1])


@pytest.mark.parametrize("folder", ["/dev/shm", "/no such folder"])
def test_workers_share_memory_only_if_they_can(client, folder):
    def use(folder):
        _shared_memory.FOLDER = folder

    client.run(use, folder)
    try:
        wide, y = numbers(600, 300)  # whose histograms take several turns
        assert_as_alone(small(preset="plain").fit(place(client, wide), y), wide, y)
    finally:
        client.run(use, _shared_memory.FOLDER)
