"""Bring a run's agent back, from the script.py and checkpoint in its folder."""

import importlib.util
import pickle
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from .cli import InputError
from .folders import read_config


def load_script(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location("watched_script", path)
    assert spec and spec.loader
    script = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    exec(compile(path.read_bytes(), path, "exec"), vars(script))  # an import would leave __pycache__ in the run folder
    return script


def load_agent(folder: Path, seed: int, num_copies: int) -> tuple[Any, ...]:
    """The run's script, settings and network, on the CPU, with fresh games and a generator to play them with."""
    for name in ("config.json", "script.py", "checkpoint.pt"):
        if not (folder / name).is_file():
            raise InputError(f"{folder} is not a run folder: it has no {name}")
    try:
        settings = read_config(folder)["settings"]
        weights = torch.load(folder / "checkpoint.pt", map_location="cpu", weights_only=True)["network"]
    except (ValueError, KeyError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
        raise InputError(f"{folder} has a damaged config.json or checkpoint.pt") from error
    script = load_script(folder / "script.py")
    args = script.Args(**settings | {"seed": seed, "device": "cpu", "compile": False})
    torch.set_num_threads(1)
    games, rng = script.make_games(args, num_copies, stream=2)
    network = script.Network(games.num_channels, games.num_actions).requires_grad_(False)
    network.load_state_dict(weights)
    return script, args, network, games, rng
