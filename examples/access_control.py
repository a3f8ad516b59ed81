"""Lesson 4: both SARSAs on the access-control queue (Sutton and Barto, Example 10.2), against its exact optimum.

Each step brings a customer who pays 1, 2, 4 or 8 if given one of ten servers.
Then each busy server comes free with probability 0.06.
"""

import itertools
import random

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import binom

from .mdp import MDP, save

SERVERS, PAYMENTS, RELEASE = 10, (1, 2, 4, 8), 0.06
STATES = list(itertools.product(range(SERVERS + 1), PAYMENTS))  # free servers, and what the customer would pay


def queue() -> MDP:
    """Action 0 rejects the customer, and action 1 accepts if a server is free."""
    transitions, rewards = np.zeros((len(STATES), 2, len(STATES))), np.zeros((len(STATES), 2))
    for (state, (free, payment)), action in itertools.product(enumerate(STATES), range(2)):
        served = int(action and free > 0)
        rewards[state, action] = served * payment
        released = np.array([next_free for next_free, _ in STATES]) - (free - served)
        transitions[state, action] = binom.pmf(released, SERVERS - free + served, RELEASE) / len(PAYMENTS)
    return MDP(transitions, rewards)


def greedy(q: np.ndarray) -> np.ndarray:
    return np.eye(2)[q.argmax(axis=1)]


def optimal_q(mdp: MDP, gamma: float = 1.0) -> np.ndarray:
    """Relative value iteration: the optimal action values, up to a constant."""
    q = np.zeros_like(mdp.rewards)
    for _ in range(2000):
        q = mdp.rewards + gamma * mdp.transitions @ (q.max(axis=1) - q[0].max())
    return q


def sarsa(mdp: MDP, gamma: float | None, seed: int = 1, steps: int = 1_000_000) -> np.ndarray:
    """Tabular SARSA: discounted, or differential if gamma is None. Plain lists are faster here than arrays."""
    rng, rewards, thresholds = random.Random(seed), mdp.rewards.tolist(), mdp.transitions.cumsum(axis=2).tolist()
    q, average, state, action = [[0.0, 0.0] for _ in STATES], 0.0, len(STATES) - 1, 1
    for step in range(steps):
        alpha, reward = 0.03 * (1 - step / steps), rewards[state][action]
        (next_state,) = rng.choices(range(len(STATES)), cum_weights=thresholds[state][action])
        next_action = rng.randrange(2) if rng.random() < 0.1 else int(q[next_state][1] > q[next_state][0])
        if gamma is None:
            average += 0.001 * (reward - average)
            target = reward - average + q[next_state][next_action]
        else:
            target = reward + gamma * q[next_state][next_action]
        q[state][action] += alpha * (target - q[state][action])
        state, action = next_state, next_action
    return np.array(q)


def main() -> None:
    mdp, figure = queue(), Figure(figsize=(10, 2.2), layout="constrained")
    tables = {"optimal": optimal_q(mdp), "differential": sarsa(mdp, None)}
    tables |= {"optimal at 0.99": optimal_q(mdp, 0.99), "discounted at 0.99": sarsa(mdp, 0.99)}
    best = mdp.average_reward(greedy(tables["optimal"]))
    print("Exact reward a step of each greedy policy:")
    for panel, (name, q) in zip(figure.subplots(1, 4, sharey=True), tables.items()):
        reward = mdp.average_reward(greedy(q))
        print(f"  {name:20}{reward:.4f} ({reward / best:.1%})")
        accepts = q.argmax(axis=1).reshape(SERVERS + 1, -1)[1:].T
        panel.pcolormesh(range(1, SERVERS + 1), range(4), accepts, cmap="Blues", vmin=0, vmax=1.4, edgecolor="0.8")
        panel.set(title=f"{name}\n{reward:.3f} a step", xlabel="Free servers", yticks=range(4), yticklabels=PAYMENTS)
    figure.supylabel("Payment\n(blue: accept)", fontsize="medium")
    save(figure, __file__)


if __name__ == "__main__":
    main()
