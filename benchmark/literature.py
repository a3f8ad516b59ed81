"""Other people's figures, at 10M steps, in the order of GAMES."""

from typing import NamedTuple

GAMES = ("asterix", "breakout", "freeway", "seaquest", "space_invaders")
REPLAYS = (
    " Without sticky actions, Space Invaders has no randomness and Breakout only its starting side: an agent can replay"
    " one sequence until the step cap, which then sets its score."
)


class Published(NamedTuple):
    name: str
    seeds: tuple[int, ...]
    means: dict[str, tuple[float, ...]]
    deviations: dict[str, tuple[float, ...]]


# The first of each protocol is the unit of normalised scores.
PUBLISHED = {
    # Kong, Wu and Zhang (AAAI 2024). They do not state their game settings: that these are `paper` is our inference.
    "paper": [
        Published(
            "SignPG-RS (Kong et al.)",
            (5, 5, 5, 5, 5),
            {"overall": (14.5, 28.6, 51.3, 13.6, 264.2), "last": (98.1, 2287.2, 62.2, 372.2, 4601.2)},
            {"overall": (0.9, 1.7, 1.2, 1.5, 39.7), "last": (8.7, 473.5, 0.2, 46.9, 1359.0)},
        ),
        Published(
            "PPO (Kong et al.)",
            (5, 5, 5, 5, 5),
            {"overall": (7.4, 12.1, 29.6, 7.3, 63.1), "last": (22.1, 679.3, 48.9, 125.9, 105.3)},
            {"overall": (0.2, 0.2, 1.3, 1.2, 2.2), "last": (2.2, 15.0, 1.2, 28.5, 18.0)},
        ),
    ],
    # Regularized Dueling Q-learning and its DQN, from the logs in github.com/brett-daley/reg-duel-q: the final
    # agents' means over 1,000 episodes at epsilon 0.01
    "standard": [
        Published("RDQ (reg-duel-q)", (30, 30, 22, 30, 30), {"eval": (40.5, 57.7, 62.9, 83.1, 167.1)}, {}),
        Published("DQN (reg-duel-q)", (30, 30, 30, 30, 30), {"eval": (37.0, 44.1, 60.5, 72.7, 147.8)}, {}),
    ],
}


def unit_metric(protocol: str, metric: str) -> str:
    """Which of the reference's scores normalises this metric: the same one if it was published, or its final one."""
    return metric if metric in PUBLISHED[protocol][0].means else list(PUBLISHED[protocol][0].means)[-1]


def unit(protocol: str, metric: str, env_id: str) -> float:
    return PUBLISHED[protocol][0].means[unit_metric(protocol, metric)][GAMES.index(env_id)]


def game_title(env_id: str) -> str:
    return env_id.replace("_", " ").title()
