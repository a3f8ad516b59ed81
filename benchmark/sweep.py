"""Run scripts on several games and seeds. Run again, it skips what is finished and resumes the rest.

Flags for the scripts go after `--`. A flag with several values is swept, and one with a range is searched:

    python -m benchmark.sweep --scripts rs_signpg.py --num-seeds 3 -- --eta 0.02 0.05 0.1
    python -m benchmark.sweep --scripts rs_signpg.py --trials 20 -- --eta log:0.02:0.5 --td-lambda uniform:0.3:0.9
"""

import contextlib
import itertools
import shlex
import signal
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import tyro
from tqdm import tqdm

from .cli import InputError, require_within, short_errors
from .jobs import Job, Script, locate, make_settings, write_copies
from .literature import GAMES
from .pools import LocalPool, SlurmOptions, SlurmPool

Places = dict[Job, tuple[Path, int]]  # each job's folder and budget, where they are known


@dataclass
class Args:
    scripts: list[str]  # paths of scripts, or names of installed ones such as rs_signpg
    env_ids: list[str] = field(default_factory=lambda: list(GAMES))  # the games
    num_seeds: int = 5  # runs of each script on each game
    first_seed: int = 1  # the seeds count up from here
    trials: int | None = None  # settings to draw from the ranges: uniform:LOW:HIGH, log:LOW:HIGH or choice:A,B,C
    search_seed: int = 0  # the same seed and ranges give the same trials
    workers: int | None = None  # runs at a time; by default as many as fill the cores, or on Slurm all
    runs_dir: Path = Path("runs")  # where run folders and logs go
    dry_run: bool = False  # print the commands and stop
    slurm: SlurmOptions = field(default_factory=SlurmOptions)


def share_done(folder: Path, total_timesteps: int) -> float:
    """1 only if the run is finished and its records are whole."""
    from .runs import DAMAGE, logged_steps, read_summary

    for measure in (lambda: float(bool(read_summary(folder))), lambda: 0.99 * logged_steps(folder) / total_timesteps):
        with contextlib.suppress(*DAMAGE):
            return measure()
    return 0.0


def supervise(pool: LocalPool | SlurmPool, progress: dict[Job, float], places: Places, signals: list[int]) -> list[Job]:
    """Show progress until every job has ended or a signal comes. Returns the jobs that failed."""
    jobs, failed, count = list(progress), [], 0
    at_first, start = sum(progress.values()), time.monotonic()
    with tqdm(total=len(jobs), initial=at_first, bar_format="{percentage:3.0f}%|{bar}| {desc}", disable=None) as bar:
        while count < len(jobs) and not signals:
            ended = pool.advance()
            progress |= {job: share_done(*places[job]) for job in pool.running if job in places} | dict.fromkeys(
                ended, 1
            )
            done = bar.n = sum(progress.values())
            seconds_left = (time.monotonic() - start) * (len(jobs) - done) / max(done - at_first, 1e-9)
            left = f"{tqdm.format_interval(seconds_left) if done > at_first else '?'} left"
            for job, succeeded in ended.items():
                count += 1
                failed += [] if succeeded else [job]
                bar.write(f"[{count}/{len(jobs)}, {left}] {'done' if succeeded else 'FAILED'}: {job}")
            bar.set_description_str(f"{count}/{len(jobs)} runs, {left}")
            time.sleep(0.2)
    return failed


def sweep(args: Args, flags: list[str]) -> int:
    require_within(1, 100_000, num_seeds=args.num_seeds, workers=args.workers, trials=args.trials)
    require_within(0, 2**32 - 1, first_seed=args.first_seed, search_seed=args.search_seed)
    if not args.slurm.partition and args.slurm != SlurmOptions():
        raise InputError("the --slurm flags need --slurm.partition")
    settings = make_settings([Script.find(name) for name in args.scripts], flags, args.trials, args.search_seed)
    seeds, runs_dir = range(args.first_seed, args.first_seed + args.num_seeds), args.runs_dir.expanduser().absolute()
    order = itertools.product(seeds, settings, dict.fromkeys(args.env_ids))  # cut short, it still has whole trials
    grid = [Job(script, env_id, seed, chosen, runs_dir) for seed, (script, chosen), env_id in order]
    if not grid:
        raise InputError("--scripts and --env-ids each need a value")
    if args.dry_run:
        print(*(shlex.join([sys.executable, str(job.script.path), *job.words]) for job in grid), sep="\n")
        return 0
    write_copies(grid)
    places = locate(grid)
    progress = {job: share_done(*places[job]) if job in places else 0.0 for job in grid}
    jobs = [job for job in grid if progress[job] < 1]
    print(f"{len(grid)} runs, {len(grid) - len(jobs)} already finished; logs in {grid[0].log.parent}")
    if not jobs:
        return 0

    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:  # nohup keeps its meaning
            signal.signal(number, lambda received, _: signals.append(received))
    pool = SlurmPool(jobs, args.slurm, args.workers) if args.slurm.partition else LocalPool(jobs, args.workers)
    try:
        failed = supervise(pool, {job: progress[job] for job in jobs}, places, signals)
    finally:
        pool.stop()
    for job in failed:
        output = job.log.read_text("utf-8", errors="replace") if job.log.exists() else ""
        last_words = [line for line in output.splitlines() if any(map(str.isalpha, line))][-1:]
        print(f"failed: {job}", *last_words, f"log: {job.log}", sep="\n  ", file=sys.stderr)
    if signals:
        print("stopped: the same command goes on", file=sys.stderr)
    return 128 + signals[0] if signals else int(bool(failed))


def main() -> None:
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    with short_errors():
        sys.exit(sweep(tyro.cli(Args, args=words[:split], description=__doc__), words[split + 1 :]))


if __name__ == "__main__":
    main()
