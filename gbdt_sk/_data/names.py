"""Column names of any type: matching two tables by them, and finding a parameter's columns.

A *header* is a column's name as text, so that a model file can hold it, and so that 2024 matches
the "2024" that a CSV file makes of it.
"""

import datetime as dt
from collections.abc import Iterable, Sequence
from functools import lru_cache
from numbers import Integral
from typing import Any, TypeAlias

import narwhals as nw
from narwhals.dependencies import is_pandas_dataframe

from gbdt_sk._data.messages import quote, warn_user
from gbdt_sk._data.scalars import to_category

Headers: TypeAlias = tuple[str, ...]


def to_header(name: Any) -> str:
    if isinstance(name, tuple):
        return f"({', '.join(map(to_header, name))})"
    category = name.isoformat() if isinstance(name, dt.time) else to_category(name)
    # True equals 1, so the cache below cannot tell them apart.
    return str(int(category) if isinstance(category, bool) else category)


@lru_cache(maxsize=8)  # Writing dates out would take longer than predicting a row.
def to_headers(names: tuple[Any, ...]) -> Headers:
    return tuple(map(to_header, names))


def headers_of(table: Any) -> Headers | None:
    """Return the headers of a data frame of several columns, and None for anything else."""
    if not is_pandas_dataframe(table):
        table = nw.from_native(table, pass_through=True)
        if not isinstance(table, nw.DataFrame):
            return None
    return to_headers(tuple(table.columns)) if len(table.columns) > 1 else None


def order_by_name(table: str, given: Headers | None, fitted: Headers | None) -> list[int] | None:
    """Return where each fitted column now is, if the same names come in another order.

    A frame that was given no names has 0, 1, 2..., so those may be names or only positions.
    """
    if given is None or fitted is None or given == fitted or sorted(given) != sorted(fitted):
        return None
    place_of = {header: place for place, header in enumerate(given)}
    counting = tuple(map(str, range(len(given))))
    if len(place_of) < len(given) or given == counting:
        return None
    if fitted == counting:
        _warn_of_matching(table, given, fitted, "name. If you mean them by position, pass an array")
    return [place_of[header] for header in fitted]


def match_headers(table: str, given: Headers | None, fitted: Headers | None) -> list[int] | None:
    """Like `order_by_name`, but warn where the names differ and cannot be matched."""
    if given is None or fitted is None or given == fitted or len(given) != len(fitted):
        return None
    if (order := order_by_name(table, given, fitted)) is None:
        _warn_of_matching(
            table, given, fitted, "position. Give it the names of fit, in their order"
        )
    return order


def _warn_of_matching(table: str, given: Headers, fitted: Headers, how: str) -> None:
    now, then = next(pair for pair in zip(given, fitted, strict=True) if pair[0] != pair[1])
    warn_user(
        f"{table} has a column named {now} where fit had {then}, so its columns are matched by "
        f"{how}."
    )


def describe_other_names(table: str, names: Headers, fitted: Headers) -> str:
    """Say how two lists of names differ, in scikit-learn's words."""

    def listing(heading: str, items: list[str]) -> str:
        shown = items if len(items) <= 5 else [*items[:5], "..."]
        shown = [item if item == item.strip() else repr(item) for item in shown]
        return heading + "\n" + "".join(f"- {item}\n" for item in shown) if items else ""

    details = listing("Feature names unseen at fit time:", sorted({*names} - {*fitted}))
    missing = sorted({*fitted} - {*names})
    details += listing("Feature names seen at fit time, yet now missing:", missing)
    if not details:
        details = listing(
            "Feature names must be in the same order as they were in fit.",
            [f"{a} is where {b} was" for a, b in zip(names, fitted, strict=False) if a != b],
        )
    heading = "The feature names should match those that were passed during fit."
    return f"{heading}\n{details}Check the columns of {table}."


def is_integer(key: Any) -> bool:
    return isinstance(key, Integral) and not isinstance(key, bool)


def find_column(key: Any, headers: Headers | None, n_columns: int) -> int | None:
    """Return the column that a parameter means. An integer is a position, if it can be one."""
    if is_integer(key) and 0 <= key < n_columns:
        return int(key)
    if headers is None or isinstance(key, bool) or type(key).__hash__ is None:
        return None
    header = to_header(key)
    return headers.index(header) if headers.count(header) == 1 else None


def warn_if_ambiguous(parameter: str, keys: Iterable[Any], headers: Sequence[str]) -> None:
    """Warn of an integer that is one column's position, and another's name."""
    for key in filter(is_integer, keys):
        if 0 <= key < len(headers) and headers[key] != str(key) and str(key) in headers:
            warn_user(
                f"{parameter} has {key}, which is taken as a position: that of the column named "
                f"{headers[key]}. Another column of X is named {key}. To say which you mean, "
                f"write its name as text: {quote(headers[key])} or {quote(str(key))}."
            )
            return
