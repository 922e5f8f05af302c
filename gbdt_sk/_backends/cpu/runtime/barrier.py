"""A barrier among processes, in memory that they share."""

from gbdt_sk._backends.cpu.runtime import intrinsics
from gbdt_sk._backends.cpu.runtime.kernel import Kernel
from gbdt_sk._backends.layout import Barrier

_YIELDS = 20_000


@Kernel
def wait_at_barrier(barrier: Barrier, n_arrivals: int) -> None:
    """Arrive, or not, and wait a short while."""
    intrinsics.atomic_add(barrier.arrivals, 0, n_arrivals)
    barrier.n_awaited += n_arrivals * barrier.n_processes
    for _ in range(_YIELDS):
        barrier.is_open = intrinsics.atomic_load(barrier.arrivals, 0) >= barrier.n_awaited
        if barrier.is_open:
            return
        intrinsics.yield_core()
