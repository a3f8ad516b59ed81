"""Statistics across games, with stratified bootstrap intervals (Agarwal et al., 2021)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

RESAMPLES = 2000


class Estimate(NamedTuple):
    value: float
    low: float | None = None  # the 95% interval, which needs two seeds of every game
    high: float | None = None


def bootstrap(statistic: Callable[..., np.ndarray], strata: list[np.ndarray]) -> Estimate:
    """Resample the seeds of each stratum apart. The statistic works along the last axis."""
    value = float(statistic(*strata))
    if min(map(len, strata)) < 2:
        return Estimate(value)
    result = stats.bootstrap(strata, statistic, n_resamples=RESAMPLES, batch=500, method="percentile", rng=0)
    return Estimate(value, *map(float, result.confidence_interval))


def interquartile_mean(scores: list[np.ndarray]) -> Estimate:
    """The mean of the middle half of all runs, given each game's normalised scores."""
    return bootstrap(lambda *games, axis=-1: stats.trim_mean(np.concatenate(games, axis), 0.25, axis), scores)


def probability_of_improvement(ours: list[np.ndarray], theirs: list[np.ndarray]) -> Estimate:
    """The chance that a run of ours beats a run of theirs on a game drawn at random. A tie counts half."""

    def statistic(*samples: np.ndarray, axis: int = -1) -> np.ndarray:
        pairs = zip(samples[: len(ours)], samples[len(ours) :])
        signs = [np.sign(x[..., :, None] - y[..., None, :]).mean(axis=(-2, -1)) for x, y in pairs]
        return (np.mean(signs, axis=0) + 1) / 2

    return bootstrap(statistic, [*ours, *theirs])
