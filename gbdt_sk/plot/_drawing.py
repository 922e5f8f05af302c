"""What the plots share: their axes, their output, and text that is drawn as it is written."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from gbdt_sk._estimators.parameters import Allowed
from gbdt_sk._model.fitted import Model
from gbdt_sk._model.inspection import output_labels
from gbdt_sk._utils import import_optional


def choose_output(model: Model, output: Any) -> int:
    chosen = Allowed((None,), int, 0, model.n_outputs).check("output", output)
    return model.n_outputs - 1 if chosen is None else int(chosen)


def describe_scores(model: Model, output: int) -> str:
    has_label = model.classes is not None or model.n_outputs > 1
    return "raw score" + f' for "{shorten(output_labels(model)[output], 40)}"' * has_label


def axes_for(ax: Any, width: float, height: float) -> Any:
    """Return `ax`, or if it is None the axes of a new figure of so many inches."""
    if ax is not None:
        return ax
    pyplot = import_optional("matplotlib.pyplot", "plot")
    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def shorten(text: str, length: int) -> str:
    """Cut out the middle of a long text, since long names often differ only at one end."""
    text = " ".join(text.splitlines()).replace("\t", " ")
    return text if len(text) <= length else f"{text[: length // 2]}…{text[-(length // 2) + 1 :]}"


def as_text(texts: Iterable[str]) -> dict[str, Any]:
    """Return text properties that draw these literally: no maths, and no missing glyph."""
    fonts = import_optional("matplotlib.font_manager", "plot")
    usual = fonts.FontProperties()
    families, missing = list(usual.get_family()), set(map(ord, "".join(texts))) - {ord("\n")}
    missing -= fonts.get_font(fonts.findfont(usual)).get_charmap().keys()
    # A last-resort font has a box for every character.
    installed = [each for each in fonts.fontManager.ttflist if "Last Resort" not in each.name]
    for font in sorted(installed, key=lambda each: ("Sans" not in each.name, each.name)):
        if missing and font.style == "normal" and font.weight == 400:
            with suppress(OSError, RuntimeError):  # removed, or not scalable
                if found := missing & fonts.get_font(font.fname).get_charmap().keys():
                    families.append(font.name)
                    missing -= found
    return {"parse_math": False, "usetex": False, "fontfamily": families}
