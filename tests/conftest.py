import functools
import os

import pytest
from hypothesis import HealthCheck, settings

# The peers' threads would otherwise spin, and crawl when tests run side by side.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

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


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and why_no_gpu():
        if os.environ.get("GBDT_SK_REQUIRE_GPU"):
            pytest.fail(why_no_gpu())
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param
