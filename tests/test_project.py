"""The code in the manual, and the direction of imports."""

import copy
import functools
import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier

from gbdt_sk import GBDTRanker
from gbdt_sk._estimators.functions import ESTIMATORS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
CODE = re.compile(r"```python\n(.*?)```", re.DOTALL)
LAYERS = [
    "_peers",
    "_data",
    "_backends",
    "_losses",
    "_features",
    "_model",
    "_predict",
    "_training",
    "_linear",
    "_estimators",
    "export",
    "plot",
    "dask",
    "compat",
]


def record_fits(monkeypatch):
    """Return a list that gets each estimator that is fitted, as it then is, with its arguments."""
    fits = []

    def recording(fit):
        @functools.wraps(fit)
        def record(self, X, y, *arguments, **options):
            fit(self, X, y, *arguments, **options)
            fits.append((copy.copy(self), X, y, options))
            return self

        return record

    for cls in ESTIMATORS.values():
        monkeypatch.setattr(cls, "fit", recording(cls.fit))
    return fits


def assert_beats_a_constant(model, X, y, options):
    """On its own rows, by a tenth of the way to a perfect score."""
    options = {name: options[name] for name in ("qid", "offset") if name in options}
    if isinstance(model, GBDTRanker):
        constant = model.score(np.asarray(X)[np.zeros(len(X), int)], y, **options)  # all tied
    elif is_classifier(model):
        constant = DummyClassifier().fit(X, y).score(X, y)
    else:
        constant = 0.0  # R2 and D2 are measured from the best constant
    cls = next(each for each in type(model).__mro__ if each in ESTIMATORS.values())
    assert cls.score(model, X, y, **options) > constant + (1 - constant) / 10


@pytest.mark.parametrize(
    "page", [page for page in PAGES if CODE.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_code_on_each_page_runs_and_its_models_learn(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    fits = record_fits(monkeypatch)
    exec("\n".join(CODE.findall(page.read_text("utf-8"))), {})
    assert fits
    for model, X, y, options in fits:
        assert model.n_iter_ > 0
        assert_beats_a_constant(model, X, y, options)


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_no_code_hides_under_another_label(page):
    fences = re.findall(r"^\s*((?:```|~~~).*)$", page.read_text("utf-8"), re.MULTILINE)
    assert set(fences[::2]) <= {"```python", "```sh", "```json", "```text"}


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^python3 .*pytest.*$", PAGES[0].read_text("utf-8"), re.MULTILINE)
    assert command in (ROOT / ".ci" / "run").read_text().splitlines()


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    source = "".join(path.read_text("utf-8") for path in (ROOT / "gbdt_sk" / layer).rglob("*.py"))
    imported = set(re.findall(r"(?:from|import) gbdt_sk\.(\w+)", source))
    assert layer in imported
    assert not imported & set(LAYERS[LAYERS.index(layer) + 1 :])


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_only_the_selection_imports_a_device(device):
    backends = ROOT / "gbdt_sk" / "_backends"
    importers = [
        path
        for path in (ROOT / "gbdt_sk").rglob("*.py")
        if not path.is_relative_to(backends / device)
        and re.search(rf"_backends(\.| import ){device}\b", path.read_text("utf-8"))
    ]
    assert importers == [backends / "__init__.py"]
