"""The report's figures: curves with a panel for each game, and a search's scores with a panel for each flag."""

import math
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from .literature import game_title
from .stats import margin

COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]  # Okabe and Ito's
DASHES = ["-", "--", "-."]  # so that the curves differ in grey print too; dots are for unfinished runs
STYLE: Any = {"font.size": 8, "lines.linewidth": 1.2, "text.parse_math": False, "pdf.fonttype": 42}
STYLE |= {"axes.spines.top": False, "axes.spines.right": False, "axes.grid": True, "grid.alpha": 0.25}
AXES = {"steps": ("global_step", 1e6, "Steps (millions)"), "seconds": ("seconds", 1, "Seconds of training")}


def make_panels(titles: list[str], y_label: str, extra_height: float = 0) -> tuple[Figure, list[Axes]]:
    columns = min(len(titles), 3)
    rows = math.ceil(len(titles) / columns)
    figure = Figure(figsize=(7, 2.2 * rows + extra_height), layout="constrained")
    labels = [y_label * (i % columns == 0) for i in range(len(titles))]
    return figure, [figure.add_subplot(rows, columns, i + 1, title=x, ylabel=labels[i]) for i, x in enumerate(titles)]


def mean_curve(runs: pd.DataFrame, x: str, y: str) -> pd.DataFrame:
    """The seeds' mean x and y at each point, and half the width of y's interval."""
    xs, ys = (pd.DataFrame([curve[name].to_numpy() for curve in runs["curve"]]) for name in (x, y))
    return pd.DataFrame({"x": xs.mean(), "y": ys.mean(skipna=False), "margin": margin(ys.std(), len(runs))})


@matplotlib.rc_context(STYLE)
def draw_curves(runs: pd.DataFrame, axis: str = "steps", column: str = "return") -> Figure:
    """The mean of each experiment's finished runs, and each unfinished run by itself."""
    (x, scale, x_label), labels, games = AXES[axis], list(runs["experiment"].unique()), sorted(set(runs["env_id"]))
    legend: dict[str, Any] = {}
    for (label, finished), _ in runs.groupby(["experiment", "finished"], sort=False):
        style = {"color": COLOURS[labels.index(label) % 7], "ls": DASHES[labels.index(label) % 3] if finished else ":"}
        legend[label + " (unfinished)" * (not finished)] = style
    legend_columns = max(1, min(len(legend), 100 // (8 + max(map(len, legend)))))
    height = 0.25 + 0.17 * math.ceil(len(legend) / legend_columns)
    figure, panels = make_panels(
        list(map(game_title, games)), "Episode return" if column == "return" else column, height
    )
    for panel, (_, game) in zip(panels, runs.groupby("env_id")):
        alone = game["seed"].where(~game["finished"], -1)
        bands = []
        for (label, seed), seeds in game.groupby(["experiment", alone], sort=False):
            curve, style = mean_curve(seeds, x, column), legend[label + " (unfinished)" * (seed != -1)]
            panel.plot(curve["x"] / scale, curve["y"], **style)
            bands.append((curve["x"] / scale, curve["y"], curve["margin"], style["color"]))
        is_positive = all((curve[column].dropna() >= 0).all() for curve in game["curve"])
        panel.margins(y=0.2)
        panel.set(xlabel=x_label, xlim=(0, None), ylim=(0 if is_positive else None, None))
        for xs, ys, half, colour in bands:  # after the limits are set: the band of two seeds would flatten the curves
            panel.fill_between(xs, ys - half, ys + half, color=colour, alpha=0.15, linewidth=0)
    handles, title = [Line2D([], [], **style) for style in legend.values()], "Mean over seeds, with 95% intervals"
    figure.legend(handles, list(legend), loc="outside lower center", ncols=legend_columns, frameon=False, title=title)
    return figure


@matplotlib.rc_context(STYLE)
def draw_searches(searches: dict[str, tuple[pd.DataFrame, pd.Series]]) -> Figure:
    flags = [(script, values[flag], scores) for script, (values, scores) in searches.items() for flag in values]
    figure, panels = make_panels([script for script, _, _ in flags], "Mean normalised score")
    for panel, (_, values, scores) in zip(panels, flags):
        numbers = pd.to_numeric(values.astype(str), errors="coerce")
        panel.scatter(numbers if numbers.notna().all() else values.astype(str), scores, s=12, color=COLOURS[0])
        panel.set(xlabel=values.name, xmargin=0.1)
        if numbers.notna().all() and numbers.max() > 10 * numbers.min() > 0:
            panel.set_xscale("log")
            panel.xaxis.set(major_formatter="{x:g}", minor_formatter="")  # the usual ones need maths, which is off
    return figure


@matplotlib.rc_context(STYLE)
def save(figure: Figure, stem: Path) -> None:
    figure.savefig(f"{stem}.png", dpi=200)
    figure.set_layout_engine("none")  # the layout is found: do not pay for it twice
    figure.savefig(f"{stem}.pdf", metadata={"CreationDate": None})
