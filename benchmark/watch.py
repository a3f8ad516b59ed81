"""Make a GIF of a run's agent playing, beside its policy, its action values and their advantages.

python -m benchmark.watch runs/asterix__rs_signpg__1__FINGERPRINT --out play.gif
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import tyro

from .cli import InputError, require_within, short_errors

if TYPE_CHECKING:  # torch is slow to import, and --help does not need it
    from .agent import Agent
    from .frames import Moment


@dataclass
class Args:
    run: tyro.conf.Positional[Path]  # a run folder, finished or not, or a snapshot
    out: Path = Path("play.gif")  # the GIF to write
    seed: int = 1  # which episode to play
    steps: int = 500  # stop here if the episode has not ended
    fps: int = 10  # game steps a second
    trust: bool = False  # run the folder's script.py although it is neither ours nor yours


def play(agent: "Agent", steps: int) -> Iterator["Moment"]:
    import torch

    from .frames import Moment

    games, generator, score = agent.make_games(1), torch.Generator().manual_seed(agent.args.seed), 0.0
    names = [games.copies[0].env.action_map[action] for action in games.action_set]
    for step in range(steps):
        thought = agent.think(observations := games.observe())
        actions = agent.policy(observations).multinomial(1, generator=generator)[0]
        policies = [x.tolist() for x in (thought.policy, thought.improved_policy) if x is not None]
        q = [] if thought.q is None else thought.q.tolist()
        yield Moment(games.copies[0].state(), names, policies, q, int(actions), score, step)
        (reward,), (done,) = agent.step(games, actions)
        score += reward
        if done:
            return


def watch(args: Args) -> None:
    require_within(0, 2**32 - 1, seed=args.seed)
    require_within(1, 3000, steps=args.steps)  # every frame is held in memory until the GIF is written
    require_within(1, 50, fps=args.fps)
    if args.out.suffix.lower() != ".gif":
        raise InputError("--out must end in .gif")
    import torch

    from .agent import load_agent
    from .frames import draw

    torch.set_num_threads(1)
    frames = [draw(moment) for moment in play(load_agent(args.run, args.trust).with_args(seed=args.seed), args.steps)]
    out = args.out.expanduser()
    out.parent.mkdir(parents=True, exist_ok=True)
    durations = [1000 // args.fps] * (len(frames) - 1) + [1500]
    frames[0].save(out, save_all=True, append_images=frames[1:], duration=durations, loop=0, optimize=False)
    print(f"{out}: {len(frames)} steps")


def main() -> None:
    with short_errors():
        watch(tyro.cli(Args, description=__doc__))


if __name__ == "__main__":
    main()
