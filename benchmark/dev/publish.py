"""Rebuild the docs' result tables and learning curves from benchmark/results, after adding any runs given.

python -m benchmark.dev.publish runs
"""

import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import tyro

from ..cli import InputError, short_errors
from ..literature import GAMES, PUBLISHED, game_title
from ..markup import Figures, Table
from ..plots import draw_curves
from ..records import METRICS, labelled, shared_flags, write_records
from ..runs import BASELINES, read_runs
from ..tables import Row, improvement_table, normalised, score_cell, scores_table, strength, wins_row
from .replicate import RECORDS, read_results
from .replication_page import draw_regulariser, made_at, mean_cell, replication_tables

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *(ROOT / "docs" / f"{name}.md" for name in ("replication", "speed", "results"))]
FIGURES = ROOT / "docs" / "figures"
BLOCK = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
PAPERS_IDEAS = {"improved_sampling=False", "feature_coef=0.0"}  # the ablations that get a curve
FIRST_TUNING_SEED, TUNING = 100, "tuning"  # runs from this seed on are trials, kept in this folder of the records


def selections(runs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The runs that are shown together: each protocol's at the defaults, and each kind that departs from them."""
    kinds = runs["protocol"].where(runs["changed_flags"] == "", "short")
    kinds = kinds.mask(runs["changed_flags"] == "network=minatar", "stock")
    kinds = kinds.mask((runs["name"] == "sarsa_baseline") & runs["eval"].isna(), "sarsa")
    chosen = {str(kind): group for kind, group in runs.groupby(kinds)}
    if (short := chosen.get("short")) is not None:
        is_whole = short["changed_flags"].str.split().map(set(shared_flags(short)).issuperset)
        if ablated := set(short.loc[~is_whole, "name"]):
            chosen |= {"short": short[is_whole], "ablations": short[short["name"].isin(ablated)]}
    return {kind: labelled(group, omit=shared_flags(group)) for kind, group in chosen.items() if len(group)}


def games_row(score: str, agent: str, by_game: Sequence[pd.Series], spread: bool) -> Row:
    """A row with a column for each game: the mean of its seeds, and if asked their standard deviation."""
    cells = (score_cell("score", x.mean(), x.std() if spread else np.nan, len(x)) for x in by_game)
    seeds = sorted({len(scores) for scores in by_game if len(scores)})
    span = " to ".join(map(str, sorted({*seeds[:1], *seeds[-1:]})))
    return {"Score": score, "Agent": agent, "Seeds": Figures(span, {}), **dict(zip(map(game_title, GAMES), cells))}


def our_rows(runs: pd.DataFrame, metric: str) -> list[Row]:
    return [
        games_row(METRICS[metric], label, [seeds.loc[seeds["env_id"] == game, metric] for game in GAMES], spread=True)
        for label, seeds in runs.groupby("experiment", sort=False)
    ]


def published_rows() -> list[Row]:
    return [
        games_row("Eval", f"{name}, 10M steps", [pd.Series([x] * n) for x, n in zip(means["eval"], seeds)], False)
        for name, seeds, means, _ in PUBLISHED["standard"]
    ]


def ablation_wins(runs: pd.DataFrame) -> Table:
    """Each ablation against the whole agent, which is the experiment with the fewest changed flags."""
    whole, *ablations = sorted(runs["experiment"].unique(), key=lambda label: len(label.split()))
    rows: dict[str, Row] = {ablation: {"Against": ablation} for ablation in ablations}
    for metric in ("overall", "eval", "eval_sampled"):
        scores = normalised(runs, metric)
        for ablation, row in rows.items():
            if not (wins := wins_row(scores.get(whole, {}), scores.get(ablation, {}))):
                raise InputError(f"{ablation} has no {metric} on any game of {whole}")
            row |= {METRICS[metric] if name == "Probability" else name: cell for name, cell in wins.items()}
    caption = f"Probability that a run of {whole} scores higher than an ablated run, with 95% intervals."
    return Table(caption, list(rows.values()))


def make_tables(name: str, runs: pd.DataFrame) -> dict[str, Table]:
    """One selection's tables. Each names the commits that made its runs."""
    made = {name: scores_table(runs)}
    caption = (
        f"Mean ± standard deviation after {runs['global_step'].iloc[0] / 1e6:.0f}M steps on the standard protocol."
    )
    if name in ("standard", "short"):
        made[f"{name}_headline"] = Table(caption, our_rows(runs, "eval") + published_rows())
        made[f"wins_{name}"] = improvement_table(runs, "eval")
    elif name == "stock":
        made = {name: Table(caption, our_rows(runs, "eval") + published_rows() + our_rows(runs, "eval_sampled"))}
    elif name == "ablations":
        rows = our_rows(runs, "overall") + our_rows(runs, "eval")
        made = {name: Table(caption, rows), "wins_ablations": ablation_wins(runs)}
    return {name: made_at(table, runs) for name, table in made.items()}


def ranked_trials(runs: pd.DataFrame, millions: float) -> Table:
    """Every script's trials of one length, the best first."""
    scores = {x: pd.Series(normalised(runs, x)).map(strength) for x in ("eval", "eval_sampled")}
    runs = runs.assign(rank=-runs["experiment"].map(sum(scores.values()))).sort_values(["name", "rank", "env_id"])
    rows: list[Row] = []
    for label, trial in runs.groupby("experiment", sort=False):
        row: Row = {"Trial": label}
        for env_id in sorted(set(runs["env_id"])):
            row[game_title(env_id)] = mean_cell(trial.loc[trial["env_id"] == env_id, "eval"])
        rows.append(row | {METRICS[x]: Figures(f"{scores[x][label]:.2f}", {}) for x in scores})
    caption = f"Each game's Eval after {millions:.0f}M steps; then the games' mean scores, where 1 is RDQ's Eval."
    return made_at(Table(caption, rows), runs)


def trials_tables(trials: pd.DataFrame) -> dict[str, Table]:
    tables = {}
    for millions, runs in trials.groupby((trials["global_step"] / 1e6).round()):
        length = [x for x in shared_flags(runs) if x.startswith(("total_timesteps", "eval_episodes"))]
        tables[f"trials_{millions:.0f}m"] = ranked_trials(labelled(runs, omit=length), millions)
    return tables


def peer_tables(studies: pd.DataFrame) -> dict[str, Table]:
    """Stable-Baselines3's search, in the form of our scripts'."""
    trials = studies[studies["study"] == "peer_search"]
    trials = trials.assign(name=trials["script"], experiment=trials["label"], protocol="standard")
    return {"peer_search": ranked_trials(trials, millions=1)} if len(trials) else {}


def all_tables(runs: pd.DataFrame) -> dict[str, Table]:
    return {name: table for pair in selections(runs).items() for name, table in make_tables(*pair).items()}


def rebuilt(page: Path, tables: dict[str, Table]) -> str:
    """The page's text, with each marked table as the records have it."""
    return BLOCK.sub(lambda block: f"{block[1]}{tables[block[2]].markdown()}\n{block[3]}", page.read_text("utf-8"))


def drawn(name: str, runs: pd.DataFrame) -> pd.DataFrame:
    """The runs of a selection's figure. With a curve for every ablation, none could be followed."""
    shown = PAPERS_IDEAS.union(shared_flags(runs))
    return runs[runs["changed_flags"].str.split().map(shown.issuperset)] if name == "ablations" else runs


def publish(runs: tyro.conf.Positional[tuple[Path, ...]] = ()) -> None:
    """All or nothing: every file is made elsewhere first."""
    records = read_runs([BASELINES, *BASELINES.glob(TUNING), *runs])
    for run in records[records["commit"] == ""].itertuples():
        raise InputError(f"no commit holds the code of {run.name} on {run.env_id}: commit it first")
    is_trial = records["seed"] >= FIRST_TUNING_SEED
    records, trials = records[~is_trial], records[is_trial]
    for name, chosen in selections(records).items():
        usual = chosen["global_step"].median()
        for run in chosen[(chosen["global_step"] / usual - 1).abs() > 0.01].itertuples():
            raise InputError(f"{run.folder or run.name} has {run.global_step:,.0f} steps, unlike the table {name!r}")
        if name in ("short", "stock", "ablations") and (chosen["protocol"] != "standard").any():
            raise InputError(f"the table {name!r} is of the standard protocol only")
    studies = read_results(BASELINES / RECORDS.name)
    if not studies["commit"].str.fullmatch("[0-9a-f]+").all():
        raise InputError(
            f"{RECORDS.name} has results of uncommitted code: commit it, remove those rows and run them again"
        )
    tables = all_tables(records) | trials_tables(trials) | peer_tables(studies) | replication_tables(studies)
    pages = {page: rebuilt(page, tables) for page in PAGES}
    with tempfile.TemporaryDirectory() as stage:
        write_records(records, Path(stage))
        for name, chosen in selections(records).items():
            if name != "stock":
                draw_curves(drawn(name, chosen)).savefig(Path(stage, f"{name}_steps.png"), dpi=150)
        if "replication_regulariser" in tables:
            draw_regulariser(studies).savefig(Path(stage, "regulariser.png"), dpi=150)
        for file in Path(stage).iterdir():
            shutil.copy(file, FIGURES if file.suffix == ".png" else BASELINES)
    if len(trials):
        (BASELINES / TUNING).mkdir(exist_ok=True)
        write_records(trials, BASELINES / TUNING)
    for page, text in pages.items():
        page.write_text(text, "utf-8")


def main() -> None:
    with short_errors():
        tyro.cli(publish, description=__doc__)


if __name__ == "__main__":
    main()
