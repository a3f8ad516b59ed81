"""Turn scripts, games, seeds and flags into jobs. A script is only ever run, never imported."""

import hashlib
import importlib.util
import itertools
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from .cli import InputError

SET_BY_THE_SWEEP = {"seed": "--num-seeds and --first-seed", "env-id": "--env-ids", "runs-dir": "--runs-dir"}
SAME_RUN = ("exp-name", "device", "threads", "compile", "track")  # their values would repeat one run


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:10]


@dataclass(frozen=True)
class Script:
    path: Path
    source: bytes  # read once, so that later edits do not reach the runs still waiting

    @classmethod
    def find(cls, name: str) -> "Script":
        """A script by its path, or an installed one by its module's name."""
        path, module = Path(name).expanduser(), name.removesuffix(".py")
        if not path.is_file() and module.isidentifier() and (spec := importlib.util.find_spec(module)):
            path = Path(spec.origin or name)
        if not path.is_file():
            raise InputError(f"no script {name}")
        return cls(path, path.read_bytes())

    def flag_names(self) -> set[str]:
        """The flags that its --help lists. Empty if it has no working --help."""
        answer = subprocess.run([sys.executable, self.path, "--help"], capture_output=True, stdin=subprocess.DEVNULL)
        words = re.findall(r"--[\w-]+", answer.stdout.decode(errors="replace"))
        return set(map(flag_name, words)) if answer.returncode == 0 else set()


@dataclass(frozen=True)
class Job:
    script: Script
    flags: tuple[str, ...]
    runs_dir: Path

    def __str__(self) -> str:
        return " ".join([self.script.path.name, *self.flags])

    @property
    def snapshot(self) -> Path:
        return self.runs_dir / "scripts" / digest(self.script.source) / self.script.path.name

    @property
    def log(self) -> Path:
        readable = re.sub(r"[^A-Za-z0-9_.]+", "-", str(self).replace(".py", ""))[:120]
        return self.runs_dir / "logs" / f"{readable}-{digest(self.script.source + str(self).encode())}.log"

    @property
    def threads(self) -> int:
        value = dict(itertools.pairwise(self.flags)).get("--threads", "1")
        return max(1, int(value)) if value.isdecimal() else 1

    def command(self, script: Path) -> list[str]:
        return [sys.executable, str(script), *self.flags, "--runs-dir", str(self.runs_dir)]

    def start(self) -> subprocess.Popen[bytes]:
        env = os.environ | {"OMP_NUM_THREADS": str(self.threads), "PYTHONUTF8": "1", "PYTHONUNBUFFERED": "1"}
        with open(self.log, "ab") as log:
            return subprocess.Popen(
                self.command(self.snapshot), stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env
            )

    def output(self) -> str:
        return self.log.read_text(encoding="utf-8", errors="replace") if self.log.exists() else ""

    def is_finished(self) -> bool:
        """Whether the run folder that its log names holds a summary."""
        names = re.findall(r"[^\s/\\]+__\d+__[0-9a-f]+", self.output())
        return bool(names) and (self.runs_dir / names[-1] / "summary.json").exists()

    def progress(self) -> float:
        """The share of its training that its log reports as done."""
        reports = re.findall(r"step (\d+) of (\d+)", self.output().replace(",", ""))
        return int(reports[-1][0]) / int(reports[-1][1]) if reports else 0.0


def flag_name(word: str) -> str:
    return word.removeprefix("--").replace("_", "-").removeprefix("no-")


def parse_flags(words: list[str]) -> dict[str, list[tuple[str, ...]]]:
    """The choices for each flag: `--eta 1 2` has two, and so has `--thing --no-thing`."""
    groups: list[list[str]] = []
    for word in words:
        if word.startswith("--"):
            groups.append(word.split("=", 1))
        elif groups:
            groups[-1].append(word)
        else:
            raise InputError(f"{word} comes after -- but follows no flag")
    choices: dict[str, list[tuple[str, ...]]] = {}
    for flag, *values in groups:
        if (name := flag_name(flag)) in SET_BY_THE_SWEEP:
            raise InputError(f"the sweep sets {flag}: use {SET_BY_THE_SWEEP[name]}, before the --")
        choices.setdefault(name, []).extend([(flag, value) for value in values] or [(flag,)])
        if name in SAME_RUN and len(choices[name]) > 1:
            raise InputError(f"{flag} takes one value: it does not make a different experiment")
    return choices


def make_jobs(names: list[str], env_ids: list[str], seeds: range, words: list[str], runs_dir: Path) -> list[Job]:
    """Every combination, seed by seed, so that a sweep cut short still covers the grid evenly."""
    scripts, choices = [Script.find(name) for name in names], parse_flags(words)
    taken = {script: (script.flag_names() if choices else set()) or set(choices) for script in scripts}
    for name in choices:
        lacking = [script.path.name for script in taken if name not in taken[script]]
        if len(lacking) == len(taken):
            raise InputError(f"no script has the flag --{name}")
        if lacking:
            print(f"--{name} does not apply to {', '.join(lacking)}", file=sys.stderr)
    jobs = [
        Job(script, ("--env-id", env_id, "--seed", str(seed), *itertools.chain(*chosen)), runs_dir)
        for seed, env_id, script in itertools.product(seeds, env_ids, scripts)
        for chosen in itertools.product(*(values for name, values in choices.items() if name in taken[script]))
    ]
    return list(dict.fromkeys(jobs))


def write_snapshots(jobs: list[Job]) -> None:
    for job in {job.snapshot: job for job in jobs}.values():
        job.log.parent.mkdir(parents=True, exist_ok=True)
        job.snapshot.parent.mkdir(parents=True, exist_ok=True)
        if not job.snapshot.exists() or job.snapshot.read_bytes() != job.script.source:
            job.snapshot.write_bytes(job.script.source)
