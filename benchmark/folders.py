"""Read the run folders that the scripts write."""

import functools
import hashlib
import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .cli import InputError
from .records import CURVE_POINTS, Record

FORMAT_VERSION = 1


def read_config(folder: Path) -> dict[str, Any]:
    config = json.loads((folder / "config.json").read_bytes())
    if config["format_version"] > FORMAT_VERSION:
        raise InputError(f"{folder} is from a later release (format {config['format_version']}): upgrade to read it")
    return config


def read_curve(folder: Path, global_step: int) -> np.ndarray:
    """Rows of step, seconds and the mean return of the episodes that ended since the row before."""
    episodes = pd.read_csv(folder / "episodes.csv", usecols=["global_step", "return"], dtype=float)
    clock = pd.read_csv(folder / "metrics.csv", usecols=["global_step", "seconds"], dtype=float)
    steps = np.arange(1, CURVE_POINTS + 1) * global_step // CURVE_POINTS
    means = episodes["return"].groupby(np.searchsorted(steps, episodes["global_step"])).mean()
    seconds = np.interp(steps, [0, *clock["global_step"]], [0, *clock["seconds"]])
    return np.column_stack([steps, seconds, means.reindex(range(CURVE_POINTS)).ffill()])


def read_run(folder: Path) -> Record:
    config, summary = read_config(folder), json.loads((folder / "summary.json").read_bytes())
    settings, script = config["settings"], (folder / "script.py").read_bytes()
    return Record(
        name=settings["exp_name"],
        flags=tuple(f"{k}={v}".replace(" ", "") for k, v in config["changed"].items() if k != "protocol"),
        fingerprint=config["fingerprint"],
        script_hash=hashlib.sha256(script).hexdigest()[:8],
        **{name: settings[name] for name in ("protocol", "env_id", "seed")},
        numbers={name: summary[name] for name in Record.NUMBERS},
        commit=commit_of(script),
        curve=read_curve(folder, summary["global_step"]),
    )


@functools.cache
def commit_of(script: bytes) -> str:
    """The first commit, in the repository of the working directory, that holds this very script. Empty if none does."""
    if not shutil.which("git"):
        return ""
    blob = subprocess.run(["git", "hash-object", "--stdin"], input=script, capture_output=True).stdout.decode().strip()
    log = subprocess.run(["git", "log", "--reverse", "--format=%h", f"--find-object={blob}"], capture_output=True)
    return log.stdout.decode().partition("\n")[0]
