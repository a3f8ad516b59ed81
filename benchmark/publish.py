"""Rebuild the docs' result tables and learning curves from benchmark/results, after adding any runs given.

python -m benchmark.publish runs
"""

import re
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
import tyro

from .cli import InputError, short_errors
from .curves import STYLE, draw_curves
from .experiments import Experiment, group, shared_flags
from .folders import read_run
from .formats import Figures, Table
from .published import GAMES, PUBLISHED, game_title
from .rank import feature_rank, read_ranks, write_ranks
from .records import Record, export
from .report import BASELINES, gather
from .tables import Row, common_games, count_cell, fewest_seeds, improvement_table, score_cell, scores_table, wins_cell

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "docs" / "results.md"]
FIGURES = ROOT / "docs" / "figures"
BLOCK = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
WITH_FLAGS = {"paper": "ablations", "standard": "short"}
PAPERS_IDEAS = {"improved_sampling=False", "feature_coef=0.0"}  # the ablations that get a curve
Scores = Sequence[float] | np.ndarray  # one for each seed


def selection_of(record: Record) -> str:
    """The runs that are shown together: SARSA's, each protocol's at the defaults, and each protocol's others."""
    if record.name == "sarsa_baseline":
        return "sarsa"
    return WITH_FLAGS[record.protocol] if record.flags else record.protocol


def selections() -> dict[str, list[Record]]:
    chosen: dict[str, list[Record]] = {}
    for record in gather([BASELINES]):
        chosen.setdefault(selection_of(record), []).append(record)
    return chosen


def add(paths: Sequence[Path]) -> None:
    """Add finished runs to the records, with the rank of each ablation's features."""
    ranks = read_ranks(BASELINES / "ranks.csv")
    records = gather([BASELINES, *paths])
    if loose := [record for record in records if not record.commit]:
        raise InputError(f"no commit holds the script of {loose[0].name} on {loose[0].env_id}: commit it first")
    for summary in (found for path in paths for found in path.expanduser().rglob("summary.json")):
        record = read_run(summary.parent)
        if selection_of(record) == "ablations" and record.key not in ranks:
            ranks[record.key] = feature_rank(summary.parent)
    write_ranks(BASELINES / "ranks.csv", ranks)
    export(records, BASELINES)


def seeds_cell(scores: Scores, spread: bool) -> Figures:
    mean = float(np.mean(scores)) if len(scores) else None
    return score_cell("score", mean, float(np.std(scores, ddof=1)) if spread and len(scores) > 1 else None, len(scores))


def games_row(score: str, agent: str, by_game: Sequence[Scores], spread: bool = False) -> Row:
    """A row with a column for each game: the mean of its seeds, and if asked their standard deviation."""
    cells = (seeds_cell(scores, spread) for scores in by_game)
    seeds = sorted({len(scores) for scores in by_game if len(scores)})
    span = " to ".join(map(str, sorted({*seeds[:1], *seeds[-1:]})))
    return {"Score": score, "Agent": agent, "Seeds": Figures(span, {}), **dict(zip(map(game_title, GAMES), cells))}


def our_rows(experiments: list[Experiment], metric: str, spread: bool = False) -> list[Row]:
    return [games_row(metric.title(), e.label, [e.scores(game, metric) for game in GAMES], spread) for e in experiments]


def published_rows(protocol: str, metric: str) -> list[Row]:
    return [
        games_row(metric.title(), source.name, [[mean] * source.seeds for mean in source.means[metric]])
        for source in PUBLISHED[protocol]
    ]


def ablation_table(runs: list[Record]) -> Table:
    experiments, ranks = group(runs), read_ranks(BASELINES / "ranks.csv")
    rows = our_rows(experiments, "overall", spread=True) + our_rows(experiments, "eval", spread=True)
    for experiment in experiments:
        by_game = [[ranks[run.key] for run in experiment.runs.get(game, []) if run.key in ranks] for game in GAMES]
        rows.append(games_row("Rank", experiment.label, by_game, spread=True))
    return Table(f"Mean ± standard deviation on the paper protocol, with {' '.join(shared_flags(runs))}.", rows)


def ablation_wins(runs: list[Record]) -> Table:
    """Each ablation against the whole agent, which is the experiment with the fewest changed flags."""
    whole, *ablations = sorted(group(runs), key=lambda experiment: len(experiment.label.split()))
    rows: list[Row] = []
    for ablation in ablations:
        games = common_games([whole, ablation], "overall")
        row: Row = {"Against": ablation.label, "Games": count_cell("games", len(games))}
        row["Fewest seeds"] = fewest_seeds([whole, ablation], games, "overall")
        rows.append(row | {metric.title(): wins_cell(whole, ablation, games, metric) for metric in ("overall", "eval")})
    return Table(
        f"Probability that a run of {whole.label} scores higher than an ablated run, with 95% intervals.", rows
    )


def tables() -> dict[str, Table]:
    chosen = selections()
    made = {name: scores_table(runs[0].protocol, group(runs), shared_flags(runs)) for name, runs in chosen.items()}
    paper, standard = (group(chosen[name]) if name in chosen else [] for name in ("paper", "standard"))
    rows = published_rows("paper", "overall") + our_rows(paper, "overall")
    rows += published_rows("paper", "last") + our_rows(paper, "eval")
    made["headline"] = Table("Mean scores after 10M steps on the paper protocol.", rows)
    made |= {f"wins_{metric}": improvement_table("paper", paper, metric) for metric in ("overall", "eval")}
    made["wins_standard"] = improvement_table("standard", standard, "last")
    rows = published_rows("standard", "last") + our_rows(standard, "last")
    made["standard_headline"] = Table("Mean scores after 10M steps on the standard protocol.", rows)
    if "ablations" in chosen:
        made |= {"ablations": ablation_table(chosen["ablations"]), "wins_ablations": ablation_wins(chosen["ablations"])}
    return made


def rebuilt(page: Path) -> str:
    """The page's text, with each marked table as the records have it."""
    made = tables()
    return BLOCK.sub(lambda block: f"{block[1]}{made[block[2]].markdown()}\n{block[3]}", page.read_text("utf-8"))


def drawn(runs: list[Record]) -> list[Experiment]:
    """The experiments of a selection's figure. With a curve for every ablation, none could be followed."""
    if selection_of(runs[0]) == "ablations":
        shown = PAPERS_IDEAS.union(shared_flags(runs))
        runs = [run for run in runs if shown.issuperset(run.flags)]
    return group(runs)


def publish(runs: tyro.conf.Positional[tuple[Path, ...]] = ()) -> None:
    if runs:
        add(runs)
    for page in PAGES:
        page.write_text(rebuilt(page), "utf-8")
    with matplotlib.rc_context(STYLE):
        for name, records in selections().items():
            draw_curves(drawn(records), "steps").savefig(FIGURES / f"{name}_steps.png", dpi=150)


def main() -> None:
    with short_errors():
        tyro.cli(publish, description=__doc__)


if __name__ == "__main__":
    main()
