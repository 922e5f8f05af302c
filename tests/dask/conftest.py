import pytest

from tests.dask.clusters import eventually, start


@pytest.fixture(scope="module")
def three_workers():
    with start(3) as client:
        yield client


@pytest.fixture
def client(three_workers):
    def are_ready():  # a killed one is replaced
        pings = three_workers.run(lambda: 1, on_error="ignore")
        return len(pings) == 3

    eventually(are_ready)
    with three_workers.as_current():
        yield three_workers
