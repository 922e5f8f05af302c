"""Running a script in a process of its own, where the state of the process matters.

Importing the libraries takes longer than most scripts do. So a server imports them once, runs
nothing, and forks for each script. The child ends as any interpreter does.
"""

import atexit
import functools
import json
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]
TIMEOUT_SECONDS = 300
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
# The libraries read any other variable as they are imported, which is too early for a fork.
READ_AFTER_A_FORK = {"NUMBA_CACHE_DIR"}


def run_script(script, *, family="trees", before="", cwd=None, fresh=False, **environment):
    """Return the script's output. It must exit with status 0 and a silent stderr.

    `fresh` asks for a new interpreter. So does `before`, which is code to run before any import.
    """
    code = before + PRELUDE + textwrap.dedent(script)
    fresh = fresh or before or environment.keys() - READ_AFTER_A_FORK
    run = run_in_new_interpreter if fresh else run_in_fork
    environment = with_root_on_path() | environment
    status, stdout, stderr = run(code, [family], cwd or Path.cwd(), environment)
    assert (status, stderr) == (0, ""), stderr
    return stdout.strip()


def with_root_on_path():
    paths = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = os.environ | {"PYTHONPATH": paths}
    environment.pop("OMP_NUM_THREADS", None)  # scripts use threads as a user's would
    return environment


def run_in_new_interpreter(code, arguments, cwd, environment):
    result = subprocess.run(
        [sys.executable, "-c", code, *arguments],
        env=environment,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
        check=False,
    )
    return result.returncode, result.stdout, result.stderr


def run_in_fork(code, arguments, cwd, environment):
    """Return the exit status, stdout and stderr."""
    if sys.platform != "linux":  # elsewhere, system libraries may not survive a fork
        return run_in_new_interpreter(code, arguments, cwd, environment)
    server = start_server()
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        request = [code, arguments, cwd, environment, outputs, TIMEOUT_SECONDS]
        print(json.dumps(request, default=str), file=server.stdin, flush=True)
        status = int(server.stdout.readline())
        return status, *(path.read_text() for path in outputs)


@functools.cache
def start_server():
    server = subprocess.Popen(
        [sys.executable, "-m", "tests.fork_server"],
        env=with_root_on_path(),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    atexit.register(server.communicate)  # it ends when its input does
    return server
