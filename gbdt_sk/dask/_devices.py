"""Which GPU a worker takes for its own."""

import os
import socket
from collections import Counter
from contextlib import suppress
from typing import Any

from gbdt_sk._backends import GpuNotFoundError, count_gpus
from gbdt_sk._data import is_on_gpu
from gbdt_sk.dask._cluster import Cluster


def assign_seats(cluster: Cluster, device: Any) -> dict[str, int]:
    """Number the workers that see the same GPUs, so that they can take those in turn."""
    seats: dict[str, int] = {}
    if device == "cuda":
        taken = Counter[Any]()
        views = cluster.call(lambda: cluster.client.run(_view_of_gpus, on_error="ignore"))
        for address, view in sorted(views.items()):
            seats[address] = taken[view]
            taken[view] += 1
    return seats


def own_device(device: Any, seat: int, X: Any) -> Any:
    if device != "cuda":
        return device
    if is_on_gpu(X):
        return f"cuda:{X.device.id}"
    with suppress(GpuNotFoundError):  # the estimator says so, or predicts on the CPU
        return f"cuda:{seat % count_gpus()}" if seat else device
    return device


def _view_of_gpus() -> str:
    return f"{socket.gethostname()} {os.environ.get('CUDA_VISIBLE_DEVICES')}"
