"""Run a sweep's jobs: on this machine, or as a Slurm job array."""

import os
import shutil
import signal
import subprocess
import time
from dataclasses import dataclass
from typing import Any

from .cli import InputError, require_within
from .jobs import Job

ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL", "DEADLINE")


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
        for child in self.running.values():
            child.terminate()
            child.wait()


@dataclass
class SlurmOptions:
    partition: str | None = None  # send the runs to this Slurm partition, as a job array
    minutes: int = 60  # time limit of one run; a run that reaches it is queued again and resumes
    memory_gb: int = 2  # memory for one run
    sbatch: tuple[str, ...] = ()  # further sbatch options, as in account=lab gres=gpu:1


@dataclass
class Task:
    """What runs on the node. Queued again, it repeats its command, and the script resumes."""

    job: Job

    def __call__(self) -> int:
        code = self.job.start().wait()
        while code in (128 + signal.SIGTERM, -signal.SIGTERM, -signal.SIGUSR2):
            time.sleep(1)  # Slurm is taking the node back: returning now would report the run as failed
        return code

    def checkpoint(self) -> object:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


class SlurmPool:
    def __init__(self, jobs: list[Job], options: SlurmOptions, workers: int | None) -> None:
        import submitit

        require_within(5, 10**6, **{"slurm.minutes": options.minutes})  # two or three go to the warning signal
        if not shutil.which("sbatch"):
            raise InputError("--slurm.partition needs Slurm, and there is no sbatch here")
        watcher: Any = submitit.SlurmJob.watcher  # by itself, it takes any state that it does not know for an end
        watcher.is_done = lambda job_id, mode="standard": watcher.get_state(job_id, mode).startswith(ENDED)
        executor = submitit.SlurmExecutor(jobs[0].runs_dir / "logs" / "slurm", max_num_timeout=100)
        executor.update_parameters(
            job_name="rs-sweep",
            partition=options.partition,
            time=options.minutes,
            mem=f"{options.memory_gb}G",
            cpus_per_task=jobs[0].threads,
            array_parallelism=workers or len(jobs),
            additional_parameters={"requeue": True}
            | {k: v or True for k, _, v in (o.partition("=") for o in options.sbatch)},
        )
        try:
            self.running = dict(zip(jobs, executor.submit_array([Task(job) for job in jobs])))
        except submitit.core.utils.FailedJobError as error:
            raise InputError(f"Slurm refused the jobs: {str(error).strip().splitlines()[-1]}") from error

    def advance(self) -> dict[Job, bool]:
        """The jobs that have ended since the last call, and whether each succeeded."""
        ended = [job for job, task in self.running.items() if task.done()]
        return {job: (task := self.running.pop(job)).exception() is None and task.result() == 0 for job in ended}

    def stop(self) -> None:
        for task in self.running.values():
            task.cancel(check=False)
