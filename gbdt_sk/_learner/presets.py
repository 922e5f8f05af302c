"""What each "auto" becomes."""

from typing import Any

from gbdt_sk._learner.losses import LOG_LINKED, PINBALL

AUTO = "auto"

# Fixed for good.
_PLAIN = {
    "n_estimators": 100,
    "learning_rate": 0.1,
    "max_depth": 6,
    "max_leaves": None,
    "grow_policy": "depthwise",
    "min_child_weight": 1.0,
    "reg_lambda": 1.0,
    "max_delta_step": None,
    "subsample": 1.0,
    "colsample_bytree": 1.0,
    "colsample_bynode": 1.0,
    "min_level_count": 2,
    "validation_fraction": 0.1,
    "n_iter_no_change": 10,
}
# Below this many rows nothing random is done with rows, so that weights act exactly as repeats.
_TINY_ROWS = 1000
_FIXED_BY_FIRST_FIT = ("loss", "max_bin", "min_level_count")


def resolve_tree_params(
    params: dict[str, Any],
    first_fit: dict[str, Any],
    *,
    n_rows: int,
    unit_weight: float,
    has_validation: bool,
    may_hold_out: bool,
) -> dict[str, Any]:
    """Replace every "auto". `unit_weight` is what one row weighs: 1, or the median weight."""
    given = {name: value for name, value in params.items() if value != AUTO}
    is_plain = params["preset"] == "plain"
    may_hold_out &= not is_plain and n_rows >= _TINY_ROWS and "n_estimators" not in given
    given.setdefault("early_stopping", has_validation or may_hold_out)
    automatic = dict(_PLAIN if is_plain else _accurate(given, n_rows, unit_weight))
    if params["loss"] in LOG_LINKED:  # Newton steps overshoot where targets are far below the mean
        automatic["max_delta_step"] = 0.7
    automatic |= first_fit | {"early_stopping": given["early_stopping"]}
    if given.get("max_depth") is not None:
        automatic["max_leaves"] = None
    if given.get("max_leaves") is not None:
        automatic["max_depth"] = None
    return _resolve(params, automatic, first_fit)


def resolve_linear_params(
    params: dict[str, Any], first_fit: dict[str, Any], has_validation: bool, n_rounds_done: int
) -> dict[str, Any]:
    automatic = _PLAIN | {
        "learning_rate": None,
        # Without a penalty, separable classes, or a level with no counts, have no optimum.
        "reg_lambda": {"log_loss": 1e-4, "squared_error": 0.0, "huber": 0.0}.get(
            params["loss"], 1e-6
        ),
    }
    automatic |= first_fit | {
        "early_stopping": has_validation,
        "n_estimators": n_rounds_done + 1000,
    }
    return _resolve(params, automatic, first_fit)


def _resolve(
    params: dict[str, Any], automatic: dict[str, Any], first_fit: dict[str, Any]
) -> dict[str, Any]:
    """`first_fit` has the parameters of the fit that this one goes on from, if any."""
    automatic = {"huber_delta": AUTO} | automatic  # it waits for the training rows
    resolved = {name: automatic[name] if value == AUTO else value for name, value in params.items()}
    del resolved["warm_start"]
    resolved["random_state"] = first_fit.get("random_state", params["random_state"])
    for name in _FIXED_BY_FIRST_FIT + ("quantile",) * (params["loss"] == "quantile"):
        if name in first_fit and resolved.get(name) != first_fit[name]:
            raise ValueError(f"warm_start cannot change {name} from {first_fit[name]!r}.")
    return resolved


def _accurate(given: dict[str, Any], n_rows: int, unit_weight: float) -> dict[str, Any]:
    is_tiny, stops = n_rows < _TINY_ROWS, given["early_stopping"]
    is_symmetric = given.get("grow_policy") == "symmetric"
    least_hessian = 3.0 if given["loss"] in ("squared_error", "huber") else 0.01
    if given["loss"] in PINBALL:  # a quantile of few rows is noisy, and no penalty shrinks it
        least_hessian = 5.0 if is_tiny else 20.0
    n_estimators = given.get("n_estimators", 2000 if stops else 150 if is_tiny else 300)
    return _PLAIN | {
        "n_estimators": n_estimators,
        # Few rounds need long steps to get anywhere.
        "learning_rate": min(max(6 / n_estimators, 0.04), 0.5),
        "max_depth": (3 if is_tiny and is_symmetric else 6)
        if "max_leaves" in given or is_symmetric
        else None,
        "max_leaves": None if is_symmetric and "max_depth" not in given else 8 if is_tiny else 40,
        "grow_policy": "lossguide",
        "min_child_weight": unit_weight * least_hessian,
        "reg_lambda": unit_weight,
        "subsample": 1.0 if is_tiny else 0.8,
        "colsample_bynode": 0.5,
        "min_level_count": 4 if is_tiny else 10,
        "n_iter_no_change": 50,
    }
