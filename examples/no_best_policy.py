"""Lesson 2: once states share weights, there may be no best policy.

In s1, action A pays 1 and leads to s2, where C pays -1; action B pays -1 and leads to s3, where D pays 1.
Both go on to s4, where E pays 0 and leads back. A and B share one weight, C and D another, E has a third.
"""

import numpy as np
from matplotlib.figure import Figure

from .mdp import save

WEIGHT = {"A": 0, "B": 0, "C": 1, "D": 1, "E": 2}
REWARD = {"A": 1, "B": -1, "C": -1, "D": 1, "E": 0}
LAPS = {"always A": "ACE", "always B": "BDE"}


def learn(lap: str, laps: int = 100, alpha: float = 0.1) -> np.ndarray:
    """The weights after each step of semi-gradient SARSA with gamma = 0, where the target is the reward alone."""
    history = [np.zeros(3)]
    for action in lap * laps:
        gradient = np.eye(3)[WEIGHT[action]]
        history.append(history[-1] + alpha * (REWARD[action] - history[-1] @ gradient) * gradient)
    return np.array(history)


def dominates(weights: np.ndarray, others: np.ndarray) -> bool:
    """Whether one estimate of Q is at least the other for every state and action."""
    return all(weights[i] >= others[i] for i in WEIGHT.values())


def main() -> None:
    figure = Figure(figsize=(7, 2.8), layout="constrained")
    histories = {name: learn(lap) for name, lap in LAPS.items()}
    for panel, (name, history) in zip(figure.subplots(1, 2, sharey=True), histories.items()):
        print(f"{name}: w = {history[-1].round(2)}")
        panel.plot(history, label=["w₁: A and B", "w₂: C and D", "w₃: E"])
        panel.set(title=name, xlabel="Steps", ylabel="Weight")
    a, b = (history[-1] for history in histories.values())
    print(f"A's estimate dominates B's: {dominates(a, b)}. B's dominates A's: {dominates(b, a)}.")
    figure.legend(*panel.get_legend_handles_labels(), loc="outside right center")
    save(figure, __file__)


if __name__ == "__main__":
    main()
