from functools import partial

import pytest

from tests import processes
from tests.families import FAMILIES


@pytest.fixture(scope="module", params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture(scope="module")
def regressor(family):
    return FAMILIES[family][0]


@pytest.fixture(scope="module")
def classifier(family):
    return FAMILIES[family][1]


@pytest.fixture
def run_script(family, request):
    # A fork could hide that an import had initialised CUDA.
    uses_gpu = request.node.get_closest_marker("gpu") is not None
    return partial(processes.run_script, family=family, fresh=uses_gpu)
