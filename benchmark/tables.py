"""The report's tables: scores by game, and the comparisons across games."""

import numpy as np

from .aggregates import Estimate, interquartile_mean, probability_of_improvement
from .experiments import Experiment, games_of
from .formats import Figures, Table
from .published import GAMES, PUBLISHED, game_title, unit, unit_metric
from .records import METRICS

LEADERS = 5  # every experiment is compared with the best few, so that the table grows only linearly
Row = dict[str, str | Figures]


def count_cell(name: str, count: int) -> Figures:
    return Figures(f"{count:,}", {name: count})


def score_cell(metric: str, mean: float | None, deviation: float | None, seeds: int, note: str = "") -> Figures:
    text = ("" if mean is None else f"{mean:,.1f}") + ("" if deviation is None else f" ± {deviation:,.1f}") + note
    return Figures(text, {f"{metric}_mean": mean, f"{metric}_std": deviation, f"{metric}_seeds": seeds})


def our_row(experiment: Experiment, env_id: str) -> Row:
    runs = experiment.runs[env_id]
    row: Row = {"Experiment": experiment.label, "Steps": count_cell("global_step", runs[0].numbers["global_step"])}
    row["Seeds"] = count_cell("seeds", len(runs))
    for metric in METRICS:
        scores = experiment.scores(env_id, metric)
        mean = round(float(scores.mean()), 4) if len(scores) else None
        deviation = round(float(scores.std(ddof=1)), 4) if len(scores) > 1 else None
        note = (
            "no finished episode"
            if mean is None
            else ""
            if len(scores) == len(runs)
            else f" ({len(scores)} of the seeds)"
        )
        row[metric.title()] = score_cell(metric, mean, deviation, len(scores), note)
    totals = {name: sum(run.numbers[name] for run in runs) for name in ("eval_capped_episodes", "eval_episodes")}
    return row | {"Capped": Figures("{}/{}".format(*totals.values()), totals)}


def published_rows(protocol: str, env_id: str) -> list[Row]:
    rows, game = [], GAMES.index(env_id)
    for source in PUBLISHED[protocol]:
        row: Row = {"Experiment": source.name, "Steps": count_cell("global_step", 10_000_000)}
        row["Seeds"] = count_cell("seeds", source.seeds)
        for metric in METRICS:
            mean, deviation = (x[metric][game] if metric in x else None for x in (source.means, source.deviations))
            row[metric.title()] = score_cell(metric, mean, deviation, 0 if mean is None else source.seeds)
        rows.append(row | {"Capped": Figures("", {"eval_capped_episodes": None, "eval_episodes": None})})
    return rows


def scores_table(protocol: str, experiments: list[Experiment], shared_flags: list[str]) -> Table:
    rows: list[Row] = []
    for env_id in games_of(experiments):
        ours = [our_row(experiment, env_id) for experiment in experiments if env_id in experiment.runs]
        theirs = published_rows(protocol, env_id) if env_id in GAMES else []
        rows += [{"Game": game_title(env_id), **row} for row in ours + theirs]
    caption = f"Scores on the {protocol} protocol: mean ± standard deviation over seeds."
    caption += " Capped counts the evaluation episodes that reached the step cap."
    caption += " Rows that name a source are published figures."
    return Table(caption + (f" All of our runs have {' '.join(shared_flags)}." if shared_flags else ""), rows)


def estimate_cell(name: str, estimate: Estimate) -> Figures:
    interval = "" if estimate.low is None else f" ({estimate.low:.2f} to {estimate.high:.2f})"
    numbers = [None if number is None else round(number, 4) for number in estimate]
    return Figures(f"{estimate.value:.2f}{interval}", dict(zip([name, f"{name}_low", f"{name}_high"], numbers)))


def common_games(experiments: list[Experiment], metric: str) -> list[str]:
    return [env_id for env_id in GAMES if all(len(e.scores(env_id, metric)) for e in experiments)]


def normalised(protocol: str, experiment: Experiment, games: list[str], metric: str) -> list[np.ndarray]:
    return [experiment.scores(env_id, metric) / unit(protocol, metric, env_id) for env_id in games]


def fewest_seeds(experiments: list[Experiment], games: list[str], metric: str) -> Figures:
    return count_cell("fewest_seeds", min(len(e.scores(env_id, metric)) for e in experiments for env_id in games))


def wins_cell(first: Experiment, second: Experiment, games: list[str], metric: str) -> Figures:
    scores = ([experiment.scores(env_id, metric) for env_id in games] for experiment in (first, second))
    return estimate_cell("probability", probability_of_improvement(*scores))


def iqm_table(protocol: str, experiments: list[Experiment], metric: str) -> Table:
    """A block for each set of games that an experiment played, with every experiment that played them all."""
    played = [common_games([experiment], metric) for experiment in experiments]
    rows: list[Row] = []
    for games in map(list, sorted({tuple(games) for games in played if games}, key=lambda games: (-len(games), games))):
        rivals = [experiment for experiment, theirs in zip(experiments, played) if set(games) <= set(theirs)]
        estimates = [(interquartile_mean(normalised(protocol, e, games, metric)), e) for e in rivals]
        for iqm, experiment in sorted(estimates, key=lambda pair: -pair[0].value):
            row: Row = {"Games": "All five" if len(games) == len(GAMES) else ", ".join(map(game_title, games))}
            row |= {"Experiment": experiment.label, "Fewest seeds": fewest_seeds([experiment], games, metric)}
            rows.append(row | {"IQM": estimate_cell("iqm", iqm)})
    return Table(
        f"Interquartile mean of {metric.title()} on the {protocol} protocol, with 95% intervals, where 1 is the"
        f" {unit_metric(protocol, metric).title()} of {PUBLISHED[protocol][0].name}. Compare rows with the same games.",
        rows,
    )


def improvement_table(protocol: str, experiments: list[Experiment], metric: str) -> Table:
    def strength(experiment: Experiment) -> float:
        scores = normalised(protocol, experiment, common_games([experiment], metric), metric)
        return float(np.mean([game.mean() for game in scores] or 0))

    rows: list[Row] = []
    ranked = sorted(experiments, key=strength, reverse=True)
    for leader, other in [(a, b) for rank, a in enumerate(ranked[:LEADERS]) for b in ranked[rank + 1 :]]:
        if games := common_games([leader, other], metric):
            row: Row = {"Experiment": leader.label, "Against": other.label, "Games": count_cell("games", len(games))}
            row["Fewest seeds"] = fewest_seeds([leader, other], games, metric)
            rows.append(row | {"Probability": wins_cell(leader, other, games, metric)})
    caption = f"Probability that a run of one experiment has a higher {metric.title()} than a run of the other"
    caption += f", on the {protocol} protocol and the games they share, with 95% intervals."
    return Table(caption + f" Only pairs with one of the best {LEADERS} are shown." * (len(ranked) > LEADERS + 1), rows)
