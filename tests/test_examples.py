"""Each example, run as a script in a process of its own."""

import re
import runpy

import numpy as np
import pytest

from tests.processes import ROOT, run_in_fork, with_root_on_path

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
    code = f"import runpy; runpy.run_path({str(path)!r}, run_name='__main__')"
    status, stdout, stderr = run_in_fork(code, [], tmp_path, with_root_on_path())
    assert status == 0, stderr
    assert re.search(EXPECTED[path.stem], stdout), stdout


def test_the_intervals_cover_what_they_claim_and_beat_a_constant_interval(capsys):
    names = runpy.run_path(str(ROOT / "examples" / "intervals.py"))
    model, margin, y = names["model"], names["margin"], names["y_test"]

    def coverage(part, margin):
        low, high = model.predict(names[f"X_{part}"]).T
        return np.mean(np.abs(names[f"y_{part}"] - (low + high) / 2) <= (high - low) / 2 + margin)

    def interval_score(low, high):
        """The width, plus the penalty for misses that makes the true 80% interval the best."""
        return np.mean(high - low + 10 * (np.maximum(low - y, 0) + np.maximum(y - high, 0)))

    # The margin is the least that covers 80% of the spare rows.
    assert coverage("spare", margin + 1e-9) == pytest.approx(0.8, abs=2 / len(names["y_spare"]))
    # On new rows, conformal coverage is 0.8 on average, with the error of both samples.
    error = np.sqrt(0.8 * 0.2 * (1 / len(y) + 1 / len(names["y_spare"])))
    assert coverage("test", 0) < coverage("test", margin) == pytest.approx(0.8, abs=3 * error)
    printed = re.findall(r"Coverage .*: (.*)", capsys.readouterr().out)
    assert printed == [f"{coverage('test', each):.2f}" for each in (0, margin)]

    low, high = model.predict(names["X_test"]).T
    constant = np.quantile(names["y_train"], [0.1, 0.9])
    assert (low < high).all()
    assert interval_score(low - margin, high + margin) < interval_score(*constant)
