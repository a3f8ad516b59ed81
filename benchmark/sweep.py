"""Run scripts on several games and seeds. Run again, it skips what is finished and resumes the rest.

Flags for the scripts go after `--`. A flag with several values is swept:

    python -m benchmark.sweep --scripts rs_signpg.py --num-seeds 3 -- --eta 0.02 0.05 0.1
"""

import os
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import tyro
from tqdm import tqdm

from .cli import InputError, require_at_least, short_errors
from .grid import Job, make_jobs, write_snapshots
from .published import GAMES
from .slurm import SlurmOptions, SlurmPool


@dataclass
class Args:
    scripts: list[str]  # paths of scripts, or names of installed ones such as rs_signpg
    env_ids: list[str] = field(default_factory=lambda: list(GAMES))  # the games
    num_seeds: int = 5  # runs of each script on each game
    first_seed: int = 1  # the seeds count up from here
    workers: int | None = None  # runs at a time; by default as many as fill the cores, or on Slurm all
    runs_dir: Path = Path("runs")  # where run folders and logs go
    dry_run: bool = False  # print the commands and stop
    slurm: SlurmOptions = field(default_factory=SlurmOptions)


class LocalPool:
    def __init__(self, jobs: list[Job], workers: int | None) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.waiting, self.workers = list(jobs), workers or max(1, cores // jobs[0].threads)
        self.running: dict[Job, subprocess.Popen[bytes]] = {}

    def advance(self) -> dict[Job, bool]:
        """Fill the free places. Returns the jobs that have ended since the last call, and whether each succeeded."""
        ended = {job: code == 0 for job, child in self.running.items() if (code := child.poll()) is not None}
        self.running = {job: child for job, child in self.running.items() if job not in ended}
        while self.waiting and len(self.running) < self.workers:
            job = self.waiting.pop(0)
            self.running[job] = job.start()
        return ended

    def stop(self) -> None:
        if os.name == "posix":  # on Windows terminate() allows no checkpoint, and Ctrl-C has reached them anyway
            for child in self.running.values():
                child.terminate()
        for child in self.running.values():
            child.wait()


def supervise(pool: LocalPool | SlurmPool, jobs: list[Job], signals: list[int]) -> list[Job]:
    """Show progress until every job has ended or a signal comes. Returns the jobs that failed."""
    progress, failed, count = {job: job.progress() for job in jobs}, [], 0
    at_first, start = sum(progress.values()), time.monotonic()
    with tqdm(total=len(jobs), initial=at_first, bar_format="{percentage:3.0f}%|{bar}| {desc}", disable=None) as bar:
        while count < len(jobs) and not signals:
            ended = pool.advance()
            progress |= {job: job.progress() for job in pool.running} | dict.fromkeys(ended, 1.0)
            done = bar.n = sum(progress.values())
            seconds_left = (time.monotonic() - start) * (len(jobs) - done) / max(done - at_first, 1e-9)
            left = f"{tqdm.format_interval(seconds_left) if done > at_first else '?'} left"
            for job, succeeded in ended.items():
                count += 1
                failed += [] if succeeded else [job]
                bar.write(f"[{count}/{len(jobs)}, {left}] {'done' if succeeded else 'FAILED'}: {job}")
                sys.stdout.flush()
            bar.set_description_str(f"{count}/{len(jobs)} runs, {left}")
            time.sleep(0.2)
    return failed


def sweep(args: Args, flags: list[str]) -> int:
    require_at_least(1, num_seeds=args.num_seeds, workers=1 if args.workers is None else args.workers)
    require_at_least(0, first_seed=args.first_seed)
    if not args.slurm.partition and args.slurm != SlurmOptions():
        raise InputError("the --slurm flags need --slurm.partition")
    seeds = range(args.first_seed, args.first_seed + args.num_seeds)
    grid = make_jobs(args.scripts, args.env_ids, seeds, flags, args.runs_dir.expanduser().absolute())
    if not grid:
        raise InputError("--scripts and --env-ids each need a value")
    if args.dry_run:
        print(*(shlex.join(job.command(job.script.path)) for job in grid), sep="\n")
        return 0
    jobs = [job for job in grid if not job.is_finished()]
    print(f"{len(grid)} runs, {len(grid) - len(jobs)} already finished; logs in {grid[0].log.parent}", flush=True)
    if not jobs:
        return 0

    write_snapshots(jobs)
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: signals.append(received))
    pool = SlurmPool(jobs, args.slurm, args.workers) if args.slurm.partition else LocalPool(jobs, args.workers)
    try:
        failed = supervise(pool, jobs, signals)
    finally:
        pool.stop()
    for job in failed:
        last_words = [line for line in job.output().splitlines() if any(map(str.isalpha, line))][-1:]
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
