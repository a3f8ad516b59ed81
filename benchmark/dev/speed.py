"""Time the scripts on one core, beside Stable-Baselines3 if it is installed. Use an idle machine.

Everything is timed in this one process, in alternating rounds, so compare the ratios and not the seconds.
"""

import contextlib
import functools
import importlib
import importlib.util
import io
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any, Literal
from unittest import mock

import tyro

from ..cli import InputError, require_within, short_errors
from ..literature import GAMES
from .experiments import PEER, PEERS_BEST_TRIAL


@dataclass
class Args:
    scripts: tuple[str, ...] = ("rs_signpg",)  # modules to time; the comparison and --wide use the first
    env_id: str = "asterix"  # the game
    device: Literal["cpu", "cuda"] = "cpu"  # where the comparison's networks run; with cuda, the CPU gets a row too
    num_envs: int = 64  # copies of the game in the comparison, but for the tuned peer
    batches: int = 20  # length of one timed run
    rounds: int = 3  # timed runs of each; the median is shown
    wide: bool = False  # also time other games, numbers of copies and flags, start-up and checkpoints


@contextlib.contextmanager
def stopwatch(seconds: Counter[str], owner: object, name: str) -> Iterator[None]:
    """Add the time spent in one function to seconds[name], and its calls to seconds[name + "_calls"]."""
    function = getattr(owner, name)

    def timed(*inputs: Any, **options: Any) -> Any:
        start = time.perf_counter()
        result = function(*inputs, **options)
        seconds.update({name: time.perf_counter() - start, f"{name}_calls": 1})
        return result

    with mock.patch.object(owner, name, timed):
        yield


def time_script(script: ModuleType, batches: int, **settings: Any) -> dict[str, float]:
    """One real run. Its parts are in microseconds a step, and a checkpoint in ms."""
    seconds: Counter[str] = Counter()
    with contextlib.ExitStack() as stack:
        args = script.Args(runs_dir=stack.enter_context(tempfile.TemporaryDirectory()), **settings)
        stack.enter_context(mock.patch.object(script, "evaluate", lambda *_: []))
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
        parts = {script.Games: "step observe", script.Run: "write", script: "rollout"}
        for owner, names in parts.items():
            for name in filter(lambda name: hasattr(owner, name), names.split()):
                stack.enter_context(stopwatch(seconds, owner, name))
        summary = script.train(replace(args, total_timesteps=batches * args.num_envs * args.num_steps))
    per_step = 1e6 / summary["global_step"]
    total, games = summary["seconds"], seconds["step"] + seconds["observe"]
    return {
        "total": total * per_step,
        "games": games * per_step,
        "acting": (seconds["rollout"] - games) * per_step,
        "learning": (total - seconds["rollout"]) * per_step,
        "checkpoint": 1e3 * seconds["write"] / (seconds["write_calls"] - 1),  # the last call writes only the summary
    }


def time_peer(batches: int, **settings: Any) -> dict[str, float]:
    from . import sb3_ppo

    peer = sb3_ppo.Settings(**settings)
    steps = batches * peer.num_envs * peer.num_steps
    return {"total": 1e6 * sb3_ppo.learn(replace(peer, total_timesteps=steps))[1] / steps}


def alternate(contestants: dict[str, Callable[[], dict[str, float]]], rounds: int) -> dict[str, dict[str, float]]:
    """Each contestant's median figures, after a round to warm up."""
    timings = [{name: run() for name, run in contestants.items()} for _ in range(rounds + 1)][1:]
    return {
        name: {part: statistics.median(timing[name][part] for timing in timings) for part in parts}
        for name, parts in timings[0].items()
    }


def compare(scripts: list[ModuleType], args: Args) -> None:
    ours = scripts[0].__name__
    first = scripts[0].checked(scripts[0].Args(env_id=args.env_id, device=args.device, num_envs=args.num_envs))
    where = {"env_id": first.env_id, "device": args.device}
    ours_on = functools.partial(time_script, batches=args.batches, num_envs=args.num_envs, **where)
    contestants: dict[str, Any] = {script.__name__: functools.partial(ours_on, script) for script in scripts}
    if args.device != "cpu":
        contestants[f"{ours} on the CPU"] = functools.partial(ours_on, scripts[0], device="cpu")
    if has_peer := importlib.util.find_spec("stable_baselines3"):
        work = ("num_envs", "num_steps", "num_minibatches", "update_epochs")
        shape = {name: value for name, value in vars(first).items() if name in work}
        shape |= {"our_network": True, "normalize_rewards": False}
        contestants["SB3 PPO, same work"] = lambda: time_peer(args.batches, **where, **shape)
        contestants["SB3 PPO, tuned"] = lambda: time_peer(args.batches, **where, **PEER, **PEERS_BEST_TRIAL)
    times = alternate(contestants, args.rounds)
    split = times[ours]

    print(f"{first.env_id + ', one thread':28}{'steps/s':>9}{'us/step':>9}{'time, against ' + ours:>26}")
    for name, timing in times.items():
        print(f"{name:28}{1e6 / timing['total']:9,.0f}{timing['total']:9.1f}{timing['total'] / split['total']:25.2f}x")
    if not has_peer:
        print('For the comparison with Stable-Baselines3: pip install ".[speed]"')
    print(f"\nWhere the time of {ours} goes, in us/step:")
    for part in ("games", "acting", "learning"):
        print(f"  {part:10}{split[part]:6.1f}{split[part] / split['total']:6.0%}")


def time_command(*words: str) -> dict[str, float]:
    start = time.perf_counter()
    subprocess.run([sys.executable, *words], capture_output=True, check=True)
    return {"total": time.perf_counter() - start}


def survey(script: ModuleType, args: Args) -> None:
    cases: dict[str, dict[str, Any]] = {env_id: {"env_id": env_id} for env_id in GAMES}
    cases |= {f"--num-envs {count}": {"num_envs": count} for count in (1, 16, 1024)}
    cases |= {"--network minatar": {"network": "minatar"}, "--threads 2": {"threads": 2}}
    cases |= {"--tensorboard": {"tensorboard": True}, "--track (offline)": {"track": True}}
    runs: dict[str, Any] = {
        name: lambda case=case: time_script(
            script, max(2, args.batches * 64 // max(64, case.get("num_envs", 0))), **case
        )
        for name, case in cases.items()
    }
    with mock.patch.dict("os.environ", WANDB_MODE="offline", WANDB_SILENT="true", WANDB_ERROR_REPORTING="false"):
        times = alternate(runs, args.rounds)
    print(f"\n{script.__name__:20}{'steps/s':>9}{'speed':>8}{'games':>7}{'checkpoint':>12}")
    for name, t in times.items():
        speed = f"{1e6 / t['total']:9,.0f}{times[GAMES[0]]['total'] / t['total']:7.2f}x{t['games'] / t['total']:7.0%}"
        print(f"{name:20}{speed}{t['checkpoint']:9.0f} ms")

    def shortest_run() -> dict[str, float]:
        flags = "--total-timesteps 64 --num-steps 1 --num-minibatches 1 --max-episode-steps 1 --runs-dir"
        with tempfile.TemporaryDirectory() as folder:
            return time_command(str(script.__file__), *flags.split(), folder)

    commands: dict[str, Any] = {
        "--help": lambda: time_command(str(script.__file__), "--help"),
        "a run of one step": shortest_run,
        "import torch, minatar": lambda: time_command("-c", "import torch, minatar"),
    }
    print("\nFrom start to exit:")
    for name, timing in alternate(commands, args.rounds).items():
        print(f"  {name:24}{timing['total']:5.2f} s")


def main() -> None:
    args = tyro.cli(Args, description=__doc__)
    with short_errors():
        require_within(1, 10**6, batches=args.batches, rounds=args.rounds, scripts=len(args.scripts))
        require_within(1, 8192, num_envs=args.num_envs)
        try:
            scripts = [importlib.import_module(Path(name).stem) for name in args.scripts]
            scripts[0].checked(scripts[0].Args(env_id=args.env_id, device=args.device, num_envs=args.num_envs))
        except (ModuleNotFoundError, ValueError) as error:
            raise InputError(error) from error
        if not hasattr(scripts[0], "rollout"):
            raise InputError("the first of --scripts must learn from batches, as RS and PPO do")
        compare(scripts, args)
        if args.wide:
            survey(scripts[0], args)


if __name__ == "__main__":
    main()
