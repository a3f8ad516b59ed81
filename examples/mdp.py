"""Exact answers for small MDPs, and the saving of figures: what the lessons have in common."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure


class MDP(NamedTuple):
    transitions: np.ndarray  # [S, A, S]
    rewards: np.ndarray  # [S, A]

    def chain(self, policy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The transitions [S, S] and rewards [S] under a policy [S, A]."""
        return np.einsum("sa,sat->st", policy, self.transitions), (policy * self.rewards).sum(axis=1)

    def values(self, policy: np.ndarray, gamma: float) -> np.ndarray:
        """v = r + gamma P v, solved for v."""
        transitions, rewards = self.chain(policy)
        return np.linalg.solve(np.eye(len(rewards)) - gamma * transitions, rewards)

    def action_values(self, policy: np.ndarray, gamma: float) -> np.ndarray:
        return self.rewards + gamma * self.transitions @ self.values(policy, gamma)

    def visits(self, policy: np.ndarray, gamma: float, start: int) -> np.ndarray:
        """The discounted number of visits to each state."""
        transitions, _ = self.chain(policy)
        return np.linalg.inv(np.eye(len(transitions)) - gamma * transitions)[start]

    def stationary(self, policy: np.ndarray) -> np.ndarray:
        """mu = mu P, with mu summing to 1: the share of time spent in each state in the long run."""
        transitions, _ = self.chain(policy)
        return np.linalg.solve((np.eye(len(transitions)) - transitions + 1).T, np.ones(len(transitions)))

    def average_reward(self, policy: np.ndarray) -> float:
        return float(self.stationary(policy) @ self.chain(policy)[1])

    def differential_values(self, policy: np.ndarray) -> np.ndarray:
        """h = r - r(pi) + P h, with h averaging 0 under mu."""
        transitions, rewards = self.chain(policy)
        mu = self.stationary(policy)
        return np.linalg.solve(np.eye(len(mu)) - transitions + mu, rewards - mu @ rewards)


def save(figure: Figure, lesson: str) -> None:
    """Write the figure to the working directory, named after the lesson's file."""
    path = Path(lesson).with_suffix(".png").name
    figure.savefig(path, dpi=110)
    print(f"figure: {path}")
