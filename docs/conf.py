"""The manual as a site. To build it: sphinx-build -W docs build/site"""

import re
from typing import Any

from sphinx.application import Sphinx

import gbdt_sk

project = "gbdt_sk"
release = gbdt_sk.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc"]

myst_heading_anchors = 3
smartquotes = False  # it would curl the quotes of "auto" in a parameter's type

default_role = "py:obj"
add_module_names = False
toc_object_entries_show_parents = "hide"
autodoc_default_options = {"members": True, "inherited-members": "BaseEstimator,BaseException"}
autodoc_typehints = "none"
numpydoc_show_class_members = False

html_theme = "furo"
html_title = f"gbdt_sk {release}"
html_static_path = ["site.css"]
html_css_files = ["site.css"]
html_show_copyright = False
html_copy_source = False

# The sidebar. It is here so that index.md stays plain Markdown. A page left out draws a warning.
NAVIGATION = {
    "Guide": [
        "self",
        "promises",
        "data",
        "best",
        "parameters",
        "validation",
        "migrating",
        "losses",
        "uncertainty",
        "ranking",
        "survival",
        "linear",
        "callbacks",
        "serving",
        "explaining",
        "export",
        "large-data",
        "dask",
    ],
    "Reference": ["reference/index", "performance", "accuracy", "model-format", "architecture"],
}


def add_navigation(app: Sphinx, page: str, source: list[str]) -> None:
    if page == "index":
        for caption, pages in NAVIGATION.items():
            lines = ["```{toctree}", ":hidden:", f":caption: {caption}", "", *pages, "```"]
            source[0] += "\n" + "\n".join(lines) + "\n"


def skip_routing(app: Sphinx, what: str, name: str, *rest: Any) -> bool | None:
    """Leave out scikit-learn's routing methods, whose docstrings link into its own manual."""
    return True if name.endswith(("_request", "_routing")) else None


def escape_shapes(
    app: Sphinx, what: str, name: str, member: Any, options: Any, lines: list[str]
) -> None:
    """Keep a name in a shape, such as (n_iter_,), from being read as a link."""
    lines[:] = [re.sub(r"(\bn_\w+)_(?=[,)])", r"\1\\_", line) for line in lines]


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_navigation)
    app.connect("autodoc-skip-member", skip_routing)
    app.connect("autodoc-process-docstring", escape_shapes)
