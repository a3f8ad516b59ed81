"""The seconds that a script needs to reach RDQ's Eval on each game, and Stable-Baselines3's. Use an idle machine.

The scores and their numbers of steps come from the published records. The seconds of a step are timed here, on one
core, with ours and the peer's alternating in one process.
"""

import functools
import importlib
import importlib.util
from typing import Any, Literal

import pandas as pd
import tyro

from ..cli import InputError, require_within, short_errors
from ..literature import GAMES, game_title, unit
from ..markup import Figures, Table
from ..runs import BASELINES, read_runs
from ..tables import Row
from .experiments import STUDIES
from .replicate import RECORDS, read_results
from .speed import alternate, time_peer, time_script

PEER_STEPS = 10_000_000


def evals_by_length(runs: pd.DataFrame, script: str, env_id: str) -> pd.Series:
    """The mean Eval for each number of steps, of the runs on `standard` that change nothing but their length."""
    runs = runs[(runs["name"] == script) & (runs["env_id"] == env_id) & (runs["protocol"] == "standard")]
    return runs[runs["changed_flags"].str.fullmatch(r"(total_timesteps=\d+)?")].groupby("global_step")["eval"].mean()


def game_row(env_id: str, evals: pd.Series, peers_eval: float, ours: float, peers: float) -> Row:
    """`ours` and `peers` are the seconds of a step. A score that the records lack leaves its cells empty."""
    cells = {"SB3's 10M steps": f"{PEER_STEPS * peers:,.0f} s"}
    for name, score in [("RDQ's", unit("standard", "eval", env_id)), ("SB3's", peers_eval)]:
        steps = evals.index[evals >= score].min()
        texts = [f"{score:.1f}", f"{steps / 1e6:.0f}M", f"{steps * ours:,.0f} s"]
        texts.append(f"{steps * ours / (PEER_STEPS * peers):.2f}")
        if pd.isna(steps):
            texts = [""] * 4 if pd.isna(score) else [texts[0], "not reached", "", ""]
        cells |= zip([f"{name} Eval", f"Steps to {name}", f"Time to {name}", f"Share to {name}"], texts)
    return {"Game": game_title(env_id)} | {name: Figures(text, {}) for name, text in cells.items()}


def time_to_score(
    script: Literal["rs_signpg", "rs_npg", "ppo_baseline"] = "rs_signpg",
    device: Literal["cpu", "cuda"] = "cpu",
    batches: int = 4,
    rounds: int = 3,
) -> None:
    """Print a row for each game.

    Args:
        script: Ours.
        device: Where both networks run.
        batches: Length of one timed run.
        rounds: Timed runs of each; the median is used.
    """
    require_within(1, 10**6, batches=batches, rounds=rounds)
    if not importlib.util.find_spec("stable_baselines3"):
        raise InputError('this needs Stable-Baselines3: pip install ".[speed]"')
    module, runs, results = importlib.import_module(script), read_runs([BASELINES]), read_results(RECORDS)
    try:
        module.checked(module.Args(device=device))
    except ValueError as error:
        raise InputError(error) from error
    [peer], results = STUDIES["peer"], results.reindex(columns=["study", "env_id", "eval"])
    rows = []
    for env_id in GAMES:
        contestants: dict[str, Any] = {
            "ours": functools.partial(time_script, module, batches, env_id=env_id, device=device),
            "peer": functools.partial(time_peer, batches, **peer.settings, env_id=env_id, device=device),
        }
        ours, peers = (timing["total"] / 1e6 for timing in alternate(contestants, rounds).values())
        peers_eval = results.loc[(results["study"] == "peer") & (results["env_id"] == env_id), "eval"].mean()
        rows.append(game_row(env_id, evals_by_length(runs, script, env_id), peers_eval, ours, peers))
    print(Table(f"The shortest published run of {script} to each score. Shares are of SB3's time.", rows).markdown())


def main() -> None:
    with short_errors():
        tyro.cli(time_to_score, description=__doc__)


if __name__ == "__main__":
    main()
