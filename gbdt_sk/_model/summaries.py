"""What a model keeps of its rows, in a document: their errors, or a survival baseline."""

from typing import Any

import numpy as np

from gbdt_sk._losses.aft import Odds
from gbdt_sk._model.files import array, is_scalar, record, require
from gbdt_sk._model.fitted import Baseline, Errors, Hazards


def write_errors(errors: Errors | None) -> dict[str, Any] | None:
    return None if errors is None else vars(errors) | {"ranked": errors.ranked.ravel()}


def read_errors(document: Any, n_targets: int | None, params: dict[str, Any]) -> Errors | None:
    if document is None:
        return None
    n_rows, listed = record(document, "errors", "n_rows", "ranked")
    count = 1 if isinstance(params.get("quantile"), list) else n_targets or 1
    ranked = array(listed, "ranked", np.float64)
    require(type(n_rows) is int, "n_rows is not a number")
    require(len(ranked) % count == 0 < len(ranked) <= n_rows * count, "ranked has the wrong length")
    ranked = ranked.reshape(count, -1)
    require((ranked[:, :-1] <= ranked[:, 1:]).all(), "ranked is not sorted")
    return Errors(n_rows, ranked)


def write_baseline(baseline: Baseline | None) -> dict[str, Any] | None:
    if isinstance(baseline, Odds):
        return baseline._asdict()
    return None if baseline is None else dict(vars(baseline))


def read_baseline(document: Any, loss: Any) -> Baseline | None:
    if document is None:
        return None
    require(loss in ("cox", "aft"), "it has a baseline, but no loss of survival")
    if loss == "aft":
        odds = Odds(*record(document, "baseline", *Odds._fields))
        is_right = all(is_scalar(each, float) for each in odds) and odds.per_log_time > 0
        require(is_right, "baseline is malformed")
        return odds
    times, logs = record(document, "baseline", "times", "logs")
    times = array(times, "times", np.float64)
    logs = array(logs, "logs", np.float64, len(times))
    require(
        (times[:-1] < times[1:]).all() and (logs[:-1] <= logs[1:]).all(), "baseline is not sorted"
    )
    return Hazards(times, logs)
