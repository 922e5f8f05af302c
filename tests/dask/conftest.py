import time
from contextlib import ExitStack

import pytest

from tests.dask.clusters import start

RESTART_SECONDS = 20


@pytest.fixture(scope="module")
def find_three_workers():
    """Dask replaces a killed worker, but not always. Then the whole cluster is replaced."""
    with ExitStack() as stack:
        client = stack.enter_context(start(3))

        def find():
            nonlocal client
            deadline = time.monotonic() + RESTART_SECONDS
            while len(client.run(lambda: 1, on_error="ignore")) != 3:
                if time.monotonic() > deadline:
                    stack.close()
                    client = stack.enter_context(start(3))
                    break
                time.sleep(0.05)
            return client

        yield find


@pytest.fixture
def client(find_three_workers):
    with (client := find_three_workers()).as_current():
        yield client
