"""The helpers that share Python's work among threads."""

import threading
from itertools import count

import pytest

from gbdt_sk._threads import map_ahead


def cut_short():
    yield from range(20)
    raise OSError("cut short")


@pytest.mark.parametrize("n_threads", [0, 1, 4])
def test_results_come_in_order_and_then_the_error(n_threads):
    results = map_ahead(lambda item: -item, cut_short(), n_threads)
    assert [next(results) for _ in range(20)] == [-item for item in range(20)]
    with pytest.raises(OSError, match="cut short"):
        next(results)


def test_helpers_keep_only_a_few_items_ahead_and_end_with_the_loop():
    items, before = count(), threading.active_count()
    results = map_ahead(str, items, 3)
    assert next(results) == "0"
    results.close()
    assert next(items) <= 1 + 3
    assert threading.active_count() == before


def test_work_goes_on_without_helpers_that_cannot_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert list(map_ahead(str, iter(range(3)), 2)) == ["0", "1", "2"]
