"""The report's tables. Each takes one protocol's finished runs, labelled by `experiment`."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from .literature import GAMES, PUBLISHED, REPLAYS, game_title, unit, unit_metric
from .markup import Figures, Table
from .records import EVAL_COUNTS, METRICS, shared_flags
from .stats import Estimate, explained_share, interquartile_mean, margin, probability_of_improvement

LEADERS = 5  # every experiment is compared with the best few, so that the table grows only linearly
Row = dict[str, str | Figures]
Scores = dict[str, np.ndarray]  # one experiment's, by game: one for each seed


def count_cell(name: str, count: float) -> Figures:
    return Figures(f"{int(count):,}", {name: int(count)})


def score_cell(metric: str, mean: float, deviation: float, seeds: int, note: str = "") -> Figures:
    text = ("" if np.isnan(mean) else f"{mean:,.1f}") + ("" if np.isnan(deviation) else f" ± {deviation:,.1f}") + note
    numbers = {"mean": round(mean, 4), "std": round(deviation, 4), "seeds": seeds}
    return Figures(text, {f"{metric}_{name}": number for name, number in numbers.items()})


def estimate_cell(name: str, estimate: Estimate, digits: int = 2) -> Figures:
    value, low, high = (np.nan if number is None else number for number in estimate)
    interval = "" if np.isnan(low) else f" ({low:,.{digits}f} to {high:,.{digits}f})"
    numbers = {name: round(value, 4), f"{name}_low": round(low, 4), f"{name}_high": round(high, 4)}
    return Figures(f"{value:,.{digits}f}{interval}", numbers)


def our_row(runs: pd.DataFrame) -> Row:
    row: Row = {
        "Steps": count_cell("global_step", runs["global_step"].iloc[0]),
        "Seeds": count_cell("seeds", len(runs)),
    }
    for metric, title in METRICS.items():
        scores = runs[metric].dropna()
        note = f" ({len(scores)} of the seeds)" if 0 < len(scores) < len(runs) else ""
        note = "no finished episode" if scores.empty and metric in ("overall", "last") else note
        row[title] = score_cell(metric, scores.mean(), scores.std(), len(scores), note)
    counts = {name: int(runs[name].sum()) for name in EVAL_COUNTS}
    played, capped = (sum(counts[name] for name in EVAL_COUNTS[i::2]) for i in range(2))
    return row | {"Capped": Figures(f"{capped}/{played}", counts)}


def published_rows(protocol: str, env_id: str) -> list[Row]:
    rows, game = [], GAMES.index(env_id)
    for source in PUBLISHED[protocol]:
        row: Row = {"Experiment": source.name, "Steps": count_cell("global_step", 10_000_000)}
        row["Seeds"] = count_cell("seeds", source.seeds[game])
        for metric, title in METRICS.items():
            mean, deviation = (x[metric][game] if metric in x else np.nan for x in (source.means, source.deviations))
            row[title] = score_cell(metric, mean, deviation, source.seeds[game] * (metric in source.means))
        rows.append(row | {"Capped": Figures("", {})})
    return rows


def scores_table(runs: pd.DataFrame) -> Table:
    protocol, shared = runs["protocol"].iloc[0], " ".join(shared_flags(runs))
    rows: list[Row] = []
    for env_id, game in runs.groupby("env_id"):
        ours = [{"Experiment": label, **our_row(seeds)} for label, seeds in game.groupby("experiment", sort=False)]
        theirs = published_rows(protocol, env_id) if env_id in GAMES else []
        rows += [{"Game": game_title(env_id), **row} for row in ours + theirs]
    caption = f"Scores on the {protocol} protocol: mean ± standard deviation over seeds."
    caption += " Capped counts the evaluation episodes that reached the step cap."
    caption += " Rows that name a source are published figures." + REPLAYS * (protocol == "paper")
    return Table(caption + (f" All of our runs have {shared}." if shared else ""), rows)


def normalised(runs: pd.DataFrame, metric: str) -> dict[str, Scores]:
    """Each experiment's scores, in units of a fixed published score."""
    scores: dict[str, Scores] = {}
    known = runs[runs["env_id"].isin(GAMES) & runs[metric].notna()]
    for (label, protocol, env_id), seeds in known.groupby(["experiment", "protocol", "env_id"])[metric]:
        scores.setdefault(label, {})[env_id] = seeds.to_numpy() / unit(protocol, metric, env_id)
    return scores


def strength(scores: Scores) -> float:
    return float(np.mean([seeds.mean() for seeds in scores.values()]))


def fewest_seeds(games: Sequence[str], *experiments: Scores) -> Figures:
    return count_cell("fewest_seeds", min(len(scores[env_id]) for scores in experiments for env_id in games))


def iqm_table(runs: pd.DataFrame, metric: str) -> Table:
    """The ranking: a block for each set of games that an experiment played, with every one that played them all."""
    scores, protocol = normalised(runs, metric), runs["protocol"].iloc[0]
    rows: list[Row] = []
    for games in sorted({tuple(played) for played in scores.values()}, key=lambda games: (-len(games), games)):
        rivals = [label for label, played in scores.items() if set(games) <= played.keys()]
        estimates = {label: interquartile_mean([scores[label][env_id] for env_id in games]) for label in rivals}
        for label, iqm in sorted(estimates.items(), key=lambda pair: -pair[1].value):
            row: Row = {"Games": "All five" if len(games) == len(GAMES) else ", ".join(map(game_title, games))}
            row |= {"Experiment": label, "Fewest seeds": fewest_seeds(games, scores[label])}
            rows.append(row | {"IQM": estimate_cell("iqm", iqm)})
    caption = f"Interquartile mean of {METRICS[metric]} on the {protocol} protocol, with 95% intervals, where 1 is the"
    caption += f" {METRICS[unit_metric(protocol, metric)]} of {PUBLISHED[protocol][0].name}."
    return Table(caption + " Compare rows with the same games.", rows)


def wins_row(first: Scores, second: Scores) -> Row:
    """Empty if the two have no game in common."""
    if not (games := sorted(first.keys() & second.keys())):
        return {}
    wins = probability_of_improvement([first[env_id] for env_id in games], [second[env_id] for env_id in games])
    row: Row = {"Games": count_cell("games", len(games)), "Fewest seeds": fewest_seeds(games, first, second)}
    return row | {"Probability": estimate_cell("probability", wins)}


def improvement_table(runs: pd.DataFrame, metric: str) -> Table:
    scores = normalised(runs, metric)
    ranked = sorted(scores, key=lambda label: -strength(scores[label]))
    pairs = [(a, b) for rank, a in enumerate(ranked[:LEADERS]) for b in ranked[rank + 1 :]]
    rows = [{"Experiment": a, "Against": b, **row} for a, b in pairs if (row := wins_row(scores[a], scores[b]))]
    caption = f"Probability that a run of one experiment has a higher {METRICS[metric]} than a run of the other"
    caption += f", on the {runs['protocol'].iloc[0]} protocol and the games they share, with 95% intervals."
    return Table(caption + f" Only pairs with one of the best {LEADERS} are shown." * (len(ranked) > LEADERS + 1), rows)


def searches(runs: pd.DataFrame, metric: str) -> dict[str, tuple[pd.DataFrame, pd.Series]]:
    """For each script that was run at five or more settings on the same games: the flags that vary, and the scores."""
    found = {}
    for (name, code), trials in runs.groupby(["name", "script_hash"]):
        scores = normalised(trials, metric)
        usual = statistics.mode([tuple(games) for games in scores.values()] or [()])
        scores = {label: {x: games[x] for x in usual} for label, games in scores.items() if games.keys() >= set(usual)}
        if len(scores) >= 5:
            trials = trials.drop_duplicates("experiment").set_index("experiment").loc[list(scores)]
            flags = sorted({flag.partition("=")[0] for flags in trials["changed_flags"] for flag in flags.split()})
            values = pd.DataFrame(trials["settings"].tolist(), dtype=object).reindex(columns=flags).fillna("default")
            label = name if runs.loc[runs["name"] == name, "script_hash"].nunique() == 1 else f"{name} [{code}]"
            found[label] = values.loc[:, values.astype(str).nunique() > 1], pd.Series(map(strength, scores.values()))
    return found


def span(values: pd.Series) -> str:
    numbers = pd.to_numeric(values.astype(str), errors="coerce")
    if numbers.isna().any() or numbers.nunique() == 1:
        return ", ".join(sorted(set(values.astype(str))))
    return f"{numbers.min():g} to {numbers.max():g}"


def flags_table(runs: pd.DataFrame, metric: str) -> Table:
    rows: list[Row] = []
    for script, (values, scores) in searches(runs, metric).items():
        shares, best = values.apply(explained_share, scores=scores), scores >= scores.quantile(0.75)
        for flag, share in shares.sort_values(ascending=False).items():
            row: Row = {"Script": script, "Flag": flag, "Trials": count_cell("trials", len(scores))}
            row["Explained"] = Figures("" if np.isnan(share) else f"{share:.0%}", {"explained": round(share, 4)})
            rows.append(row | {"Tried": span(values[flag]), "Best quarter": span(values[flag][best])})
    caption = (
        f"Which flags mattered on the {runs['protocol'].iloc[0]} protocol: the share of the variance of the trials'"
    )
    return Table(f"{caption} mean normalised {METRICS[metric]} that each flag alone explains (adjusted R²).", rows)


def evaluations_table(protocol: str, evaluations: pd.DataFrame) -> Table:
    """The results of the evaluate command on one protocol. Only those with the same settings share a row."""
    rows: list[Row] = []
    settings = ["env_id", "experiment", "trained_on", "global_step", "acting", "eval_seed", "episodes", "cap"]
    for key, seeds in evaluations.groupby(settings):
        cell: Any = dict(zip(settings, key))
        mean, half = seeds["mean"].mean(), margin(seeds["mean"].std(), len(seeds))
        half = half if len(seeds) > 1 else seeds["margin"].iloc[0]
        row: Row = {
            "Game": game_title(cell["env_id"]),
            "Experiment": cell["experiment"],
            "Trained on": cell["trained_on"],
        }
        row |= {"Steps": count_cell("global_step", cell["global_step"]), "Acting": cell["acting"]}
        row |= {name.replace("_", " ").capitalize(): count_cell(name, cell[name]) for name in settings[-3:]}
        row |= {"Seeds": count_cell("seeds", len(seeds)), "Capped": count_cell("capped", seeds["capped"].sum())}
        rows.append(row | {"Return": estimate_cell("return", Estimate(mean, mean - half, mean + half), digits=1)})
    caption = f"Stored agents playing the {protocol} protocol: mean return, with its 95% interval over the training"
    return Table(
        f"{caption} seeds, or over the episodes where there is one seed." + REPLAYS * (protocol == "paper"), rows
    )
