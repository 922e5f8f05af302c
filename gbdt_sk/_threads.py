"""Python threads that help with one call. The call goes on without any that cannot start."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import islice
from queue import SimpleQueue
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_UNSAID = threading.Lock()


def start_helper(helpers: list[threading.Thread], work: Callable[[], None]) -> None:
    # Listed first, so that it is joined even if Ctrl-C interrupts its start.
    helpers.append(threading.Thread(target=work, name="gbdt_sk", daemon=True))
    # Starting fails at the system's limit on threads, and once the main thread has ended.
    with suppress(RuntimeError):
        helpers[-1].start()


def join_helpers(helpers: list[threading.Thread]) -> None:
    while helpers:
        helper = helpers.pop()
        if helper.is_alive():
            helper.join()


def for_each(function: Callable[[Item, int], None], items: Iterable[Item], n_threads: int) -> None:
    """Call `function(item, worker)` for every item. Worker 0 is the calling thread."""
    queue = deque(items)
    errors: list[BaseException] = []

    def work(worker: int) -> None:
        while not errors:
            try:
                item = queue.popleft()
            except IndexError:
                return
            try:
                function(item, worker)
            except BaseException as error:
                errors.append(error)

    helpers: list[threading.Thread] = []
    try:
        for worker in range(1, min(n_threads, len(queue))):
            start_helper(helpers, partial(work, worker))
        work(0)
    finally:
        queue.clear()
        join_helpers(helpers)
    if errors:
        raise errors[0]


def map_ahead(
    function: Callable[[Item], Result], items: Iterator[Item], n_threads: int
) -> Generator[Result, None, None]:
    """Like `map`, but helpers take the items in turn, and keep that many results ahead."""
    begun, room = SimpleQueue[Future[list[Result]]](), threading.Semaphore(n_threads)
    in_turn, is_over = threading.Lock(), threading.Event()

    def apply_next() -> None:
        outcome = Future[list[Result]]()
        try:
            with in_turn:
                begun.put(outcome)
                taken = list(islice(items, 1))
            outcome.set_result([function(each) for each in taken])
        except BaseException as error:
            outcome.set_exception(error)

    def work() -> None:
        while room.acquire() and not is_over.is_set():
            apply_next()

    helpers: list[threading.Thread] = []
    try:
        for _ in range(n_threads):
            start_helper(helpers, work)
        if not any(each.ident for each in helpers):
            yield from map(function, items)
            return
        while results := begun.get().result():
            room.release()
            yield results.pop()
    finally:
        is_over.set()
        room.release(n_threads + 1)
        join_helpers(helpers)


def uninterrupted(function: Callable[[], Item]) -> Item:
    """Call `function`, holding Ctrl-C back until it is done.

    An interrupt in the middle of an import or a compilation can break that library for good.
    Signals reach only the main thread, so the work is done on another.
    """
    outcome: Future[Item] = Future()

    def work() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    helpers: list[threading.Thread] = []
    try:
        if threading.current_thread() is threading.main_thread():
            start_helper(helpers, work)
        if not helpers or helpers[0].ident is None:
            work()
        return outcome.result()
    finally:
        join_helpers(helpers)


def say_compiling() -> None:
    """Tell a user at a terminal, once, why the first call is slow."""
    with suppress(AttributeError, OSError, ValueError):  # no stderr, or a closed one
        if _UNSAID.acquire(blocking=False) and sys.stderr.isatty():
            print("gbdt_sk: compiling kernels, once; later runs find them cached.", file=sys.stderr)
