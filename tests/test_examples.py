"""Each example, run as a user would run it."""

import re
import subprocess
import sys

import pytest

from tests.processes import ROOT

EXPECTED = {
    "quickstart": r"(?s)accuracy: (1\.000|0\.9(4[1-9]|[5-9]\d)),.*the same: True\n\Z",
    "grid_search": r"Test R2: 0\.[2-6]",
    "gpu_to_cpu": r"one CPU thread: True",
    "intervals": r"Coverage widened: 0\.[7-9]",
    "explaining": r"matter most: (bmi, s5|s5, bmi)",
    "linear": r"Test accuracy: 0\.9[3-9]",
    "on_dask": r"one machine: True",
}


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_it_prints_what_it_set_out_to_show(path, tmp_path):
    result = subprocess.run(
        [sys.executable, path], cwd=tmp_path, capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, result.stderr
    assert re.search(EXPECTED[path.stem], result.stdout), result.stdout
