"""How many dimensions a trained agent's features use."""

import torch
from torch import Tensor

from ..agent import Agent

COPIES, STEPS = 32, 256


def fresh_features(agent: Agent) -> Tensor:
    """The features [8192, F] of the boards that the agent meets in fresh games."""
    agent, generator = agent.with_args(seed=0), torch.Generator().manual_seed(0)
    games, features = agent.make_games(COPIES), []
    with agent.network.trunk.register_forward_hook(lambda _module, _inputs, output: features.append(output)):
        for _ in range(STEPS):
            agent.step(games, agent.policy(games.observe()).multinomial(1, generator=generator)[:, 0])
    return torch.cat(features)


def effective_rank(features: Tensor) -> float:
    """exp of the entropy of the singular values, scaled to sum to 1 (Roy and Vetterli, 2007)."""
    values = torch.linalg.svdvals(features.double())
    return float(torch.special.entr(values / values.sum()).sum().exp())


def effective_dimension(features: Tensor) -> float:
    """The number of boards times the largest leverage of one (Le Lan et al., 2022): from the rank up to that number."""
    directions, values, _ = torch.linalg.svd(features.double(), full_matrices=False)
    spanned = directions[:, values > 1e-6 * values[0]]  # anything smaller is float32's rounding
    return len(features) * float(spanned.square().sum(dim=1).max())
