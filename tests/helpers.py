import csv
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import ppo_baseline
import rs_npg
import rs_signpg
import sarsa_baseline

ROOT = Path(__file__).parent.parent
GAMES = ["asterix", "breakout", "freeway", "seaquest", "space_invaders"]
SCRIPTS = [rs_signpg, rs_npg, ppo_baseline, sarsa_baseline]
TINY = {"num_envs": 4, "num_steps": 16, "total_timesteps": 256, "eval_episodes": 2, "max_episode_steps": 50}


def over(scripts):
    return pytest.mark.parametrize("script", scripts, ids=lambda script: script.__name__)


def flags(**settings):
    return [word for name, value in settings.items() for word in (f"--{name.replace('_', '-')}", str(value))]


def seen(boards, **settings):
    """What a network sees of these boards."""
    return torch.from_numpy(rs_signpg.look(np.array(boards), rs_signpg.Args(**settings)))


def train_tiny(script, runs_dir, **settings):
    """Train for a few steps, and return the run's folder."""
    args = script.checked(script.Args(**{**TINY, "runs_dir": runs_dir, **settings}))
    script.train(args)
    return script.run_folder(args)


def read_csv(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def start(*words, cwd=ROOT, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *map(str, words)], cwd=cwd, **pipes, **options)


def wait_until(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def logged_updates(runs_dir):
    return sum(path.read_text().count("\n") - 1 for path in runs_dir.glob("*/metrics.csv"))
