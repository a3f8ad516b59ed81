"""Find and read runs. They become a DataFrame with a row for each, whose `curve` is a DataFrame too."""

import functools
import hashlib
import json
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .cli import InputError, leave_out
from .records import CURVE_POINTS, KEY, NUMBERS, from_format_1, read_records

FORMAT_VERSION = 2
BASELINES = Path(__file__).parent / "results"
DAMAGE = (OSError, ValueError, KeyError, TypeError)
EVALUATION = ["protocol", "global_step", "acting", "eval_seed", "episodes", "cap", "mean", "margin", "capped"]


def read_config(folder: Path) -> dict[str, Any]:
    config = json.loads((folder / "config.json").read_bytes())
    if config["format_version"] > FORMAT_VERSION:
        raise InputError(f"{folder} is from a later release (format {config['format_version']}): upgrade to read it")
    return config


def logged_steps(folder: Path) -> int:
    """The step of the last whole row of metrics.csv, or 0."""
    rows = (folder / "metrics.csv").read_bytes().rsplit(b"\n", 2)
    return int(rows[1].partition(b",")[0]) if len(rows) == 3 else 0


def read_summary(folder: Path) -> dict[str, Any]:
    """A finished run's summary, if its logs hold all that it counts."""
    summary = json.loads((folder / "summary.json").read_bytes())
    if (folder / "episodes.csv").read_bytes().count(b"\n") != 1 + summary["episodes"]:
        raise ValueError(f"episodes.csv does not hold the run's {summary['episodes']:,} episodes")
    if logged_steps(folder) != summary["global_step"]:
        raise ValueError(f"metrics.csv does not reach step {summary['global_step']:,}")
    return from_format_1(summary) if read_config(folder)["format_version"] == 1 else summary


def read_curve(folder: Path, global_step: int, columns: Sequence[str] = ()) -> pd.DataFrame:
    """Evenly spaced points. The return, and each column of metrics.csv asked for, is a mean since the point before."""
    wanted = {"global_step", "seconds", *columns}
    metrics = pd.read_csv(folder / "metrics.csv", usecols=wanted.__contains__, dtype=float)
    episodes = pd.read_csv(folder / "episodes.csv", usecols=["global_step", "return"], dtype=float)
    steps = np.arange(1, CURVE_POINTS + 1) * global_step // CURVE_POINTS
    curve = {
        "global_step": steps,
        "seconds": np.interp(steps, *(np.r_[0, metrics[x]] for x in ("global_step", "seconds"))),
    }
    for name, table in [("return", episodes), *((name, metrics) for name in metrics if name not in curve)]:
        curve[name] = table[name].groupby(np.searchsorted(steps, table["global_step"])).mean()
        curve[name] = curve[name].reindex(range(CURVE_POINTS)).ffill().to_numpy()
    return pd.DataFrame(curve)


@functools.cache
def commit_of(script: bytes, repository: Path = Path()) -> str:
    """The first commit that holds this script. The copies that runs and sweeps leave behind do not count."""
    if not shutil.which("git"):
        return ""
    git: Any = functools.partial(subprocess.run, cwd=repository, capture_output=True)
    blob = git(["git", "hash-object", "--stdin"], input=script).stdout.decode().strip()
    paths = [":/", *(f":(top,exclude,glob)**/{copies}" for copies in ("script.py", "scripts/??????????/*"))]
    log = git(["git", "log", "--reverse", "--format=%h", f"--find-object={blob}", "--", *paths])
    return log.stdout.decode().partition("\n")[0]


def read_folder(folder: Path, columns: Sequence[str] = ()) -> dict[str, Any]:
    config, script, finished = (
        read_config(folder),
        (folder / "script.py").read_bytes(),
        (folder / "summary.json").exists(),
    )
    summary: Any = read_summary(folder) if finished else dict.fromkeys(NUMBERS) | {"global_step": logged_steps(folder)}
    changed = config["changed"] | ({"patched": True} if config.get("patched") else {})
    return {
        "name": config["settings"]["exp_name"],
        "changed_flags": " ".join(f"{k}={v}".replace(" ", "") for k, v in changed.items() if k != "protocol"),
        "fingerprint": config["fingerprint"],
        "script_hash": config.get("code") or hashlib.sha256(script).hexdigest()[:8],
        "commit": "" if config.get("patched") else commit_of(script),
        **{name: config["settings"][name] for name in ("protocol", "env_id", "seed")},
        **{name: summary[name] for name in NUMBERS},
        "curve": read_curve(folder, summary["global_step"], columns),
        "settings": config["settings"],
        "folder": folder,
        "finished": finished,
    }


def find_folders(path: Path) -> list[Path]:
    """The run folders in or below a path, each once, also behind symbolic links."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    seen, folders = set(), []
    for folder, below, files in os.walk(path, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            below.clear()
        elif {"script.py", "episodes.csv"} & set(files):
            folders.append(Path(folder))
        seen.add(real)
    return sorted(folders)


def read_path(path: Path, columns: Sequence[str]) -> Iterator[dict[str, Any]]:
    folders = find_folders(path)
    if path.is_file() or (path / "runs.csv").exists():
        yield from read_records(path if path.is_file() else path / "runs.csv").to_dict("records")
    with ThreadPoolExecutor(4) as pool:  # pandas parses without the interpreter's lock
        for folder, run in [(folder, pool.submit(read_folder, folder, columns)) for folder in folders]:
            try:
                yield run.result()
            except DAMAGE as error:
                leave_out(folder, f"damaged ({type(error).__name__}: {error})")


def read_runs(paths: Sequence[Path | str], columns: Sequence[str] = (), unfinished: bool = False) -> pd.DataFrame:
    """Each run once, however many of the paths hold it. What is left out is named."""
    found = [run for path in paths for run in read_path(Path(path).expanduser(), columns)]
    for run in found:
        if not (run["finished"] or unfinished):
            leave_out(run["folder"], "unfinished")
    if not (found := [run for run in found if run["finished"] or unfinished]):
        raise InputError(f"no finished run in {', '.join(map(str, paths)) or 'no path'}")
    return without_repeats(pd.DataFrame(found).astype(dict.fromkeys(NUMBERS, float)))


def without_repeats(runs: pd.DataFrame) -> pd.DataFrame:
    """Of several copies of a run, the one kept is finished, and a folder rather than a record."""
    runs = runs.iloc[np.lexsort([runs["folder"].isna(), ~runs["finished"]])].reset_index(drop=True)
    runs["commit"] = runs["commit"].where(runs["commit"] != "").groupby([runs[x] for x in KEY]).transform("first")
    for run in runs[runs.duplicated(KEY)].itertuples():
        leave_out(run.folder or f"the record of {run.name}, {run.env_id}, seed {run.seed}", "a repeat of another run")
    return runs.drop_duplicates(KEY).fillna({"commit": ""}).sort_values(["protocol", "name", "changed_flags", *KEY])


def with_baselines(runs: pd.DataFrame) -> pd.DataFrame:
    """Add our published runs: those at the defaults, and shorter ones beside runs of their protocol and length."""

    def budget(runs: pd.DataFrame) -> pd.Series:
        return runs["protocol"] + runs["changed_flags"].str.extract(r"(total_timesteps=\d+)")[0].fillna("")

    ours = read_runs([BASELINES])
    is_alike = budget(ours).isin(budget(runs)) & ours["changed_flags"].str.fullmatch(r"total_timesteps=\d+")
    return without_repeats(pd.concat([runs, ours[(ours["changed_flags"] == "") | is_alike]]))


def read_evaluations(runs: pd.DataFrame) -> pd.DataFrame:
    """What the evaluate command has stored in these runs' folders, a row for each evaluation."""
    rows = []
    for run in runs[runs["folder"].notna()].itertuples():
        for path in sorted(run.folder.glob("evaluations/*.json")):
            try:
                stored = json.loads(path.read_bytes())
                rows.append([run.experiment, run.env_id, run.protocol, *(stored[name] for name in EVALUATION)])
            except DAMAGE as error:
                leave_out(path, f"damaged ({type(error).__name__}: {error})")
    return pd.DataFrame(rows, columns=["experiment", "env_id", "trained_on", *EVALUATION]).astype({"margin": float})
