"""The code in the manual, and the direction of imports."""

import re
from pathlib import Path

import pytest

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
]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if CODE.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_code_on_each_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    names = {}
    exec("\n".join(CODE.findall(page.read_text("utf-8"))), names)
    assert names["model"].n_iter_ > 0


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
