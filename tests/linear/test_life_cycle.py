"""Early stopping, warm starts, and the same result from every thread count and device."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import mean_squared_error

from gbdt_sk import LinearBooster, LinearBoosterClassifier, load_model
from tests.compare import assert_same_bits, outputs
from tests.linear.problems import LOSSES, booster, coefficients, problem
from tests.processes import run_script
from tests.tables import mixed_frame, uniform


def test_early_stopping_keeps_the_best_rounds_coefficients(method, device, tmp_path):
    X = uniform(0, 300, 40)
    y = X[:, 0] + X[:, 1] + uniform(1, 300)
    params = {"learning_rate": 0.1, "tol": 0, "device": device}
    model = LinearBooster(**params).fit(X[:50], y[:50], X_val=X[50:], y_val=y[50:])
    losses = model.evals_result_["validation"]["squared_error"]
    assert 1 < model.n_iter_ == np.argmin(losses) + 1 == len(losses) - 10
    shorter = LinearBooster(n_estimators=model.n_iter_, **params).fit(X[:50], y[:50])
    assert np.array_equal(coefficients(model), coefficients(shorter))
    model.save_model(tmp_path / "model.json")
    loaded = load_model(tmp_path / "model.json")
    assert loaded.best_score_ == pytest.approx(mean_squared_error(y[50:], loaded.predict(X[50:])))


def test_no_rows_are_held_out_unless_asked():
    X, y, _ = problem("binary", 5000)
    assert LinearBoosterClassifier().fit(X, y).evals_result_.keys() == {"train"}
    model = LinearBoosterClassifier(early_stopping=True).fit(X, y)
    assert model.best_score_ == min(model.evals_result_["validation"]["log_loss"])


@pytest.mark.parametrize("loss", LOSSES)
def test_a_warm_start_equals_one_long_fit(loss, method, device):
    X, y, weights = problem(loss)
    params = {"learning_rate": 0.3, "feature_selector": "shuffle", "tol": 0, "device": device}
    first = booster(loss, n_estimators=10, warm_start=True, random_state=None, **params)
    resumed = pickle.loads(pickle.dumps(first.fit(X, y, weights)))
    resumed.set_params(n_estimators=20).fit(X, y, weights)
    seed = first.resolved_params_["random_state"]
    whole = booster(loss, n_estimators=20, random_state=seed, **params).fit(X, y, weights)
    assert np.array_equal(coefficients(resumed), coefficients(whole))
    assert (resumed.n_iter_, resumed.evals_result_) == (20, whole.evals_result_)


def test_a_warm_start_follows_a_path_of_penalties(method):
    X, y, _ = problem("squared_error")
    model = LinearBooster(warm_start=True, tol=1e-14)
    for l1 in (0.3, 0.01, 0.1):
        cold = LinearBooster(reg_alpha=l1, tol=1e-14).fit(X, y)
        np.testing.assert_allclose(
            model.set_params(reg_alpha=l1).fit(X, y).coef_, cold.coef_, atol=1e-6
        )


def test_a_warm_start_from_a_bad_point_starts_afresh(method):
    X, y, _ = problem("poisson")
    model = LinearBooster(loss="poisson", warm_start=True).fit(X, y).fit(30 * X, y)
    assert np.array_equal(model.coef_, LinearBooster(loss="poisson").fit(30 * X, y).coef_)


def test_a_warm_start_with_no_round_left_says_so():
    X, y, _ = problem("squared_error")
    model = LinearBooster(warm_start=True, n_estimators=2, tol=0).fit(X, y)
    with pytest.warns(UserWarning, match="no round is left"):
        model.fit(X, -y)
    model.set_params(n_estimators="auto", tol=1e-7).fit(X, -y)
    assert model.resolved_params_["n_estimators"] == 1002


def test_what_a_warm_start_refuses():
    X, y, _ = problem("multinomial")
    model = LinearBoosterClassifier(warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match=r"new labels \[3\]"):
        model.fit(X, y + 1)
    with pytest.raises(ValueError, match="expecting 12 features"):
        model.fit(X[:, :3], y)
    with pytest.raises(ValueError, match="is the total"):
        model.set_params(n_estimators=1).fit(X, y)
    model = LinearBooster(warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match="as many columns"):
        model.fit(X, X)
    with pytest.raises(ValueError, match="loss"):
        model.set_params(loss="poisson").fit(X, y)


def large_problem(loss):
    """Long enough for threads and blocks to share a column, with some short columns too."""
    X, y, weights = problem(loss, 41_003, 21)
    X[:, 4:] *= uniform(5, *X[:, 4:].shape) < np.linspace(0.002, 0.3, 17)
    X[:, 0] += 1
    return sparse.csr_array(X), y, weights


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("selector", ["cyclic", "thrifty"])
def test_the_same_bits_at_any_thread_count(loss, selector, method, monkeypatch):
    monkeypatch.setattr("gbdt_sk._backends.cpu.backend._PREDICT_WORK_PER_THREAD", 1000)
    data = large_problem(loss)
    params = {"feature_selector": selector, "reg_alpha": 1e-4, "n_estimators": 4, "tol": 0}
    fits = [coefficients(booster(loss, n_jobs=n, **params).fit(*data)).tobytes() for n in (1, 2, 4)]
    assert len(set(fits)) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("selector", ["cyclic", "shuffle", "greedy", "thrifty"])
def test_the_devices_agree(loss, selector, method):
    data = large_problem(loss)
    params = {"feature_selector": selector, "reg_alpha": 1e-4}
    cpu, gpu = (booster(loss, device=name, **params).fit(*data) for name in ("cpu", "cuda"))
    np.testing.assert_array_equal(coefficients(gpu), coefficients(cpu))
    assert_same_bits(outputs(cpu, data[0]), outputs(cpu.set_params(device="cuda"), data[0]))


@pytest.mark.gpu
def test_the_same_bits_over_a_hundred_repeats_on_the_gpu(method):
    data = large_problem("binary")
    model = LinearBoosterClassifier(device="cuda", n_estimators=3, tol=0)
    assert len({coefficients(model.fit(*data)).tobytes() for _ in range(100)}) == 1


@pytest.mark.gpu
def test_gpu_input_gives_the_bits_of_host_input(method):
    import cupy

    X, y, weights = problem("squared_error")
    X[:, 2] = np.where(X[:, 2], np.floor(X[:, 2]), np.nan)
    model = LinearBooster(device="cuda", categorical_features=[2])
    on_gpu = cupy.asarray(np.repeat(X, 2, axis=1))[:, ::2]
    offset = cupy.asarray(weights)
    found = model.fit(on_gpu, cupy.asarray(y), offset=offset).predict(on_gpu, offset=offset)
    assert np.array_equal(found, model.fit(X, y, offset=weights).predict(X, offset=weights))


def test_rows_are_predicted_alike_in_any_batch(device, monkeypatch):
    frame, y = mixed_frame(500)
    frame = frame.drop(columns="x7")
    model = LinearBooster(device=device).fit(frame, y)
    whole = model.predict(frame)
    monkeypatch.setattr("gbdt_sk._linear.predictor._BLOCK_VALUES", 1000)
    assert np.array_equal(model.predict(frame), whole)


def test_extrapolation_does_not_depend_on_the_blas_kernels():
    script = """
    from gbdt_sk._linear.acceleration import Extrapolation
    rounds, extrapolation = X[:50].reshape(50, 1, -1), Extrapolation()
    print(np.array([extrapolation.propose(0 * each, each) for each in rounds][1:]).tobytes().hex())
    """
    assert run_script(script, OPENBLAS_CORETYPE="Nehalem") == run_script(script)
