"""A script that fails must fail its test, however its process was started."""

import pytest

from tests.processes import run_script


@pytest.mark.parametrize(
    "script",
    [
        "assert False",
        "sys.exit(3)",
        "print('a warning', file=sys.stderr)",
        "import os; os.kill(os.getpid(), 9)",
        "import atexit, os; atexit.register(os._exit, 3)",
    ],
)
def test_a_failure_is_seen(script):
    with pytest.raises(AssertionError):
        run_script(script)


def test_a_script_leaves_nothing_to_the_next():
    script = "print(hasattr(np, 'mark')); np.mark = 1"
    assert [run_script(script), run_script(script)] == ["False", "False"]
