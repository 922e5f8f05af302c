"""How errors and warnings name a column, and where warnings point."""

import inspect
import warnings
from collections.abc import Callable
from contextvars import ContextVar

_LIBRARIES = frozenset({"gbdt_sk", "sklearn", "joblib", "contextlib"})
# Set on a cluster's worker, whose warnings belong to a user in another process.
WARNING_RELAY: ContextVar[Callable[[str, type[Warning]], None]] = ContextVar("warning_relay")


def column_label(
    table_name: str,
    names: tuple[str, ...] | None,
    position: int,
    other_names: tuple[str, ...] | None = None,
) -> str:
    """For example "column 'age' of X", or "column 3 of X_val" in a table without names."""
    if other_names is not None:
        return f"column {other_names[position]} of {table_name}"
    return f"column {position if names is None else names[position]!r} of {table_name}"


def quote(value: object) -> str:
    """The value's repr, cut short enough for a message."""
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def warn_user(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's own call, however many pipelines and searches lie between."""
    if relay := WARNING_RELAY.get(None):
        relay(message, category)
        return
    frame = inspect.currentframe()
    stacklevel = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
        stacklevel += 1
    warnings.warn(message, category, stacklevel=stacklevel)
