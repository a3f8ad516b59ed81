"""Draw a search's trials from ranges such as log:0.01:1, uniform:0:1 or choice:4,8,16."""

import math
from collections.abc import Callable

from .cli import InputError

KINDS = ("uniform:", "log:", "choice:")


def parse_range(text: str, is_whole: bool) -> Callable[[float], str]:
    """The function from a share between 0 and 1 to a value in the range."""
    kind, _, rest = text.partition(":")
    if kind == "choice":
        options = [option.strip() for option in rest.split(",")]
        if not all(options):
            raise InputError(f"{text}: write a choice as in choice:4,8,16")
        return lambda share: options[int(share * len(options))]
    try:
        low, high = map(float, rest.split(":"))
    except ValueError:
        low = high = math.nan
    if not (0 if kind == "log" else -math.inf) < low < high < math.inf:
        raise InputError(f"{text}: write a range as {kind}:LOW:HIGH, with {'0 < ' * (kind == 'log')}LOW < HIGH")
    top = high + is_whole  # so that, rounded down, the last whole number gets its share

    def value(share: float) -> str:
        number = low * (top / low) ** share if kind == "log" else low + share * (top - low)
        digits = 2 - math.floor(math.log10(min(abs(number), high - low) or 1))
        return str(math.floor(number) if is_whole else min(max(round(number, digits), low), high))

    return value


def draw_trials(ranges: dict[str, Callable[[float], str]], trials: int, seed: int) -> list[dict[str, str]]:
    """Scrambled Halton points, which cover the ranges evenly. Asking for more trials keeps the earlier ones."""
    from scipy.stats import qmc

    points = qmc.Halton(len(ranges), rng=seed).random(trials)
    return [{name: ranges[name](share) for name, share in zip(sorted(ranges), point)} for point in points.tolist()]
