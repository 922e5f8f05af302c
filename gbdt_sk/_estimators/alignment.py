"""Put the columns of a fit's tables in one order, by their names."""

from dataclasses import replace
from typing import Any

from gbdt_sk._data import Schema, Source
from gbdt_sk._data.labelled import CheckedData
from gbdt_sk._data.names import Headers, headers_of, match_headers
from gbdt_sk._model.fitted import Model


def align_columns(
    y: Any, train: CheckedData, validations: list[tuple[Any, CheckedData]], warm: Model | None
) -> tuple[CheckedData, list[CheckedData], Headers | None]:
    """Return the rows in the order of the first fit's X and y, and the names of y's columns.

    Each validation set comes with its y, as that was given.
    """
    given = headers_of(y) if train.targets.ndim == 2 else None
    columns = warm.schema if warm else train.source
    targets = warm.target_names if warm and warm.target_names else given
    return (
        _align(train, columns, "y", given, targets),
        [_align(each, columns, "y_val", headers_of(y_val), targets) for y_val, each in validations],
        targets,
    )


def _align(
    data: CheckedData,
    columns: Schema | Source,
    name: str,
    given: Headers | None,
    fitted: Headers | None,
) -> CheckedData:
    order = match_headers(name, given, fitted)
    return replace(
        data,
        source=data.source.in_order_of(columns.names, columns.other_names),
        targets=data.targets if order is None else data.targets.take(order, axis=1),
    )
