"""The manual as a site. test_project.py runs the code on its pages."""

import re

from tests.processes import ROOT, run_script

BUILD = """
from sphinx.cmd.build import main

def refuse_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise RuntimeError(f"The build must need no network: {{event}}")

sys.addaudithook(refuse_network)
sys.exit(main(["--fail-on-warning", "--quiet", {source!r}, {site!r}]))
"""


def list_documented(html):
    """Yield each entry's name, and those of the parameters and attributes that it describes."""
    _, *parts = re.split(r'id="(?:module-)?(gbdt_sk\.[\w.]+)"', html)
    for name, entry in zip(parts[::2], parts[1::2], strict=True):
        yield name
        yield from (f"{name}.{field}" for field in re.findall(r"<dt><strong>(\w+)<", entry))


def test_the_site_builds_strictly_and_its_reference_holds_the_public_names(tmp_path):
    run_script(BUILD.format(source=str(ROOT / "docs"), site=str(tmp_path)))

    html = "".join(page.read_text("utf-8") for page in tmp_path.glob("reference/*.html"))
    documented = set(list_documented(html))
    lines = (ROOT / "tests" / "public_api.txt").read_text("utf-8").splitlines()
    # A constructor is shown as its class.
    public = {line.partition("(")[0].removesuffix(".__init__") for line in lines}
    # The Dask estimators point to their local twins.
    documented |= {name.replace("gbdt_sk.", "gbdt_sk.dask.Dask") for name in documented}
    assert public - documented == set()
    assert "Multiplies every leaf value." in html  # from a shared part of the docstrings
