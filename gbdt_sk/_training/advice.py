"""Warnings about a fit that is not what its user meant: idle parameters, and leaks."""

from typing import Any

import numpy as np

from gbdt_sk._backends import Backend
from gbdt_sk._backends.protocol import read_on_host
from gbdt_sk._data.inference import group_extremes
from gbdt_sk._data.labelled import outcomes
from gbdt_sk._data.messages import column_label, quote, warn_user
from gbdt_sk._losses import SCALES, LossSettings, loss_types
from gbdt_sk._training.copies import hash_values
from gbdt_sk._training.folds import Fold
from gbdt_sk._training.request import FitRequest
from gbdt_sk._training.state import TrainingState
from gbdt_sk._utils import AnyArray

# A held-out loss this far below the first round's is near zero. Clean tables get there too, but
# their held-out loss is then many times the training loss.
_NEAR_ZERO, _AS_IF_TRAINED_ON = 4e-3, 2.0
# A near copy is this much closer than the median row. Chance does not do that in a small sample.
_NEAR_SHARE, _COMPARED_ROWS, _PROBED_ROWS = 0.01, 2000, 50
_SAMPLED_ROWS, _MAX_COLUMNS = 20_000, 256
# A column looks like an id if this many of its values each have a few rows, with one target.
_MIN_IDS, _MAX_ROWS_PER_ID, _MIXED_SHARE = 50, 30, 0.05
_SHARES = "subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode"
_HOW_TO_HOLD_OUT = (
    "If several rows are of one person or thing, pass their ids to fit as groups=. If the rows are "
    "in order of time, set cv=TimeSeriesSplit()."
)


def warn_of_idle_parameters(
    request: FitRequest, params: dict[str, Any], chosen: dict[str, Any]
) -> None:
    """Warn of each value in `params` that the other, `chosen`, values leave nothing to act on."""
    stops, is_forest = chosen["early_stopping"], "preset" in chosen
    holds_out = stops and request.validation is None and request.cv is None
    refits = chosen.get("refit") and stops
    is_encoded = chosen.get("target_encoding_above") is not None
    uses = {chosen["loss"], *(each for each in request.eval_metrics if isinstance(each, str))}
    no_stopping = "early stopping is off. Set early_stopping=True"
    no_refit = "no stopped run is refitted. That needs early_stopping=True and refit=True"
    no_encoding = "target_encoding_above is None, so no column is encoded"
    fraction = params["validation_fraction"]
    is_of_cv = isinstance(request.cv, int) and fraction == 1 / request.cv
    # name: (the values that ask for nothing, whether any other acts, why not)
    rules: dict[str, tuple[tuple[Any, ...], Any, str]] = {
        "n_iter_no_change": ((), stops, no_stopping),
        "tol": ((0, 1e-7), stops or not is_forest, no_stopping),
        "validation_fraction": (
            (),
            holds_out or is_of_cv,
            "X_val or cv chooses the validation rows" if stops else no_stopping,
        ),
        "refit": ((False,), stops or request.cv is not None, no_stopping),
        "refit_stride": ((1,), refits, no_refit),
        "refit_shrink": ((False,), refits, no_refit),
        "target_encoding_pairs": ((0,), is_encoded, no_encoding),
        "target_encoding_joint": ((False,), is_encoded, no_encoding),
        "target_encoding_copies": (
            (1,),
            is_encoded and not request.is_ordered,
            "the splits of cv are in order of time" if is_encoded else no_encoding,
        ),
        "sampling_method": (("uniform",), chosen.get("subsample", 1) < 1, "subsample is 1"),
        "num_parallel_tree": (
            (1,),
            chosen.get("random_cuts") or any(chosen.get(each) not in (1, None) for each in _SHARES),
            "a round's trees are all the same. Lower subsample or colsample_bynode",
        ),
        "top_k": (
            (None, 0),
            chosen.get("feature_selector") in ("greedy", "thrifty"),
            'feature_selector is not "greedy" or "thrifty"',
        ),
    }
    for name, loss in loss_types().items():
        if key := loss.parameter_name:
            defaults = () if key in SCALES else (getattr(LossSettings, key),)
            rules[key] = defaults, name in uses, f'neither loss nor eval_metric is "{name}"'
    for name, (neutral, acts, reason) in rules.items():
        if not acts and params.get(name, "auto") not in ("auto", *neutral):
            warn_user(f"{name}={params[name]!r} has no effect, since {reason}.")
    if request.has_groups and not (holds_out or request.cv is not None or is_encoded):
        warn_user(
            "groups has no effect, since no rows are held out and no column is encoded. Set "
            "early_stopping=True or cv."
        )


def warn_if_folds_lack_a_class(request: FitRequest, folds: list[Fold]) -> None:
    """A fold gives such a class so low a score that the folds' mean never predicts it."""
    if request.classes is None or request.n_targets is not None:
        return
    for train in (each.train for each in folds):
        counts = train.all_rows.peers.sum(np.bincount(train.targets, minlength=request.n_classes))
        if not counts.all():
            label = quote(request.classes.tolist()[counts.argmin()])
            warn_user(
                f"A fold has no training row of the class {label}, so the mean of the folds "
                "will hardly predict it. Set refit=True."
            )
            return


def warn_if_leaked(
    backend: Backend, request: FitRequest, fold: Fold, state: TrainingState, is_loss: bool
) -> None:
    """Warn if the rows that a fit held out, unasked, seem to give their targets away."""
    trained, held_out = (next(iter(part.values())) for part in state.history.values())
    share = held_out[-1] / (held_out[0] or 1)
    is_near_zero = is_loss and state.ran_out and share < _NEAR_ZERO
    is_too_easy = held_out[-1] < _AS_IF_TRAINED_ON * trained[-1]
    if is_near_zero and (is_too_easy or _has_near_copies(backend, fold)):
        warn_user(
            f"The held-out loss fell to {share:.3%} of the first round's, and was still falling. "
            "Unless the target has no noise, a column may be made from it, or held-out rows may "
            f"have near copies among the others. {_HOW_TO_HOLD_OUT}"
        )
    elif (column := _find_id_column(backend, fold)) is not None:
        warn_user(
            f"Rows that share a value of {column_label('X', fold.schema.names, column)} nearly "
            f"always share their target, so best_score_ may be too good, and the fit too long. "
            f"{_HOW_TO_HOLD_OUT}"
        )


def _first_rows(backend: Backend, fold: Fold, count: int) -> tuple[AnyArray, AnyArray]:
    """Return the local positions of the table's first rows, and every process's values of them."""
    data, n_columns = fold.train, min(len(fold.schema.features), _MAX_COLUMNS)
    rows = np.flatnonzero(data.all_rows.numbers() < count)
    block = read_on_host(backend, data.table.take(rows), slice(None), slice(0, n_columns))
    return rows, data.all_rows.pool(block)


def _has_near_copies(backend: Backend, fold: Fold) -> bool:
    """Whether most of the first rows have another that is almost, but not quite, the same."""
    _, values = _first_rows(backend, fold, _COMPARED_ROWS)
    values = np.unique(np.nan_to_num(values, posinf=0, neginf=0), axis=0)
    low, high = np.quantile(values.astype(np.float64), [0.25, 0.75], axis=0)
    scaled = values[:, low < high] / (high - low)[low < high]
    if scaled.shape[1] < 2:  # on a line, every row has a near neighbour
        return False
    probes = scaled[:: -(-len(scaled) // _PROBED_ROWS)]
    distances = np.sort([np.abs(scaled - each).sum(axis=1) for each in probes])
    return bool(np.mean(distances[:, 1] < _NEAR_SHARE * distances[:, len(scaled) // 2]) > 0.5)


def _find_id_column(backend: Backend, fold: Fold) -> int | None:
    """Return a column whose values each have a few rows, which share a target of their own."""
    data = fold.train
    if data.table.sparse is not None or outcomes(data).ndim > 1 or data.queries is not None:
        return None
    # The first rows, since those of one person tend to be together.
    rows, values = _first_rows(backend, fold, _SAMPLED_ROWS)
    targets = data.all_rows.pool(data.targets[rows])
    if data.groups is None:  # equal rows are separate events, and say nothing of ids
        keys = hash_values(np.column_stack([values, targets]))
    else:  # copies are already held out together
        keys = data.all_rows.pool(data.groups[rows])
    firsts = np.unique(keys, return_index=True)[1]
    values, targets = values[firsts], targets[firsts]
    ranks = np.unique(targets, return_inverse=True)[1]
    return next((at for at, column in enumerate(values.T) if _looks_like_id(column, ranks)), None)


def _looks_like_id(column: AnyArray, ranks: AnyArray) -> bool:
    is_present = ~np.isnan(column)
    _, value_of_row, counts = np.unique(column[is_present], return_inverse=True, return_counts=True)
    is_id = (counts > 1) & (counts <= _MAX_ROWS_PER_ID)
    if np.count_nonzero(is_id) < _MIN_IDS or counts[is_id].sum() < len(column) / 2:
        return False
    extremes = group_extremes(value_of_row, len(counts), ranks[is_present].astype(np.uint64))
    least, greatest = extremes[:, is_id].astype(np.int64)
    steps = np.abs(np.diff(least))
    # A target that is a smooth function of the column changes little from one value to the next.
    is_rough = steps.mean() > 0.5 * np.abs(least - least.mean()).mean()
    n_changes = np.count_nonzero(steps)
    n_mixed = np.count_nonzero(least < greatest)
    return bool(is_rough and n_changes >= _MIN_IDS / 2 and n_mixed <= _MIXED_SHARE * n_changes)
