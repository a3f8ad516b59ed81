"""The effective rank of a trained agent's features, and its records on disk: ranks.csv."""

from pathlib import Path

import pandas as pd
import torch

from ..agent import load_agent
from ..records import KEY, read_table

COPIES, STEPS = 32, 256


def effective_rank(matrix: torch.Tensor) -> float:
    """exp of the entropy of the singular values, scaled to sum to 1 (Roy and Vetterli, 2007)."""
    values = torch.linalg.svdvals(matrix.double())
    return float(torch.special.entr(values / values.sum()).sum().exp())


def feature_rank(folder: Path) -> float:
    """The effective rank of the features of the boards that the run's agent meets in fresh games."""
    agent, generator = load_agent(folder).with_args(seed=0), torch.Generator().manual_seed(0)
    games, features = agent.make_games(COPIES), []
    with agent.network.trunk.register_forward_hook(lambda _module, _inputs, output: features.append(output)):
        for _ in range(STEPS):
            agent.step(games, agent.policy(games.observe()).multinomial(1, generator=generator)[:, 0])
    return effective_rank(torch.cat(features))


def read_ranks(path: Path) -> pd.DataFrame:
    return read_table(path, [*KEY, "effective_rank"])
