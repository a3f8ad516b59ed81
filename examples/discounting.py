"""Lesson 3: in an endless task, the discount does not change the order of policies.

Weigh each state's value by the time spent there, and V(pi) = r(pi) / (1 - gamma), where r(pi) is the average reward.
"""

import numpy as np
from matplotlib.figure import Figure

from .mdp import MDP, save

STATES, ACTIONS, GAMMAS = 6, 3, (0.0, 0.5, 0.9, 0.99)


def random_problem(seed: int, num_policies: int = 30) -> tuple[MDP, np.ndarray]:
    """An MDP in which any state can follow any other, so it is ergodic, and some policies for it."""
    rng = np.random.default_rng(seed)
    transitions = 0.99 * rng.dirichlet(np.full(STATES, 0.2), size=(STATES, ACTIONS)) + 0.01 / STATES
    policies = rng.dirichlet(np.full(ACTIONS, 0.5), size=(num_policies, STATES))
    return MDP(transitions, rng.random((STATES, ACTIONS))), policies


def objective(mdp: MDP, policy: np.ndarray, gamma: float) -> float:
    return float(mdp.stationary(policy) @ mdp.values(policy, gamma))


def ranking(mdp: MDP, policies: np.ndarray, gamma: float) -> tuple[int, ...]:
    return tuple(np.argsort([objective(mdp, policy, gamma) for policy in policies]))


def main() -> None:
    problems = [random_problem(seed) for seed in range(20)]
    gaps = [abs((1 - g) * objective(m, p, g) - m.average_reward(p)) for m, ps in problems for p in ps for g in GAMMAS]
    alike = sum(len({ranking(*problem, gamma) for gamma in GAMMAS}) == 1 for problem in problems)
    print(f"Largest gap between (1 - gamma) V(pi) and r(pi): {max(gaps):.0e}")
    print(f"Every gamma in {GAMMAS} ranks 30 policies alike on {alike} of {len(problems)} MDPs.")

    figure = Figure(figsize=(8, 3.2), layout="constrained")
    order, states = figure.subplots(1, 2)
    mdp, policies = problems[0]
    print("One policy's discounted values less r(pi) / (1 - gamma), and its differential values:")
    for gamma in GAMMAS:
        order.plot([*map(mdp.average_reward, policies)], [objective(mdp, p, gamma) for p in policies], ".")
        relative = mdp.values(policies[0], gamma) - mdp.average_reward(policies[0]) / (1 - gamma)
        states.plot(relative, marker=".", label=f"γ = {gamma}")
        print(f"  gamma = {gamma:<5}", *(f"{x:7.3f}" for x in relative))
    print("  differential ", *(f"{x:7.3f}" for x in mdp.differential_values(policies[0])))
    states.plot(mdp.differential_values(policies[0]), "kx", label="differential")
    order.set(title="30 policies", xlabel="Average reward r(π)", ylabel="V(π)", yscale="log")
    states.set(title="One policy", xlabel="State", ylabel="v(s) − r(π) / (1 − γ)")
    figure.legend(loc="outside right center")
    save(figure, __file__)


if __name__ == "__main__":
    main()
