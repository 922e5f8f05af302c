"""What each "auto" becomes."""

from typing import Any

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


def resolve_tree_params(
    params: dict[str, Any], *, n_rows: int, unit_weight: float, has_validation: bool
) -> dict[str, Any]:
    """Replace every "auto". `unit_weight` is what one row weighs: 1, or the median weight."""
    given = {name: value for name, value in params.items() if value != AUTO}
    is_plain = params["preset"] == "plain"
    may_hold_out = not is_plain and n_rows >= _TINY_ROWS and "n_estimators" not in given
    given.setdefault("early_stopping", has_validation or may_hold_out)
    automatic = dict(_PLAIN if is_plain else _accurate(given, n_rows, unit_weight))
    if params["loss"] == "poisson":  # its Newton steps overshoot where counts are rare
        automatic["max_delta_step"] = 0.7
    if given.get("max_depth") is not None:
        automatic["max_leaves"] = None
    if given.get("max_leaves") is not None:
        automatic["max_depth"] = None
    return {name: (given if name in given else automatic)[name] for name in params}


def resolve_linear_params(
    params: dict[str, Any], has_validation: bool, first_fit: dict[str, Any], n_rounds_done: int
) -> dict[str, Any]:
    """Replace every "auto": by the first fit's choice, if this fit goes on from one."""
    automatic = _PLAIN | {
        "learning_rate": None,
        # Without a penalty, separable classes, or a level with no counts, have no optimum.
        "reg_lambda": {"log_loss": 1e-4, "poisson": 1e-6}.get(params["loss"], 0.0),
    }
    automatic |= first_fit | {
        "early_stopping": has_validation,
        "n_estimators": n_rounds_done + 1000,
    }
    resolved = {name: automatic[name] if value == AUTO else value for name, value in params.items()}
    del resolved["warm_start"]
    resolved["random_state"] = automatic.get("random_state", params["random_state"])
    return resolved


def _accurate(given: dict[str, Any], n_rows: int, unit_weight: float) -> dict[str, Any]:
    is_tiny, stops = n_rows < _TINY_ROWS, given["early_stopping"]
    is_regression = given["loss"] == "squared_error"
    n_estimators = given.get("n_estimators", 2000 if stops else 150 if is_tiny else 300)
    return _PLAIN | {
        "n_estimators": n_estimators,
        # Few rounds need long steps to get anywhere.
        "learning_rate": min(max(6 / n_estimators, 0.04), 0.5),
        "max_depth": 6 if "max_leaves" in given else None,
        "max_leaves": 8 if is_tiny else 40,
        "grow_policy": "lossguide",
        "min_child_weight": unit_weight * (3.0 if is_regression else 0.01),
        "reg_lambda": unit_weight,
        "subsample": 1.0 if is_tiny else 0.8,
        "colsample_bynode": 0.5,
        "min_level_count": 4 if is_tiny else 10,
        "n_iter_no_change": 50,
    }
