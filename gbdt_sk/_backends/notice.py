"""Telling a user at a terminal why the first call is slow."""

import sys
import threading
from contextlib import suppress

_UNSAID = threading.Lock()


def say_compiling() -> None:
    with suppress(AttributeError, OSError, ValueError):  # no stderr, or a closed one
        if _UNSAID.acquire(blocking=False) and sys.stderr.isatty():
            print("gbdt_sk: compiling kernels, once; later runs find them cached.", file=sys.stderr)
