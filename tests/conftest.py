import functools
import gc
import os
import sys

import pytest
from hypothesis import HealthCheck, settings

# The peers' threads would otherwise spin, and crawl when tests run side by side.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Without bytecode, which uv does not install, every process would compile the libraries again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

N_WORKERS = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
if N_WORKERS > 1:  # each takes its share of the cores, unless a test sets `n_jobs`
    os.environ.setdefault("OMP_NUM_THREADS", str(max(os.cpu_count() // N_WORKERS, 1)))

# Importing, collecting and compiling make millions of objects and little garbage.
gc.set_threshold(50_000)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@functools.cache
def why_no_gpu():
    from gbdt_sk._backends.cuda.runtime.probe import resolve_ordinal
    from gbdt_sk.exceptions import DeviceError

    try:
        resolve_ordinal(None)
    except DeviceError as error:
        return str(error)
    return None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Keep a file's tests together, so that its fixtures are made once. pytest sorts by device."""
    items.sort(key=lambda item: item.path)
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _compile_a_share_of_the_kernels():
    """Each worker then finds the rest in the cache, and does not compile them all."""
    if N_WORKERS == 1:
        return

    from gbdt_sk._backends.cpu.backend import list_kernels
    from gbdt_sk._backends.cpu.runtime.kernel import prepare_all
    from gbdt_sk._losses import all_loss_kernels

    worker = int(os.environ["PYTEST_XDIST_WORKER"].removeprefix("gw"))
    prepare_all(list_kernels(all_loss_kernels())[worker::N_WORKERS])


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and why_no_gpu():
        if os.environ.get("GBDT_SK_REQUIRE_GPU"):
            pytest.fail(why_no_gpu())
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def trained_tables(monkeypatch):
    """The training tables that the trees were given."""
    from gbdt_sk._backends.cpu.backend import CpuBackend

    seen, trainer = [], CpuBackend.trainer

    def spy(backend, problem):
        seen.append(problem.train.data.table.read(slice(None)))
        return trainer(backend, problem)

    monkeypatch.setattr(CpuBackend, "trainer", spy)
    return seen
