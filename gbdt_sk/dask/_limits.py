"""The options that sums across workers cannot serve."""

from typing import Any

from gbdt_sk._backends.layout import N_BINS
from gbdt_sk._losses.metrics import metric_names
from gbdt_sk.callbacks import Checkpoint

_SORTING_METRICS = ("roc_auc", "average_precision")
_SUMMED_METRICS = [
    name
    for name in metric_names("regressor") + metric_names("classifier")
    if name not in _SORTING_METRICS
]


def refuse_unsupported(params: dict[str, Any], metrics: list[Any], callbacks: list[Any]) -> None:
    if params.get("max_bin", 0) > N_BINS:
        raise ValueError(f"max_bin above {N_BINS} cannot be used on Dask.")
    for metric in metrics:
        if metric not in _SUMMED_METRICS:
            raise ValueError(
                f"eval_metric has {metric!r}, which cannot be used on Dask. Only a sum over the "
                f"rows can: {', '.join(_SUMMED_METRICS)}."
            )
    if any(isinstance(each, Checkpoint) for each in callbacks):
        raise ValueError(
            "callbacks has a Checkpoint, which cannot be used on Dask. A fit outlives its workers "
            "without one. To fit in saved steps, use warm_start."
        )
