"""Each example, run as a script in a process of its own."""

import re
import runpy

import numpy as np
import pytest
from scipy.stats import CensoredData, ecdf

from tests.processes import ROOT, run_in_fork, with_root_on_path

EXPECTED = {
    "quickstart": r"(?s)accuracy: (1\.000|0\.9(4[1-9]|[5-9]\d)),.*the same: True\n\Z",
    "grid_search": r"Test R2: 0\.[2-6]",
    "gpu_to_cpu": r"one CPU thread: True",
    "intervals": r"Covered: 0\.(8[7-9]|9[0-3])",
    "survival": r"Concordance: 0\.(6[5-9]|7)",
    "explaining": r"matter most: (bmi, s5|s5, bmi)",
    "linear": r"Test accuracy: 0\.9[3-9]",
    "from_parquet": r"(?s)December: 0\.[78].* 200 rounds",
    "on_dask": r"one machine: True",
}


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_it_prints_what_it_set_out_to_show(path, tmp_path):
    code = f"import runpy; runpy.run_path({str(path)!r}, run_name='__main__')"
    status, stdout, stderr = run_in_fork(code, [], tmp_path, with_root_on_path())
    assert status == 0, stderr
    assert re.search(EXPECTED[path.stem], stdout), stdout


def test_the_intervals_cover_what_they_claim_and_follow_the_errors():
    names = runpy.run_path(str(ROOT / "examples" / "intervals.py"))
    low, high, y = names["low"], names["high"], names["y_test"].to_numpy()
    is_wide = high - low > np.median(high - low)
    is_covered, errors = (low <= y) & (y <= high), np.abs(y - (low + high) / 2)
    assert is_covered.mean() == pytest.approx(0.9, abs=3 * np.sqrt(0.9 * 0.1 / len(y)))
    assert errors[is_wide].mean() > 1.5 * errors[~is_wide].mean()


def test_the_survival_curves_are_near_kaplan_and_meiers():
    names = runpy.run_path(str(ROOT / "examples" / "survival.py"))
    for rows in (names["is_high"], ~names["is_high"]):
        y = names["y_test"][rows]
        seen = ecdf(CensoredData.right_censored(y["years"], ~y["event"])).sf.evaluate([2, 5])
        np.testing.assert_allclose(names["curves"][rows].mean(axis=0), seen, atol=0.12)
