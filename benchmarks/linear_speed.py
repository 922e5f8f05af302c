"""Time the linear boosters and their peers to the same objective value.

The goal is the optimum plus `--gap` of it. Each solver's effort (its rounds, or its tolerance) is
raised until one whole fit reaches the goal; the time is that fit's. Run nothing else meanwhile.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import linear_model

import gbdt_sk

ROUNDS = sorted({round(1.3**power) for power in range(32)})
TOLERANCES = [10 ** (-power / 2) for power in range(2, 24)]


@dataclass
class Problem:
    name: str
    X: Any
    y: np.ndarray
    is_logistic: bool
    l1: float
    l2: float

    def objective(self, model: Any) -> float:
        weights = np.ravel(model.coef_).astype(float)
        scores = self.X @ weights + np.ravel(model.intercept_)[0]
        if self.is_logistic:
            loss = np.logaddexp(0, scores) - self.y * scores
        else:
            loss = (scores - self.y) ** 2 / 2
        return loss.mean() + self.l1 * np.abs(weights).sum() + self.l2 / 2 * (weights**2).sum()


def dense_table(rng: np.random.Generator) -> np.ndarray:
    """Standardised columns that share ten factors; they explain 30% of the variance."""
    factors = rng.standard_normal((500_000, 10)) @ rng.standard_normal((10, 100)) * 0.03**0.5
    return factors + 0.7**0.5 * rng.standard_normal((500_000, 100))


def sparse_table(rng: np.random.Generator) -> sparse.csr_matrix:
    """50 entries a row, some columns much commoner than others, as words are."""
    columns = rng.permutation(50_000)[(rng.random(200_000 * 50) ** 2 * 50_000).astype(int)]
    starts = np.arange(200_001) * 50
    table = sparse.csr_matrix((rng.random(len(columns)), columns, starts), (200_000, 50_000))
    table.sum_duplicates()
    return table


def problems() -> Iterator[Problem]:
    rng = np.random.default_rng(0)
    for form, make, l1, l2 in [
        ("dense", dense_table, 1e-3, 1e-3),
        ("sparse", sparse_table, 1e-5, 1e-4),
    ]:
        X = make(rng)
        signal = X @ (rng.standard_normal(X.shape[1]) * (rng.random(X.shape[1]) < 0.2))
        signal = 2 * (signal - signal.mean()) / signal.std()
        noise = rng.logistic(size=len(signal))
        yield Problem(f"{form}, elastic net", X, signal + noise, False, l1, l2)
        yield Problem(f"{form}, L2 logistic", X, (signal + noise > 0).astype(int), True, 0, l2)


def ours(problem: Problem, device: str, **params: Any) -> Any:
    cls = gbdt_sk.LinearBoosterClassifier if problem.is_logistic else gbdt_sk.LinearBooster
    return cls(reg_alpha=problem.l1, reg_lambda=problem.l2, device=device, **params)


def solvers(problem: Problem, device: str) -> dict[str, tuple[Callable[[Any], Any], list[Any]]]:
    """Return, for each solver, how to make it for an effort, and the efforts to try."""
    import xgboost

    l1, l2, is_sparse = problem.l1, problem.l2, sparse.issparse(problem.X)
    found = {"gbdt_sk": (lambda n: ours(problem, device, n_estimators=n, tol=0), ROUNDS)}
    cls = xgboost.XGBClassifier if problem.is_logistic else xgboost.XGBRegressor
    shared = {"booster": "gblinear", "reg_alpha": l1, "reg_lambda": l2, "learning_rate": 1}
    # Only coord_descent runs on a GPU.
    for updater in ["coord_descent", "shotgun"] if device == "cpu" else ["coord_descent"]:
        params = shared | {"updater": updater, "device": device}
        found[f"gblinear {updater}"] = (lambda n, p=params: cls(n_estimators=n, **p), ROUNDS)
    if device != "cpu":
        return found
    if problem.is_logistic:
        cls_, strength = linear_model.LogisticRegression, {"C": 1 / (l2 * len(problem.y))}
        for solver in ("lbfgs", "newton-cg", "liblinear" if is_sparse else "newton-cholesky"):
            params = strength | {"solver": solver, "max_iter": 10_000}
            found[solver] = (lambda tol, p=params: cls_(tol=tol, **p), TOLERANCES)
    else:
        for gram in [False] if is_sparse else [False, True]:
            params = {"alpha": l1 + l2, "l1_ratio": l1 / (l1 + l2), "precompute": gram}
            name = "ElasticNet" + (", Gram" if gram else "")
            found[name] = (lambda tol, p=params: linear_model.ElasticNet(tol=tol, **p), TOLERANCES)
    return found


def time_to_goal(problem: Problem, make: Any, efforts: list[Any], goal: float, limit: float) -> str:
    def timed_fit(effort: Any) -> tuple[float, Any]:
        time.sleep(0.1)  # OpenMP's threads spin on after their work
        start = time.perf_counter()
        model = make(effort).fit(problem.X, problem.y)
        return time.perf_counter() - start, model

    for effort in efforts:
        seconds, model = timed_fit(effort)
        if problem.objective(model) <= goal:
            if seconds < limit / 3:
                seconds = min(seconds, timed_fit(effort)[0], timed_fit(effort)[0])
            return f"{seconds:.3g} s (effort {effort:.2g})"
        if seconds > limit and effort != efforts[0]:
            break
    return f"over {seconds:.3g} s (short of the goal at effort {effort:.2g})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--gap", type=float, default=1e-6)
    parser.add_argument("--limit", type=float, default=5, help="seconds a fit before giving up")
    parser.add_argument("--only", default="", help="run only solvers whose name has this")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for each in problems():
        best = each.objective(ours(each, arguments.device, tol=1e-10).fit(each.X, each.y))
        for solver, (make, efforts) in solvers(each, arguments.device).items():
            if arguments.only in solver:
                result = time_to_goal(
                    each, make, efforts, best * (1 + arguments.gap), arguments.limit
                )
                print(f"{each.name:22} {solver:24} {result}", flush=True)
