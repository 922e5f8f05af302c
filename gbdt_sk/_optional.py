"""Libraries that only some features need."""

import importlib
from typing import Any


def import_optional(name: str, extra: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            f"This needs {name.split('.')[0]}, which could not be imported ({error}). Install "
            f'gbdt-sk\'s "{extra}" extra.'
        ) from error
