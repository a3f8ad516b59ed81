"""The effective rank of a trained agent's features, and its records on disk: ranks.csv."""

from pathlib import Path

import torch

from .agents import load_agent
from .records import read_rows, write_csv

COPIES, STEPS = 32, 256
COLUMNS = ("fingerprint", "env_id", "seed", "effective_rank")
Ranks = dict[tuple[str, str, int], float]  # by Record.key


def effective_rank(matrix: torch.Tensor) -> float:
    """exp of the entropy of the singular values, scaled to sum to 1 (Roy and Vetterli, 2007)."""
    values = torch.linalg.svdvals(matrix.double())
    return float(torch.special.entr(values / values.sum()).sum().exp())


def feature_rank(folder: Path) -> float:
    """The effective rank of the features of the boards that the run's agent meets in fresh games."""
    script, args, network, games, rng = load_agent(folder, seed=0, num_copies=COPIES)
    features = []
    for _ in range(STEPS):
        seen = games.observe()
        features.append(network.trunk(seen))
        games.step(script.sample(script.think(network, seen, args)[0], rng))
    return effective_rank(torch.cat(features))


def read_ranks(path: Path) -> Ranks:
    return {row["key"]: row["effective_rank"] for row in read_rows(path, COLUMNS)}


def write_ranks(path: Path, ranks: Ranks) -> None:
    write_csv(path, COLUMNS, ([*key, round(rank, 2)] for key, rank in sorted(ranks.items())))
