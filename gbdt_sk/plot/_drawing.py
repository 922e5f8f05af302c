"""Axes, and users' text on them."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from gbdt_sk._utils import import_optional


def axes_for(ax: Any, width: float, height: float) -> Any:
    if ax is not None:
        return ax
    pyplot = import_optional("matplotlib.pyplot", "plot")
    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def shorten(text: str, length: int) -> str:
    """Keep both ends, since long names often differ only at one."""
    text = " ".join(text.splitlines()).replace("\t", " ")
    return text if len(text) <= length else f"{text[: length // 2]}…{text[-(length // 2) + 1 :]}"


def as_text(texts: Iterable[str]) -> dict[str, Any]:
    """Return the properties under which these are drawn as written: no maths, no missing glyph."""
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
