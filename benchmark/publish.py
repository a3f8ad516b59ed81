"""Rebuild the docs' result tables and learning curves from benchmark/results.

python -m benchmark.publish
"""

import re
from pathlib import Path

import matplotlib
import tyro

from .curves import STYLE, draw_curves
from .experiments import Experiment, group, shared_flags
from .formats import Figures, Table
from .published import GAMES, PUBLISHED, game_title
from .records import Record
from .report import BASELINES, gather
from .tables import Row, scores_table

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "docs" / "results.md"]
BLOCK = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def selections() -> dict[str, list[Record]]:
    """The runs that are shown together: each protocol's at the defaults, and the shorter ones on standard."""
    records = gather([BASELINES])
    chosen = {protocol: [r for r in records if r.protocol == protocol and not r.flags] for protocol in PUBLISHED}
    chosen["short"] = [r for r in records if r.protocol == "standard" and r.flags]
    return {name: runs for name, runs in chosen.items() if runs}


def headline_table(experiments: list[Experiment]) -> Table:
    """Our means on the paper protocol, under the paper's."""
    rows: list[Row] = []
    for theirs, ours in [("overall", "overall"), ("last", "eval")]:
        means = {(source.name, theirs): source.means[theirs] for source in PUBLISHED["paper"]}
        for experiment in experiments:
            means[experiment.label, ours] = tuple(float(experiment.scores(game, ours).mean()) for game in GAMES)
        for (name, metric), scores in means.items():
            cells = {game_title(game): Figures(f"{score:,.1f}", {}) for game, score in zip(GAMES, scores)}
            rows.append({"Score": metric.title(), "Agent": name, **cells})
    seeds = min(len(runs) for experiment in experiments for runs in experiment.runs.values())
    return Table(f"Scores after 10M steps. Seeds in each of our cells: at least {seeds}. The paper has 5.", rows)


def rebuilt(page: Path) -> str:
    """The page's text, with each marked table as the records have it."""
    chosen = selections()
    tables = {name: scores_table(runs[0].protocol, group(runs), shared_flags(runs)) for name, runs in chosen.items()}
    tables["headline"] = headline_table(group(chosen["paper"]))
    return BLOCK.sub(lambda block: f"{block[1]}{tables[block[2]].markdown()}\n{block[3]}", page.read_text("utf-8"))


def main() -> None:
    for page in PAGES:
        page.write_text(rebuilt(page), "utf-8")
    with matplotlib.rc_context(STYLE):
        for name, runs in selections().items():
            draw_curves(group(runs), "steps").savefig(ROOT / "docs" / "figures" / f"{name}_steps.png", dpi=150)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
