"""Turn scripts, games, seeds and flags into jobs."""

import ast
import contextlib
import functools
import hashlib
import importlib.util
import io
import itertools
import os
import re
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import quote

from .cli import InputError
from .search import KINDS, draw_trials, parse_range

SET_BY_THE_SWEEP = {"seed": "--num-seeds and --first-seed", "env-id": "--env-ids", "runs-dir": "--runs-dir"}
SAME_RUN = ("exp-name", "device", "threads", "track", "tensorboard", "save-every")  # their values would repeat one run
Flags = tuple[str, ...]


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

    @functools.cached_property
    def tree(self) -> Any:
        try:
            return ast.parse(self.source)
        except (SyntaxError, ValueError) as error:
            raise InputError(f"{self.path} is not Python: {error}") from error

    def flag_types(self) -> dict[str, str]:
        """The fields of its Args, with their types as written. Empty if they are not all written here."""
        classes = [x for x in self.tree.body if isinstance(x, ast.ClassDef) and x.name == "Args" and not x.bases]
        fields = [field for x in classes for field in x.body if isinstance(field, ast.AnnAssign)]
        return {flag_name(ast.unparse(field.target)): ast.unparse(field.annotation) for field in fields}

    @functools.cached_property
    def can_tell_its_folders(self) -> bool:
        """Not if it imports modules from beside it: in our process, others of the same name could stand in for them."""
        nodes = [x for x in ast.walk(self.tree) if isinstance(x, ast.Import | ast.ImportFrom)]
        imports = {(getattr(x, "module", None) or alias.name).split(".")[0] for x in nodes for alias in x.names}
        beside = [] if self.path.parent.name.endswith("-packages") else [x.stem for x in self.path.parent.iterdir()]
        return b"def make_config" in self.source and imports.isdisjoint(beside)


@dataclass(frozen=True)
class Job:
    script: Script
    env_id: str
    seed: int
    flags: Flags
    runs_dir: Path

    def __str__(self) -> str:
        return " ".join([self.script.path.name, *self.words[:-2]])

    @property
    def words(self) -> list[str]:
        return ["--env-id", self.env_id, "--seed", str(self.seed), *self.flags, "--runs-dir", str(self.runs_dir)]

    @property
    def copy(self) -> Path:
        return self.runs_dir / "scripts" / digest(self.script.source) / self.script.path.name

    @property
    def log(self) -> Path:
        readable = re.sub(r"[^A-Za-z0-9_.]+", "-", str(self).replace(".py", ""))[:120]
        return self.runs_dir / "logs" / f"{readable}-{digest(self.script.source + str(self).encode())}.log"

    @property
    def threads(self) -> int:
        value = dict(itertools.pairwise(self.flags)).get("--threads", "1")
        return max(1, int(value)) if value.isdecimal() else 1

    def start(self) -> subprocess.Popen[bytes]:
        env = os.environ | {"OMP_NUM_THREADS": str(self.threads), "PYTHONUTF8": "1", "PYTHONUNBUFFERED": "1"}
        tether = [Path(__file__).with_name("tether.py"), os.getpid(), self.script.path.parent.absolute()]
        command = list(map(str, [sys.executable, *tether, self.copy, *self.words]))
        with open(self.log, "ab") as log:
            return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env)


def locate(jobs: list[Job]) -> dict[Job, tuple[Path, int]]:
    """The folder and the budget of each job whose script can tell them. The others can only be started and asked."""
    from .trust import run_as_module

    @functools.cache
    def plan(script: Any, flags: Flags) -> tuple[Any, str]:
        with mock.patch("sys.argv", ["", *flags]), mock.patch.object(script, "train", return_value={}) as train:
            script.main()
        args = script.checked(*train.call_args.args)
        return args, script.make_config(args, {})["fingerprint"]

    found: dict[Job, tuple[Path, int]] = {}
    for job in (job for job in jobs if job.script.can_tell_its_folders):
        with contextlib.suppress(Exception, SystemExit), contextlib.redirect_stderr(io.StringIO()):  # its log will say
            script = run_as_module(job.copy, job.script.source.decode("utf-8-sig"))
            args, fingerprint = plan(script, job.flags)
            name = f"{game_of(script, job.env_id)}__{quote(args.exp_name, safe='')}__{job.seed}__{fingerprint}"
            found |= {} if args.init_from else {job: (job.runs_dir / name, args.total_timesteps)}
    return found


@functools.cache
def game_of(script: Any, env_id: str) -> str:
    return script.checked(replace(script.Args(), env_id=env_id)).env_id


def flag_name(word: str) -> str:
    return word.removeprefix("--").replace("_", "-").removeprefix("no-")


def words_for(flag: str, value: str, is_switch: bool) -> Flags:
    """A switch takes its value as --thing or --no-thing."""
    if is_switch and value.lower() in ("true", "false"):
        return (f"--{'no-' * ((value.lower() == 'false') != flag.startswith('--no-'))}{flag_name(flag)}",)
    return flag, value


def parse_flags(words: list[str], types: dict[str, str]) -> tuple[dict[str, list[Flags]], dict[str, str]]:
    """The choices for each flag, and the flags that have a range. `--eta 1 2` has two, as has `--thing --no-thing`."""
    groups: list[list[str]] = []
    for word in words:
        if word.startswith("--"):
            groups.append(word.split("=", 1))
        elif groups:
            groups[-1].append(word)
        else:
            raise InputError(f"{word} comes after -- but follows no flag")
    choices: dict[str, list[Flags]] = {}
    for flag, *values in groups:
        if (name := flag_name(flag)) in SET_BY_THE_SWEEP:
            raise InputError(f"the sweep sets {flag}: use {SET_BY_THE_SWEEP[name]}, before the --")
        choices.setdefault(name, []).extend(
            [words_for(flag, x, "bool" in types.get(name, "")) for x in values] or [(flag,)]
        )
        if len(choices[name]) > 1 and (name in SAME_RUN or any(x[-1].startswith(KINDS) for x in choices[name])):
            raise InputError(
                f"{flag} takes one value{': it does not make a different experiment' * (name in SAME_RUN)}"
            )
    ranges = {name: first[-1] for name, (first, *_) in choices.items() if first[-1].startswith(KINDS)}
    return choices, {name: text for name, text in ranges.items() if name not in SAME_RUN}


def make_settings(scripts: list[Script], words: list[str], trials: int | None, seed: int) -> list[tuple[Script, Flags]]:
    """Each script with each combination of its flags, trial by trial."""
    types = {name: kind for script in scripts for name, kind in script.flag_types().items()}
    choices, ranges = parse_flags(words, types)
    taken = {script: script.flag_types() or choices for script in scripts}
    for name in choices:
        if len(lacking := [script.path.name for script in taken if name not in taken[script]]) == len(taken):
            raise InputError(f"no script has the flag --{name}")
        if lacking:
            print(f"--{name} does not apply to {', '.join(lacking)}", file=sys.stderr)
    if bool(ranges) != bool(trials):
        raise InputError("a search needs both --trials and a range after --, as in --eta log:0.02:0.5")
    is_whole = {name: bool(re.search(r"\b(int|Count|Steps)\b", types.get(name, ""))) for name in ranges}
    draws = {name: parse_range(text, is_whole[name]) for name, text in ranges.items()}
    settings = []
    for trial, script in itertools.product(draw_trials(draws, trials, seed) if trials else [{}], scripts):
        drawn = {name: [words_for(f"--{name}", x, "bool" in types.get(name, ""))] for name, x in trial.items()}
        combinations = itertools.product(
            *(values for name, values in (choices | drawn).items() if name in taken[script])
        )
        settings += [(script, tuple(itertools.chain(*chosen))) for chosen in combinations]
    return list(dict.fromkeys(settings))


def write_copies(jobs: list[Job]) -> None:
    for job in {(job.script, job.runs_dir): job for job in jobs}.values():
        job.log.parent.mkdir(parents=True, exist_ok=True)
        job.copy.parent.mkdir(parents=True, exist_ok=True)
        if not job.copy.exists() or job.copy.read_bytes() != job.script.source:
            job.copy.write_bytes(job.script.source)
