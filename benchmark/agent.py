"""Bring a stored agent back, with the code that trained it.

agent = load_agent("runs/asterix__rs_signpg__1__FINGERPRINT")
thought = agent.inspect(minatar.Environment("asterix").state())
"""

import json
import pickle
import re
import sys
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .cli import InputError
from .runs import DAMAGE, read_config
from .trust import is_known, run_as_module

FRESH_STREAMS = 10**6  # no game of training, or of a run's own evaluation, is on a stream from here up


class Thought(NamedTuple):
    """What an agent makes of one board. What its algorithm lacks is None."""

    logits: Tensor | None  # [A]
    q: Tensor | None  # [A]
    features: Tensor | None  # what the network's head is given
    policy: Tensor  # [A]: pi; for SARSA, epsilon-greedy
    improved_policy: Tensor | None  # [A]: pi', for RS


@dataclass
class Agent:
    script: Any  # the run's script, as a module
    args: Any  # its Args: change a copy with with_args()
    network: Any  # on the CPU, in evaluation mode
    global_step: int  # how long these weights had trained

    @property
    def is_rs(self) -> bool:
        return hasattr(self.args, "improved_sampling")

    def with_args(self, **changes: Any) -> "Agent":
        return replace(self, args=replace(self.args, **changes))

    def make_games(self, count: int, stream: int = 0) -> Any:
        """Fresh games, by the script's own class. They depend only on the settings and the stream."""
        return self.script.Games(self.args, count, FRESH_STREAMS + stream)

    def policy(self, observations: Tensor) -> Tensor:
        """The probabilities [B, A] that the agent acts on."""
        return self.script.think(self.network, observations, self.args)[0]

    def step(self, games: Any, actions: Tensor) -> tuple[list[float], list[bool]]:
        """Take actions [B]. Returns the rewards, and which episodes ended."""
        rewards, dones, _ = games.step(actions[:, None])
        return rewards.tolist(), dones.tolist()

    def retire(self, games: Any, dones: list[bool]) -> None:
        games.copies = [game for game, done in zip(games.copies, dones) if not done]

    def episodes(self, games: Any) -> list[tuple[float, int]]:
        """The return of each finished episode, and whether it was capped."""
        return [(episode["return"], episode["truncated"]) for episode in games.episodes]

    def action_values(self, observations: Tensor) -> Tensor | None:
        """Q [B, A], with -inf for an action that the network masks."""
        if not self.is_rs:
            last = self.script.think(self.network, observations, self.args)[-1]
            return last if last.ndim == 2 else None
        logits, values, raw_advantages, *_ = self.network(observations)
        improved = self.with_args(improved_sampling=True).policy(observations)
        return (values[:, None] + self.script.centre(raw_advantages, improved)).masked_fill(logits.isneginf(), -np.inf)

    def inspect(self, board: np.ndarray) -> Thought:
        """For a board [10, 10, C], as minatar's state() gives it."""
        games = self.make_games(1)
        if np.shape(board) != (shape := games.copies[0].state().shape):
            raise InputError(f"a board of {self.args.env_id} has the shape {shape}, not {np.shape(board)}")
        games.copies[0].state = lambda: np.asarray(board, dtype=bool)
        return self.think(games.observe())

    def think(self, observations: Tensor) -> Thought:
        """For the first of the observations that the script's games give."""
        head, features = getattr(self.network, "head", torch.nn.Identity()), [None]
        with head.register_forward_pre_hook(lambda _, inputs: features.append(inputs[0])):
            outputs = self.network(observations)
        agents = [self.with_args(improved_sampling=on) for on in (False, True)] if self.is_rs else [self]
        policy, improved, *_ = [*(agent.policy(observations) for agent in agents), None]
        parts = outputs[0] if isinstance(outputs, tuple) else None, self.action_values(observations), features[-1]
        return Thought(*(x if x is None else x[0] for x in (*parts, policy, improved)))  # type: ignore[arg-type]


class Format1Agent(Agent):
    """The scripts of format 1 gave logits, and stepped their games with NumPy arrays."""

    def make_games(self, count: int, stream: int = 0) -> Any:
        return self.script.make_games(self.args, count, FRESH_STREAMS + stream)[0]

    def policy(self, observations: Tensor) -> Tensor:
        return super().policy(observations).softmax(dim=-1)

    def step(self, games: Any, actions: Tensor) -> tuple[list[float], list[bool]]:
        rewards, dones, *_ = games.step(actions.numpy())
        return rewards.tolist(), dones.tolist()

    def retire(self, games: Any, dones: list[bool]) -> None:
        games.retire(np.array(dones))

    def episodes(self, games: Any) -> list[tuple[float, int]]:
        return [(episode.score, episode.truncated) for episode in games.episodes]


def read_weights(path: Path) -> tuple[dict[str, Any], int]:
    """The network's state in a checkpoint or a snapshot, and its step, which a snapshot has in its name."""
    try:
        with zipfile.ZipFile(path) as archive:
            if member := archive.testzip():
                raise ValueError(f"wrong checksum in {member}")
        stored = torch.load(path, map_location="cpu", weights_only=True)
        step = json.loads(stored["games"])[0] if "games" in stored else re.sub(r"\D", "", path.stem)
        return stored["network"], int(step or 0)
    except (*DAMAGE, RuntimeError, EOFError, zipfile.BadZipFile, pickle.UnpicklingError) as error:
        raise InputError(f"{path} is missing or damaged") from error


def load_script(folder: Path, trust: bool) -> ModuleType:
    if not (source := (folder / "script.py").read_text("utf-8")):
        raise InputError(f"{folder} was trained in a notebook: load it there, with load_agent(..., script=...)")
    if not (trust or is_known(source)):
        raise InputError(f"{folder / 'script.py'} is not known to be ours or yours: read it, then give --trust")
    if str(Path.cwd()) not in sys.path:  # for the user's own modules, as under python -m
        sys.path.append(str(Path.cwd()))
    return run_as_module(folder / "script.py", source)


def build_agent(script: Any, config: dict[str, Any], weights: dict[str, Any], global_step: int) -> Agent:
    args, kind = script.Args(**config["settings"] | {"device": "cpu"}), Agent
    if config["format_version"] == 1:
        games, _ = script.make_games(args, 1, stream=0)
        kind, network = Format1Agent, script.Network(games.num_channels, games.num_actions)
    elif script.make_config(args := script.checked(args), {})["code"] == config["code"]:
        games = script.Games(args, 1, stream=0)
        network = script.Network(games.num_channels, len(games.action_set), args.network)
    else:
        raise ValueError(
            "it was trained by other code: its script was patched, or a module that it imports has changed"
        )
    network.load_state_dict(weights)
    return kind(script, args, network.eval().requires_grad_(False), global_step)


def load_agent(run: Path | str, trust: bool = False, script: Any = None) -> Agent:
    """The agent of a run folder, or of one of its snapshots.

    The folder's script.py is run only if it is ours or the user's own, or if `trust` is set.
    For a run whose code was patched from Python, give that module as `script`.
    """
    path = Path(run).expanduser()
    folder, path = (path.parent, path) if path.suffix == ".pt" else (path, path / "checkpoint.pt")
    try:
        config = read_config(folder)
    except DAMAGE as error:
        raise InputError(f"{folder} is not a run folder: its config.json is missing or damaged") from error
    weights = read_weights(path)
    try:
        return build_agent(script or load_script(folder, trust), config, *weights)
    except (*DAMAGE, ImportError, SyntaxError, AttributeError, RuntimeError) as error:
        raise InputError(f"cannot load {path}: {' '.join(str(error).split())[:200]}") from error
