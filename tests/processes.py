"""Running a script in a new interpreter, where the state of the process matters."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]
PRELUDE = """
import sys
import numpy as np
from gbdt_sk import load_model
from gbdt_sk.exceptions import DeviceError, DeviceFallbackWarning
from tests.families import FAMILIES
regressor, classifier = FAMILIES[sys.argv[1]]
X = np.random.default_rng(0).random((8000, 12))
y = X[:, 0] * X[:, 1] + X[:, 2]
"""


def run_script(script, *, family="trees", before="", cwd=None, **environment):
    """Return the script's output. It must exit with status 0 and a silent stderr."""
    paths = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    result = subprocess.run(
        [sys.executable, "-c", before + PRELUDE + textwrap.dedent(script), family],
        env=os.environ | {"PYTHONPATH": paths} | environment,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return result.stdout.strip()
