"""The tables and the figure of docs/replication.md, from the records of the studies."""

from collections.abc import Iterator
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from ..literature import GAMES, PUBLISHED, REPLAYS, game_title
from ..markup import Figures, Table
from ..plots import COLOURS, STYLE, make_panels
from ..records import METRICS
from ..stats import Estimate, margin
from ..tables import Row, count_cell, estimate_cell, score_cell
from .experiments import PPO, RS, STUDIES

AGENTS = {RS: "RS", PPO: "PPO"}
WAYS = ["pi_sampled", "improved_sampled", "pi_likeliest", "improved_likeliest", "q"]
INTERVALS = "Means over seeds ± half the width of their 95% Student intervals."


def mean_cell(scores: pd.Series) -> Figures:
    return score_cell("score", scores.mean(), margin(scores.std(), scores.count()), scores.count())


def ratio_of_means(ours: pd.Series, theirs: pd.Series) -> Estimate:
    """Of the geometric means, with Welch's interval: three seeds are too few to resample."""
    logs = np.log(ours), np.log(theirs)
    interval = stats.ttest_ind(*logs, equal_var=False).confidence_interval() if min(map(len, logs)) > 1 else ()
    return Estimate(*np.exp([logs[0].mean() - logs[1].mean(), *interval]))


def made_at(table: Table, runs: pd.DataFrame) -> Table:
    commits = sorted(set(runs["commit"]))
    return Table(f"{table.caption} Made at commit{'s' * (len(commits) > 1)} {', '.join(commits)}.", table.rows)


def groups(runs: pd.DataFrame) -> Iterator[tuple[str, str, str, pd.DataFrame]]:
    """One study's game, label, script and seeds, for each experiment in the study's order."""
    for env_id, game in runs.groupby("env_id"):
        for script, label, *_ in STUDIES[runs["study"].iloc[0]]:
            if len(seeds := game[(game["script"] == script) & (game["label"] == label)]):
                yield game_title(str(env_id)), label, AGENTS[script], seeds


def table_1(runs: pd.DataFrame) -> Table:
    rows: list[Row] = []
    for metric in ("overall", "last"):
        for env_id, their_rs, their_ppo in zip(GAMES, *(source.means[metric] for source in PUBLISHED["paper"])):
            game = runs[runs["env_id"] == env_id]
            rs, ppo = (game.loc[game["script"] == script, f"{metric}_played_out"] for script in (RS, PPO))
            row: Row = {"Score": METRICS[metric], "Game": game_title(env_id)}
            row |= {"Their PPO": Figures(f"{their_ppo:,.1f}", {}), "Our PPO": mean_cell(ppo)}
            row |= {"Their RS": Figures(f"{their_rs:,.1f}", {}), "Our RS": mean_cell(rs)}
            ratio = estimate_cell("ratio", ratio_of_means(rs, ppo)) if len(rs) and len(ppo) else Figures("", {})
            row |= {"Their RS/PPO": Figures(f"{their_rs / their_ppo:.2f}", {}), "Our RS/PPO": ratio}
            rows.append(row | {"Our seeds (PPO, RS)": Figures(f"{len(ppo)}, {len(rs)}", {})})
    caption = f"The paper's Table 1, and our runs played out. {INTERVALS} Our ratio is of geometric means."
    return Table(f"{caption} One seed has no interval, and an empty cell has not been run.{REPLAYS}", rows)


def by_game_table(runs: pd.DataFrame, heading: str) -> Table:
    """A row for each experiment, and a column for each game."""
    rows: dict[tuple[str, str], Row] = {}
    blank = {game_title(env_id): Figures("", {}) for env_id in sorted(set(runs["env_id"]))}
    for game, label, agent, seeds in groups(runs):
        row = rows.setdefault((agent, label), {"Agent": agent, heading: label, **blank})
        row[game] = Figures(f"{mean_cell(seeds['eval_sampled'])} ({len(seeds)})", {})
    return Table(f"Sampled Eval, with the number of seeds in brackets. {INTERVALS}", list(rows.values()))


def played_out_table(runs: pd.DataFrame) -> Table:
    rows: list[Row] = [
        {"Game": game, "Agent": agent, "Setting": label, "Seed": ", ".join(map(str, seeds["seed"]))}
        | {METRICS[x]: mean_cell(seeds[f"{x}_played_out"]) for x in ("overall", "last")}
        for game, label, agent, seeds in groups(runs)
    ]
    return Table("Runs of full length, played out.", rows)


def gap_table(runs: pd.DataFrame, heading: str, seen: str, unseen: str) -> Table:
    rows: list[Row] = []
    for game, label, agent, seeds in groups(runs):
        way = "improved_sampled" if agent == "RS" else "pi_sampled"
        row: Row = {"Game": game, heading: label, "Agent": agent, "Seeds": count_cell("seeds", len(seeds))}
        rows.append(row | {seen: mean_cell(seeds[f"seen_{way}"]), unseen: mean_cell(seeds[f"unseen_{way}"])})
    return Table(f"Returns when acting as in training. {INTERVALS}", rows)


def ways_table(runs: pd.DataFrame) -> Table:
    rows: list[Row] = []
    for _, study in runs[runs["script"] == RS].groupby("study"):
        for game, label, _, seeds in groups(study):
            for where in (x for x in ("seen", "unseen") if seeds[f"{x}_q"].notna().all()):
                pi, improved, likeliest, best, q = (seeds[f"{where}_{way}"] for way in WAYS)
                row: Row = {"Game": game, "Trained on": label, "Games": where}
                row |= {"π drawn": mean_cell(pi), "gain of π′ drawn": mean_cell(improved - pi)}
                row |= {"π likeliest": mean_cell(likeliest), "gain of π′ likeliest": mean_cell(best - likeliest)}
                rows.append(row | {"gain of greedy Q": mean_cell(q - likeliest)})
    return Table(f"Returns of one RS agent by π, and what the other ways of acting add to them. {INTERVALS}", rows)


def regulariser_measures(runs: pd.DataFrame) -> dict[str, pd.Series]:
    seen, unseen = runs["seen_improved_sampled"], runs["unseen_improved_sampled"]
    features = {name.replace("_", " ").capitalize(): runs[name] for name in ("effective_dimension", "effective_rank")}
    return {"Norm of features": runs["feature_norm"], **features, "Seen": seen, "Unseen": unseen, "Gap": seen - unseen}


def regulariser_table(runs: pd.DataFrame) -> Table:
    rows: list[Row] = []
    for game, label, _, seeds in groups(runs):
        row: Row = {"Game": game, "Weight": label, "Seeds": count_cell("seeds", len(seeds))}
        rows.append(row | {name: mean_cell(values) for name, values in regulariser_measures(seeds).items()})
    return Table(INTERVALS, rows)


@matplotlib.rc_context(STYLE)
def draw_regulariser(results: pd.DataFrame) -> Figure:
    runs = results[results["study"] == "regulariser"]
    figure, panels = make_panels(["Effective dimension", "Gap", "Unseen"], "A dot for each seed", extra_height=0.2)
    weights, measures = [experiment.label for experiment in STUDIES["regulariser"]], regulariser_measures(runs)
    for panel in panels:
        for colour, (env_id, game) in zip(COLOURS, runs.groupby("env_id")):
            places, values = game["label"].map(weights.index), measures[panel.get_title()][game.index]
            panel.scatter(places, values, s=10, color=colour)
            panel.plot(values.groupby(places).mean(), color=colour, label=game_title(str(env_id)))
        panel.set(xticks=np.arange(len(weights)), xticklabels=weights, xlabel="The regulariser's weight")
        panel.set_ylim(min(0, measures[panel.get_title()].min()), None)
    panels[0].legend(frameon=False)
    return figure


def replication_tables(results: pd.DataFrame) -> dict[str, Table]:
    """By the name that the page marks them with. Each names the commits that made its runs."""
    makers: dict[str, tuple[list[str], Any]] = {
        "table": (["table"], table_1),
        "wide": (["wide"], played_out_table),
        "long_tuning": (["long_tuning"], played_out_table),
        "tuning": (["tuning"], lambda runs: by_game_table(runs, "Setting")),
        "path": (["path"], lambda runs: by_game_table(runs, "With")),
        "seeds": (["seeds"], lambda runs: gap_table(runs, "Game seeds", "Seen", "Unseen")),
        "protocol": (["protocol"], lambda runs: gap_table(runs, "Trained on", "On paper", "On standard")),
        "ways": (["seeds", "protocol"], ways_table),
        "regulariser": (["regulariser"], regulariser_table),
    }
    return {
        f"replication_{name}": made_at(make(runs), runs)
        for name, (studies, make) in makers.items()
        if len(runs := results[results["study"].isin(studies)])
    }
