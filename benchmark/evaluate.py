"""Play stored agents again. Each result is stored in its run's folder, where report finds it.

python -m benchmark.evaluate runs --episodes 1000 --policies pi improved q
"""

import contextlib
import hashlib
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import tyro
from tqdm import tqdm

from .cli import InputError, leave_out, require_within, short_errors

if TYPE_CHECKING:  # torch is slow to import, and --help does not need it
    from .agent import Agent

COPIES = 250


@dataclass
class Args:
    runs: tyro.conf.Positional[list[Path]]  # run folders, folders of them, or snapshots
    episodes: int = 1000  # each is played to its end or the cap
    seed: int = 1  # chooses the games, which are the same for every agent
    protocol: Literal["standard", "paper"] | None = None  # by default, the one that each run trained on
    max_episode_steps: int | None = None  # the cap; by default each run's own
    policies: tuple[Literal["own", "pi", "improved", "q"], ...] = ("own",)  # as in training, pi, pi', or greedy on Q
    etas: tuple[float, ...] = ()  # steps for the policy `improved`; by default each run's own
    sampled: bool = False  # draw the actions, as in training, rather than take the likeliest
    snapshots: bool = False  # also play every snapshot that --save-every kept
    trust: bool = False  # run a folder's script.py although it is neither ours nor yours


def play(agent: "Agent", episodes: int, how: str) -> list[tuple[float, int]]:
    """Each episode's return, and whether it was capped. `how` is likeliest, sampled or q."""
    import torch

    generator, played = torch.Generator().manual_seed(agent.args.seed), []
    with torch.inference_mode(), tqdm(total=episodes, unit="episode", leave=False, disable=None) as bar:
        for first in range(0, episodes, COPIES):
            games = agent.make_games(min(COPIES, episodes - first), stream=first)
            while games.copies:
                scores: Any = (agent.action_values if how == "q" else agent.policy)(games.observe())
                actions = scores.multinomial(1, generator=generator)[:, 0] if how == "sampled" else scores.argmax(1)
                if any(dones := agent.step(games, actions)[1]):
                    agent.retire(games, dones)
                    bar.update(sum(dones))
            played += agent.episodes(games)
    return played


def ways_to_act(agent: "Agent", args: Args, run: Path) -> Iterator[tuple[str, "Agent", str]]:
    """For each policy asked for: its description, the agent that follows it, and how it picks actions."""
    how = "sampled" if args.sampled else "likeliest"
    plain = agent.with_args(final_boost=1) if hasattr(agent.args, "final_boost") else agent  # format 1 had that
    for policy in dict.fromkeys(args.policies):
        if policy == "own":
            yield f"own, {how}", agent, how
        elif policy == "pi":
            yield f"pi, {how}", plain.with_args(improved_sampling=False) if agent.is_rs else plain, how
        elif policy == "improved" and agent.is_rs:
            for eta in args.etas or [agent.args.eta]:
                yield f"improved at eta {eta:.9g}, {how}", plain.with_args(improved_sampling=True, eta=eta), how
        elif policy == "q" and agent.action_values(agent.make_games(1).observe()) is not None:
            yield "greedy on Q", agent, "q"
        else:
            leave_out(f"the policy {policy} for {run}", "its algorithm has none")


def evaluate_weights(path: Path, args: Args) -> None:
    import pandas as pd

    from .agent import load_agent
    from .stats import margin

    changes = {name: getattr(args, name) for name in ("seed", "protocol", "max_episode_steps")}
    stored = load_agent(path, args.trust).with_args(**{name: x for name, x in changes.items() if x is not None})
    weights = hashlib.sha256(b"".join(x.numpy().tobytes() for x in stored.network.parameters())).hexdigest()[:10]
    for acting, agent, how in ways_to_act(stored, args, path.parent):
        result = {"protocol": agent.args.protocol, "global_step": agent.global_step, "acting": acting}
        result |= {"eval_seed": args.seed, "episodes": args.episodes, "cap": agent.args.max_episode_steps}
        file = path.parent / "evaluations" / f"{hashlib.sha256(repr(result).encode()).hexdigest()[:10]}.json"
        result["weights"], earlier = weights, {}
        with contextlib.suppress(OSError, ValueError):
            earlier = json.loads(file.read_bytes())
        if result.items() <= earlier.items():
            result = earlier
        else:
            file.parent.mkdir(exist_ok=True)
            returns, capped = map(pd.Series, zip(*play(agent, args.episodes, how)))
            result |= {
                "mean": returns.mean(),
                "margin": margin(returns.std(), len(returns)) if args.episodes > 1 else None,
            }
            result |= {"capped": int(capped.sum()), "returns": returns.tolist()}
            file.write_text(json.dumps(result))
        interval = "" if result["margin"] is None else f" ± {result['margin']:,.2f}"
        where = f"{path.parent.name} at step {agent.global_step:,} on {agent.args.protocol}, {acting}"
        print(f"{where}: {result['mean']:,.2f}{interval} ({args.episodes:,} episodes, {result['capped']:,} capped)")


def evaluate(args: Args) -> int:
    require_within(1, 10**7, episodes=args.episodes)
    require_within(1, 10**12, max_episode_steps=args.max_episode_steps)
    require_within(0, 2**32 - 1, seed=args.seed)
    for eta in args.etas:
        require_within(0, 10**6, etas=eta)
    if not args.policies or (args.etas and "improved" not in args.policies):
        raise InputError("--policies needs a value, and must include improved if --etas is given")
    import torch

    from .runs import find_folders

    torch.set_num_threads(1)
    paths, failures = [path.expanduser() for path in args.runs], 0
    files = [path for path in paths if path.is_file()]
    for folder in (folder for path in paths if path not in files for folder in find_folders(path)):
        snapshots = sorted(folder.glob("snapshot-*.pt"), key=lambda path: (len(path.name), path.name))
        files += [*(snapshots if args.snapshots else []), folder / "checkpoint.pt"]
    if not files:
        raise InputError(f"no run in {', '.join(map(str, paths)) or 'no path'}")
    for path in files:
        try:
            evaluate_weights(path, args)
        except (InputError, PermissionError, FileNotFoundError) as error:  # the other runs go on
            print(f"error: {error}", file=sys.stderr)
            failures += 1
    return 2 if failures else 0


def main() -> None:
    with short_errors():
        sys.exit(evaluate(tyro.cli(Args, description=__doc__)))


if __name__ == "__main__":
    main()
