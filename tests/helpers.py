import csv
import itertools
import json
import subprocess
import sys
import time
import types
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
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals or limits")


def over(scripts):
    return pytest.mark.parametrize("script", scripts, ids=lambda script: script.__name__)


def flags(**settings):
    return [word for name, value in settings.items() for word in (f"--{name.replace('_', '-')}", str(value))]


def seen(boards):
    return torch.from_numpy(np.array(boards))


def train_tiny(script, runs_dir, **settings):
    """Train for a few steps, and return the folder of the run that was finished last."""
    script.train(script.Args(**{**TINY, "runs_dir": runs_dir, **settings}))
    return max(runs_dir.glob("*/summary.json"), key=lambda path: path.stat().st_mtime_ns).parent


def edited(script, *replacements):
    """The script's text, after edits that must each find their place."""
    source = script.SOURCE
    for old, new in replacements:
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    return source


def import_copy(path, source):
    """Save a user's copy of a script, and import it afresh."""
    path.write_text(source, "utf-8")
    module = sys.modules[path.stem] = types.ModuleType(path.stem)
    module.__file__ = str(path)
    exec(compile(source, path, "exec"), vars(module))
    return module


def before_call(monkeypatch, owner, name, call, action):
    """Do something just before the given call of a function. Patching Run or a library keeps a run's identity."""
    function, calls = getattr(owner, name), itertools.count(1)

    def patched(*inputs):
        if next(calls) == call:
            action(*inputs)
        return function(*inputs)

    monkeypatch.setattr(owner, name, patched)


def fail_with(error):
    def action(*_):
        raise error

    return action


def slow_clock(monkeypatch, seconds):
    """Make every update seem to take about this long, so that checkpoints fall due."""
    ticks = itertools.count(step=seconds / 2)
    monkeypatch.setattr(time, "perf_counter", lambda: next(ticks))


def crash(script, runs_dir, update, **settings):
    """Train until just before an update is logged. Checkpoints follow updates 1, 5, 9 and so on."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        slow_clock(patch, 6)
        before_call(patch, script.Run, "log", update, fail_with(ZeroDivisionError))
        train_tiny(script, runs_dir, **settings)


def assert_same_run(folder, other):
    assert (folder / "episodes.csv").read_bytes() == (other / "episodes.csv").read_bytes()
    untimed = {"seconds": 0, "charts/SPS": 0}
    metrics = [[row | untimed for row in read_csv(run / "metrics.csv")] for run in (folder, other)]
    assert metrics[0] == metrics[1]
    assert read_json(folder / "summary.json") | untimed == read_json(other / "summary.json") | untimed


def read_csv(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def read_checkpoint(folder):
    return torch.load(folder / "checkpoint.pt", weights_only=True)


def start(*words, cwd=ROOT, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *map(str, words)], cwd=cwd, **pipes | options)


def wait_until(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def has_checkpoint(runs_dir):
    return any(runs_dir.glob("*/episodes.csv"))  # the last file that is written with one
