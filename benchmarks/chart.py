"""Draw docs/speed.svg from the tables of docs/performance.md."""

import re
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
ROW = re.compile(r"^\| ((?:Fit|Predict)[^|]*) \|.*\| ([\d.]+)x \|", re.MULTILINE)

if __name__ == "__main__":
    sections = (DOCS / "performance.md").read_text("utf-8").split("\n## ")
    tables = {each.split("\n")[0]: ROW.findall(each) for each in sections if ROW.search(each)}
    mpl.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "speed"})
    figure = Figure(figsize=(7, 11), layout="constrained")
    heights = [len(rows) for rows in tables.values()]
    panels = figure.subplots(len(tables), sharex=True, height_ratios=heights)
    for axes, (title, rows) in zip(panels, tables.items(), strict=True):
        bars = axes.barh([name for name, _ in rows], [float(ratio) for _, ratio in rows])
        axes.bar_label(bars, fmt="%.1fx", padding=3)
        axes.axvline(1, color="grey", linestyle=":")
        axes.set(title=title, xmargin=0.1)
        axes.invert_yaxis()
    panels[-1].set_xlabel("The fastest peer's time over gbdt_sk's")
    figure.savefig(
        DOCS / "speed.svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
