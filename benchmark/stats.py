"""Intervals of means, and statistics across games with stratified bootstrap intervals (Agarwal et al., 2021)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

RESAMPLES = 2000


class Estimate(NamedTuple):
    value: float
    low: float | None = None  # the 95% interval, which needs two seeds of every game
    high: float | None = None


def margin(deviation: Any, count: Any) -> Any:
    """Half the width of the 95% Student interval of a mean. NaN for a single sample."""
    return stats.t.ppf(0.975, count - 1) * deviation / count**0.5


def bootstrap(statistic: Callable[..., np.ndarray], strata: list[np.ndarray]) -> Estimate:
    """Resample the seeds of each stratum apart. The statistic works along the last axis."""
    value = float(statistic(*strata))
    if min(map(len, strata)) < 2:
        return Estimate(value)
    result = stats.bootstrap(strata, statistic, n_resamples=RESAMPLES, batch=500, method="percentile", rng=0)
    return Estimate(value, *map(float, result.confidence_interval))


def interquartile_mean(scores: list[np.ndarray]) -> Estimate:
    """The mean of the middle half of all runs, given each game's normalised scores. Every game weighs the same."""
    weights = np.concatenate([np.full(len(game), 1 / len(game) / len(scores)) for game in scores])

    def statistic(*games: np.ndarray, axis: int = -1) -> np.ndarray:
        pooled = np.concatenate(games, axis)
        inside = np.diff(weights[pooled.argsort()].cumsum(axis).clip(0.25, 0.75), prepend=0.25)
        return 2 * (np.sort(pooled) * inside).sum(axis)

    return bootstrap(statistic, scores)


def probability_of_improvement(ours: list[np.ndarray], theirs: list[np.ndarray]) -> Estimate:
    """The chance that a run of ours beats a run of theirs on a game drawn at random. A tie counts half."""

    def statistic(*samples: np.ndarray, axis: int = -1) -> np.ndarray:
        pairs = zip(samples[: len(ours)], samples[len(ours) :])
        signs = [np.sign(x[..., :, None] - y[..., None, :]).mean(axis=(-2, -1)) for x, y in pairs]
        return (np.mean(signs, axis=0) + 1) / 2

    return bootstrap(statistic, [*ours, *theirs])


def explained_share(values: pd.Series, scores: pd.Series) -> float:
    """The adjusted R² of the scores on one flag: by a parabola in its rank if it is a number, or else by its groups."""
    numbers = pd.to_numeric(values, errors="coerce")
    terms = (
        np.vander(numbers.rank(), 3) if numbers.notna().all() else pd.get_dummies(values.astype(str)).to_numpy(float)
    )
    fit, _, rank, _ = np.linalg.lstsq(terms, scores)
    if len(scores) <= rank or not scores.var():
        return float("nan")
    return max(0.0, 1 - ((scores - terms @ fit) ** 2).sum() / (len(scores) - rank) / scores.var())
