"""Learning curves, one panel a game."""

import math
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy import stats

from .experiments import Experiment, games_of
from .published import game_title
from .records import Record

COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]  # Okabe and Ito's
DASHES = ["-", "--", "-.", ":"]  # so that the curves differ in grey print too
STYLE: Any = {
    "font.size": 8,
    "lines.linewidth": 1.2,
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
AXES = {"steps": (0, 1e6, "Steps (millions)"), "seconds": (1, 1, "Seconds of training")}


def mean_curve(runs: list[Record]) -> tuple[np.ndarray, np.ndarray]:
    """The seeds' mean curve, and half the width of the 95% Student interval of its return."""
    curves = np.array([run.curve for run in runs])
    if len(runs) < 2:
        return curves[0], np.zeros(len(curves[0]))
    errors = curves[:, :, 2].std(axis=0, ddof=1) / math.sqrt(len(runs))
    return curves.mean(axis=0), stats.t.ppf(0.975, len(runs) - 1) * errors


def draw_curves(experiments: list[Experiment], axis: str) -> Figure:
    games, (column, scale, x_label) = games_of(experiments), AXES[axis]
    columns = min(len(games), 3)
    rows = math.ceil(len(games) / columns)
    legend_columns = max(1, min(len(experiments), 100 // (8 + max(len(e.label) for e in experiments))))
    legend_height = 0.25 + 0.17 * math.ceil(len(experiments) / legend_columns)
    figure = Figure(figsize=(7, 2.2 * rows + legend_height), layout="constrained")
    styles: list[dict[str, Any]] = [{"color": COLOURS[i % 7], "ls": DASHES[i % 4]} for i in range(len(experiments))]
    for position, env_id in enumerate(games, start=1):
        panel = figure.add_subplot(rows, columns, position, title=game_title(env_id), xlabel=x_label)
        panel.set_ylabel("Episode return" if (position - 1) % columns == 0 else "")
        panel.grid(alpha=0.25, linewidth=0.5)
        for experiment, style in zip(experiments, styles):
            if runs := [run for run in experiment.runs.get(env_id, []) if run.has_curve]:
                curve, margin = mean_curve(runs)
                x, y = curve[:, column] / scale, curve[:, 2]
                panel.plot(x, y, **style)
                panel.fill_between(x, y - margin, y + margin, color=style["color"], alpha=0.15, linewidth=0)
        panel.set(xlim=(0, None), ylim=(0, None))  # no MinAtar reward is negative
    handles, labels = [Line2D([], [], **style) for style in styles], [experiment.label for experiment in experiments]
    title = "Mean over seeds, with 95% intervals where there are several"
    figure.legend(handles, labels, loc="outside lower center", ncols=legend_columns, frameon=False, title=title)
    return figure


def write_curves(experiments: list[Experiment], stem: Path) -> None:
    with matplotlib.rc_context(STYLE):
        for axis in AXES:
            figure = draw_curves(experiments, axis)
            figure.savefig(f"{stem}_{axis}.png", dpi=200)
            figure.set_layout_engine("none")  # the layout is found: do not pay for it twice
            figure.savefig(f"{stem}_{axis}.pdf", metadata={"CreationDate": None})
