"""Make a GIF of a run's agent playing. For RS, bars show the policy before and after the improvement.

This runs the script.py in the run's folder, so use it only on runs that you trust.

    python -m benchmark.watch runs/asterix__rs_signpg__1__* --out play.gif
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import tyro

from .cli import InputError, require_at_least, short_errors

if TYPE_CHECKING:
    from .frames import Moment

MAX_STEPS = 3000  # every frame is held in memory until the GIF is written


@dataclass
class Args:
    run: tyro.conf.Positional[Path]  # a run folder, finished or not
    out: Path = Path("play.gif")  # the GIF to write
    seed: int = 1  # which episode to play
    steps: int = 500  # stop here if the episode has not ended
    fps: int = 10  # game steps a second


def play(folder: Path, seed: int, steps: int) -> Iterator["Moment"]:
    from .agents import load_agent
    from .frames import Moment

    script, args, network, games, rng = load_agent(folder, seed, num_copies=1)
    names, score = [games.copies[0].env.action_map[action] for action in games.action_set], 0.0

    for step in range(steps):
        seen = games.observe()
        acting_logits = script.think(network, seen, args)[0]
        logits = [acting_logits]
        if hasattr(args, "improved_sampling"):
            logits = [script.think(network, seen, replace(args, improved_sampling=on))[0] for on in (False, True)]
        actions = script.sample(acting_logits, rng)
        policies = [x[0].softmax(dim=0).tolist() for x in logits]
        yield Moment(games.copies[0].state(), names, policies, int(actions[0]), score, step)
        rewards, done, _, _ = games.step(actions)
        score += float(rewards[0])
        if done[0]:
            return


def watch(args: Args) -> None:
    from .frames import draw

    require_at_least(0, seed=args.seed)
    require_at_least(1, steps=args.steps, fps=args.fps)
    if args.steps > MAX_STEPS or args.fps > 50 or args.out.suffix.lower() != ".gif":
        raise InputError(f"--steps is at most {MAX_STEPS}, --fps is at most 50, and --out must end in .gif")
    frames = [draw(moment) for moment in play(args.run.expanduser(), args.seed, args.steps)]
    out = args.out.expanduser()
    out.parent.mkdir(parents=True, exist_ok=True)
    durations = [1000 // args.fps] * (len(frames) - 1) + [1500]
    frames[0].save(out, save_all=True, append_images=frames[1:], duration=durations, loop=0)
    print(f"{out}: {len(frames)} steps")


def main() -> None:
    with short_errors():
        watch(tyro.cli(Args, description=__doc__))


if __name__ == "__main__":
    main()
