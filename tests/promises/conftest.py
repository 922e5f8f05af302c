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
def run_script(family):
    return partial(processes.run_script, family=family)
