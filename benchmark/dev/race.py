"""Race today's rs_signpg.py against an earlier commit's: a core each, at the same moment. Use an idle machine.

python -m benchmark.dev.race --commit 633ccb8 --their-steps 2000000 --our-steps 950000 --env-ids asterix
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import tyro

from ..agent import load_agent
from ..evaluate import play
from ..runs import read_summary

SCRIPT = Path(__file__).parents[2] / "rs_signpg.py"


def race(
    commit: str,
    their_steps: int,
    our_steps: int,
    env_ids: tuple[str, ...] = ("asterix", "seaquest"),
    seeds: tuple[int, ...] = (1, 2, 3),
    episodes: int = 250,
) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as work:
        theirs = Path(work, SCRIPT.name)
        theirs.write_bytes(subprocess.check_output(["git", "show", f"{commit}:{SCRIPT.name}"], cwd=SCRIPT.parent))
        racers = {commit: (theirs, their_steps), "today": (SCRIPT, our_steps)}
        for env_id, seed in ((env_id, seed) for env_id in env_ids for seed in seeds):
            flags = f"--env-id {env_id} --seed {seed} --eval-episodes 1 --runs-dir {env_id}{seed} --exp-name".split()
            commands = (
                [sys.executable, str(x), *flags, name, f"--total-timesteps={n}"] for name, (x, n) in racers.items()
            )
            if any([x.wait() for x in [subprocess.Popen(x, cwd=work, stdout=subprocess.DEVNULL) for x in commands]]):
                sys.exit("error: a run failed")
            for name in racers:
                (folder,) = Path(work).glob(f"{env_id}{seed}/*__{name}__*")
                row = {"game": env_id, "script": name, "seed": seed, "seconds": read_summary(folder)["seconds"]}
                for how in ("likeliest", "sampled"):
                    row[how] = np.mean([score for score, _ in play(load_agent(folder, trust=True), episodes, how)])
                rows.append(row)
    table = pd.DataFrame(rows).set_index(["game", "script", "seed"])
    print(table.round(1), table.groupby(["game", "script"]).mean().round(1), sep="\n\n")


if __name__ == "__main__":
    torch.set_num_threads(1)
    tyro.cli(race, description=__doc__)
