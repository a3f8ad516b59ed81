"""Lesson 1: where policy gradient stalls, NPG and SignPG improve at every step.

The MDP is a corridor. In each room the agent walks on, or takes a coin and returns to the start.
The last room pays well, but a random policy seldom gets there.
"""

from collections.abc import Callable

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.special import softmax

import rs_npg
import rs_signpg

from .mdp import MDP, save

ROOMS, GAMMA = 12, 0.9
NOISES = [0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0]
Operator = Callable[[MDP, np.ndarray, np.ndarray], np.ndarray]  # (MDP, logits, advantages) to new logits


def corridor(scale: float = 1.0) -> MDP:
    transitions, rewards = np.zeros((ROOMS, 2, ROOMS)), np.zeros((ROOMS, 2))
    for room in range(ROOMS):
        transitions[room, 0, min(room + 1, ROOMS - 1)] = transitions[room, 1, 0] = 1
    rewards[:, 1], rewards[-1, 0] = 0.02, 1.0
    return MDP(transitions, scale * rewards)


def policy_gradient(mdp: MDP, logits: np.ndarray, advantages: np.ndarray) -> np.ndarray:
    """A step of 1 along the exact gradient: a logit moves in proportion to how often its state and action come up."""
    policy = softmax(logits, axis=1)
    return logits + mdp.visits(policy, GAMMA, start=0)[:, None] * policy * advantages


def npg(mdp: MDP, logits: np.ndarray, advantages: np.ndarray) -> np.ndarray:
    return rs_npg.improve(torch.tensor(logits), torch.tensor(advantages), eta=0.1, gamma=GAMMA).numpy()


def signpg(mdp: MDP, logits: np.ndarray, advantages: np.ndarray) -> np.ndarray:
    return rs_signpg.improve(torch.tensor(logits), torch.tensor(advantages), eta=0.1).numpy()


def advantages_of(q: np.ndarray, logits: np.ndarray) -> np.ndarray:
    return q - (softmax(logits, axis=1) * q).sum(axis=1, keepdims=True)


def climb(mdp: MDP, operator: Operator, steps: int = 60) -> list[np.ndarray]:
    """The logits after each step of improvement with exact values."""
    path = [np.zeros((ROOMS, 2))]
    for _ in range(steps):
        q = mdp.action_values(softmax(path[-1], axis=1), GAMMA)
        path.append(operator(mdp, path[-1], advantages_of(q, path[-1])))
    return path


def value(mdp: MDP, logits: np.ndarray) -> float:
    return float(mdp.values(softmax(logits, axis=1), GAMMA)[0])


def lemma_sides(mdp: MDP, logits: np.ndarray, improved: np.ndarray) -> tuple[float, float]:
    """V(pi') - V(pi), and the sum over pi'-visits of E_pi'[A_pi]: equal, by the performance difference lemma."""
    advantages = advantages_of(mdp.action_values(softmax(logits, axis=1), GAMMA), logits)
    policy = softmax(improved, axis=1)
    return value(mdp, improved) - value(mdp, logits), mdp.visits(policy, GAMMA, 0) @ (policy * advantages).sum(axis=1)


def chance_of_helping(operator: Operator, noise: float, trials: int = 400) -> float:
    """How often one step with a noisy Q improves a half-trained policy. Noise is in units of the typical |A|."""
    mdp, rng = corridor(), np.random.default_rng(0)
    logits = climb(mdp, signpg, steps=25)[-1]
    q, before = mdp.action_values(softmax(logits, axis=1), GAMMA), value(mdp, logits)
    noisy = q + noise * np.abs(advantages_of(q, logits)).mean() * rng.normal(size=(trials, *q.shape))
    return float(np.mean([value(mdp, operator(mdp, logits, advantages_of(x, logits))) > before for x in noisy]))


def main() -> None:
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    plain, scaled, noisy = figure.subplots(1, 3)
    best = corridor().values(np.tile([1.0, 0.0], (ROOMS, 1)), GAMMA)[0]
    print(f"The best policy is worth {best:.2f}. After 60 steps, with rewards x1 and x100 (in units of x1):")
    operators: dict[str, Operator] = {"SignPG": signpg, "NPG": npg, "policy gradient": policy_gradient}
    for name, operator in operators.items():
        curves = [[value(corridor(), logits) for logits in climb(corridor(scale), operator)] for scale in (1, 100)]
        plain.plot(curves[0], label=name)
        scaled.plot(curves[1])
        print(f"  {name:16}{curves[0][-1]:6.2f}{curves[1][-1]:6.2f}")
    print("The lemma's two sides: {:.9f} and {:.9f}".format(*lemma_sides(corridor(), *climb(corridor(), signpg, 1))))
    print(f"Chance that a step helps, with noise in Q of {NOISES} times the typical advantage:")
    for name in ("SignPG", "NPG"):
        chances = [chance_of_helping(operators[name], noise) for noise in NOISES]
        noisy.semilogx(NOISES, chances, marker="o")
        print(f"  {name:8}", *(f"{chance:.2f}" for chance in chances))
    for panel, title in [(plain, "Exact values"), (scaled, "Rewards × 100")]:
        panel.axhline(best, color="grey", linestyle=":")
        panel.set(title=title, xlabel="Steps of improvement", ylabel="Value of the start (rewards × 1)")
    noisy.set(title="Noisy values", xlabel="Noise in Q / typical advantage", ylabel="Chance that a step helps")
    noisy.axhline(0.5, color="grey", linestyle=":")
    plain.legend()
    save(figure, __file__)


if __name__ == "__main__":
    main()
