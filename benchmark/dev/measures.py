"""Train one run of an experiment, and measure its agent."""

import contextlib
import io
import itertools
import statistics
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import torch
from torch import Tensor

import ppo_baseline
import rs_signpg

from ..agent import Agent, load_agent
from ..evaluate import play
from .experiments import PLAYED_OUT, PPO, RS, SB3, Experiment
from .features import effective_dimension, effective_rank, fresh_features
from .graphed import train_graphed

SEEN_EPISODES, UNSEEN_EPISODES = 64, 200
DAE_BUDGET, DAE_CAP = 10_000_000, 500_000


def with_game_seeds(games: Any, count: int) -> type:
    """A script's Games, but copy i plays every episode by the game seed i % count.

    The seed fixes the random draws of each step. Given only at the start, it would not fix a game: how many numbers a
    step draws depends on the play so far, so two episodes would soon have nothing in common.
    """

    class FixedGames(games):
        def __init__(self, args: Any, num_copies: int, stream: int) -> None:
            super().__init__(args, num_copies, stream)
            for i, game in enumerate(self.copies):
                game.fixed_seed = int(np.random.default_rng([args.seed, i % count]).integers(2**31))
            self.replay([True] * num_copies)

        def step(self, actions: Tensor) -> tuple[Tensor, Tensor, dict[int, Tensor]]:
            for game in self.copies:
                game.random.seed(game.fixed_seed + 1 + game.length)
            rewards, dones, final_boards = super().step(actions)
            self.replay(dones.tolist())
            return rewards, dones, final_boards

        def replay(self, chosen: list[bool]) -> None:
            for game in itertools.compress(self.copies, chosen):
                game.random.seed(game.fixed_seed)
                game.last_action = 0
                game.reset()

    return FixedGames if count else games


def stored_games(agent: Agent, folder: Path) -> Any:
    """A run's games as training left them, with their episodes."""
    games = agent.make_games(agent.args.num_envs)
    games.load_state_dict(torch.load(folder / "checkpoint.pt", map_location="cpu", weights_only=True)["games"])
    games.episodes = pd.read_csv(folder / "episodes.csv").to_dict("records")
    return games


def played_out(agent: Agent, games: Any) -> dict[str, float]:
    """Overall and Last as the DAE code counts them: every copy plays on until the finished episodes fill the budget."""
    games.args, generator = (
        agent.with_args(max_episode_steps=DAE_CAP).args,
        torch.Generator().manual_seed(agent.args.seed),
    )
    missing = min(DAE_BUDGET, games.global_step) - sum(episode["length"] for episode in games.episodes)
    while missing > 0:
        counted = len(games.episodes)
        agent.step(games, agent.policy(games.observe()).cpu().multinomial(1, generator=generator)[:, 0])
        missing -= sum(episode["length"] for episode in games.episodes[counted:])
    return {f"{name}_played_out": score for name, score in overall_and_last(games).items()}


def overall_and_last(games: Any) -> dict[str, float]:
    returns = [episode["return"] for episode in games.episodes]
    return {"overall": statistics.fmean(returns), "last": statistics.fmean(returns[-100:])}


def each_way(agent: Agent, episodes: int, where: str) -> dict[str, float]:
    """The mean return by pi and, for RS, by pi' and greedily on Q."""
    agents = {"pi": agent}
    if agent.is_rs:
        agents = {"pi": agent.with_args(improved_sampling=False), "improved": agent}
    ways = {f"{name}_{how}": (actor, how) for name, actor in agents.items() for how in ("sampled", "likeliest")}
    ways |= {"q": (agent, "q")} if agent.is_rs else {}
    return {
        f"{where}_{name}": statistics.fmean(score for score, _ in play(actor, episodes, how))
        for name, (actor, how) in ways.items()
    }


def measure(study: str, experiment: Experiment, env_id: str, seed: int, runs_dir: Path, device: str) -> dict[str, Any]:
    where: dict[str, Any] = dict(env_id=env_id, seed=seed, device=device)
    if experiment.script == SB3:
        from . import sb3_ppo

        settings = sb3_ppo.Settings(**experiment.settings, **where)
        return sb3_ppo.scores(sb3_ppo.learn(settings)[0], settings)
    script: Any = {RS: rs_signpg, PPO: ppo_baseline}[experiment.script]
    args = script.checked(script.Args(**experiment.settings, **where, runs_dir=runs_dir))
    if study in PLAYED_OUT and device == "cuda":
        agent, games = train_graphed(script, args)
        return overall_and_last(games) | played_out(agent, games)
    with mock.patch.object(script, "Games", with_game_seeds(script.Games, experiment.game_seeds)):
        with contextlib.redirect_stdout(io.StringIO()):
            summary = script.train(args)
        folder = runs_dir / f"{args.env_id}__{args.exp_name}__{seed}__{script.make_config(args, {})['fingerprint']}"
        agent, found = load_agent(folder, script=script), {name: summary[name] for name in ("overall", "last")}
        if study in PLAYED_OUT:
            return found | played_out(agent, stored_games(agent, folder))
        if study in ("tuning", "path"):
            return found | {"eval_sampled": summary["eval_sampled"]}
        if experiment.game_seeds or args.protocol != "standard":
            found |= each_way(agent, SEEN_EPISODES, "seen")
    agent = agent.with_args(protocol="standard")  # and the script's games are its own again, with ever new seeds
    features = fresh_features(agent)
    found |= {"effective_dimension": effective_dimension(features), "effective_rank": effective_rank(features)}
    return found | {"feature_norm": float(features.norm(dim=1).mean())} | each_way(agent, UNSEEN_EPISODES, "unseen")
