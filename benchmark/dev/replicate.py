"""Run the studies of docs/replication.md and docs/speed.md that the records lack, and add each result as it arrives.

python -m benchmark.dev.replicate table --env-ids breakout --seeds 1
"""

import functools
import multiprocessing
import os
import signal
import subprocess
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple

import filelock
import pandas as pd
import tyro

from ..cli import InputError, require_within, short_errors
from ..literature import GAMES
from ..runs import BASELINES
from ..tether import end_with
from .experiments import STUDIES, Experiment

RECORDS = BASELINES / "replication.csv"
KEY = ["study", "script", "label", "env_id", "seed", "settings"]


class Task(NamedTuple):
    study: str
    experiment: Experiment
    env_id: str
    seed: int

    def key(self) -> tuple[Any, ...]:
        script, label, settings, *_, game_seeds = self.experiment
        flags = " ".join(f"{name}={value}" for name, value in sorted((settings | {"game_seeds": game_seeds}).items()))
        return self.study, script, label, self.env_id, self.seed, flags


def tasks_of(studies: Iterable[str]) -> list[Task]:
    experiments = [(study, experiment) for study in studies for experiment in STUDIES[study]]
    return [Task(study, x, env_id, seed) for study, x in experiments for env_id in x.games for seed in x.seeds]


def read_results(path: Path) -> pd.DataFrame:
    if not path.exists():
        return pd.DataFrame(columns=[*KEY, "commit"])
    return pd.read_csv(path, converters={"label": str, "commit": str})


def add_result(path: Path, row: dict[str, Any]) -> None:
    """Several commands may add to one file at a time."""
    with filelock.FileLock(path.with_suffix(".lock")):
        results = pd.DataFrame([*read_results(path).to_dict("records"), row]).drop_duplicates(KEY).sort_values(KEY)
        results.round(3).to_csv(partial := path.with_suffix(".partial"), index=False, lineterminator="\n")
        partial.replace(path)


def current_commit() -> str:
    """Marked -dirty if any code differs from it."""
    git: Any = functools.partial(subprocess.run, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    edited = git(["git", "status", "--porcelain", "--untracked-files=no", "--", "*.py"]).stdout
    return git(["git", "rev-parse", "--short", "HEAD"]).stdout.strip() + "-dirty" * bool(edited)


def start_worker(parent: int) -> None:
    """A worker ends with the command, however that ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with, args=[parent], daemon=True).start()


def attempt(task: Task, runs_dir: Path, device: str) -> tuple[Task, dict[str, Any] | str]:
    """The measurements, or why there are none: one failure does not stop the rest."""
    from .measures import measure

    try:
        return task, measure(*task, runs_dir, device)
    except (OSError, ValueError, RuntimeError, FloatingPointError, InputError) as error:
        return task, str(error)


def replicate(
    studies: tyro.conf.Positional[tuple[str, ...]],
    env_ids: tuple[str, ...] = (),
    seeds: tuple[int, ...] = (),
    scripts: tuple[str, ...] = (),
    workers: int | None = None,
    device: Literal["cpu", "cuda"] = "cpu",
    runs_dir: Path = Path("runs-replication"),
    records: Path = RECORDS,
) -> None:
    """Run studies. Run again, it skips what is recorded and resumes the rest.

    Args:
        studies: Any of table, wide, tuning, long_tuning, path, seeds, protocol, regulariser, peer_search and peer.
        env_ids: Only these of a study's games.
        seeds: Only these of a study's seeds.
        scripts: Only these of rs_signpg, ppo_baseline and sb3_ppo.
        workers: Runs at a time; by default one for each core. A run of the table needs 1.2 GB.
        device: Where the networks train.
        runs_dir: Where run folders go.
        records: The table of results. Name a new file to run everything again.
    """
    require_within(1, 1024, workers=workers)
    if not studies or not set(studies) <= set(STUDIES):
        raise InputError(f"name one or more of the studies {', '.join(STUDIES)}")
    tasks = [
        task
        for task in tasks_of(dict.fromkeys(studies))
        if task.env_id in (env_ids or GAMES)
        and (task.experiment.script in scripts or not scripts)
        and (task.seed in seeds or not seeds)
    ]
    if not tasks:
        raise InputError("those studies have no run with these --env-ids, --seeds and --scripts")
    records = records.expanduser()
    recorded, commit = set(read_results(records)[KEY].itertuples(index=False, name=None)), current_commit()
    missing = sorted((task for task in tasks if task.key() not in recorded), key=lambda task: task.seed)
    print(f"{len(tasks)} runs, {len(tasks) - len(missing)} of them already in {records}")
    if not missing:
        return
    records.parent.mkdir(parents=True, exist_ok=True)
    work, failures = functools.partial(attempt, runs_dir=runs_dir.expanduser(), device=device), 0
    workers = min(len(missing), workers or os.cpu_count() or 1)
    with multiprocessing.get_context("spawn").Pool(workers, start_worker, [os.getpid()]) as pool:
        for task, found in pool.imap_unordered(work, missing):
            if isinstance(found, dict):
                add_result(records, dict(zip(KEY, task.key())) | {"commit": commit} | found)
            failures += isinstance(found, str)
            print("done:" if isinstance(found, dict) else f"FAILED ({found}):", *task.key()[:-1])
    if failures:
        raise InputError(f"{failures} of the runs failed")


def main() -> None:
    with short_errors():
        tyro.cli(replicate)


if __name__ == "__main__":
    main()
