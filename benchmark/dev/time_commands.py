"""Time the users' commands from start to exit, on few runs and on many. Use an idle machine.

The runs are copies of one real run, with logs as long as those of 10M steps.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tyro

import rs_signpg

from ..literature import GAMES

FLAGS = {"total_timesteps": 2048, "eval_episodes": 1, "max_episode_steps": 200}
UPDATES, EPISODES = 4882, 20_000
# A child starts with its parent's peak, so a small process stands between
PEAK_MEMORY = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def make_runs(work: Path, count: int) -> tuple[Path, list[str]]:
    """A folder of finished runs, and the sweep's flags that name them."""
    runs, games = work / str(count), GAMES if count >= 15 else GAMES[:1]
    etas = [(i + 1) / 1000 for i in range(count // len(games) // 3)]
    for env_id in games:
        rs_signpg.train(rs_signpg.Args(env_id=env_id, runs_dir=work / "real", **FLAGS))  # type: ignore[arg-type]
    header, row = next(work.glob("real/*/metrics.csv")).read_text().splitlines()
    rows = (f"{2048 * i},{i / 10},{row.split(',', 2)[2]}\n" for i in range(1, UPDATES + 1))
    (work / "metrics.csv").write_text(f"{header}\n{''.join(rows)}")
    episodes = "".join(f"{499 * i},{i % 97},499,0\n" for i in range(EPISODES))
    (work / "episodes.csv").write_text(f"global_step,return,length,truncated\n{episodes}")
    for i, eta in enumerate(etas):
        config = rs_signpg.make_config(rs_signpg.checked(rs_signpg.Args(eta=eta, **FLAGS)), {})  # type: ignore[arg-type]
        for env_id, seed in ((env_id, seed) for env_id in games for seed in (1, 2, 3)):
            (real,), folder = (
                work.glob(f"real/{env_id}__*"),
                runs / f"{env_id}__rs_signpg__{seed}__{config['fingerprint']}",
            )
            folder.mkdir(parents=True)
            for file in (work / "metrics.csv", work / "episodes.csv", real / "checkpoint.pt", real / "script.py"):
                os.link(file, folder / file.name)
            config["settings"] |= {"env_id": env_id, "seed": seed}
            summary = json.loads((real / "summary.json").read_bytes())
            summary |= {"global_step": 2048 * UPDATES, "episodes": EPISODES, "eval": 50 + i % 7 + seed}
            (folder / "config.json").write_text(json.dumps(config, default=str))
            (folder / "summary.json").write_text(json.dumps(summary))
    flags = [f"--{name}={value}" for name, value in FLAGS.items()]
    return runs, [
        "--env-ids",
        *games,
        "--num-seeds",
        "3",
        "--runs-dir",
        str(runs),
        "--",
        *flags,
        "--eta",
        *map(str, etas),
    ]


def time_command(name: str, *words: object) -> str:
    start = time.perf_counter()
    command = [sys.executable, "-c", PEAK_MEMORY, sys.executable, "-m", f"benchmark.{name}", *map(str, words)]
    kilobytes = int(subprocess.check_output(command))
    return f"{time.perf_counter() - start:6.1f} s {kilobytes / 1024:5.0f} MB"


def main(counts: tuple[int, ...] = (3, 1500)) -> None:
    with tempfile.TemporaryDirectory() as work:
        lines = [f"{name} --help: {time_command(name, '--help')}" for name in ("sweep", "report", "evaluate", "watch")]
        for count in counts:
            runs, grid = make_runs(Path(work), count)
            commands: dict[str, list] = {
                "sweep": ["--scripts", "rs_signpg", *grid],
                "report": [runs, "--out", Path(work, "report")],
                "evaluate": [runs, "--episodes", 2],
                "watch": [next(runs.glob("*__*")), "--out", Path(work, "play.gif")],
            }
            lines += [f"{name}, {count} runs: {time_command(name, *words)}" for name, words in commands.items()]
            shutil.rmtree(runs)
    print(*lines, sep="\n")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
