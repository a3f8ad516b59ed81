"""The experiments that test the paper and our speed, by study. docs/replication.md and docs/speed.md explain them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..literature import GAMES
from ..search import draw_trials, parse_range

RS, PPO, SB3 = "rs_signpg", "ppo_baseline", "sb3_ppo"


class Experiment(NamedTuple):
    script: str
    label: str
    settings: dict[str, Any]  # for the script's Args
    games: Sequence[str]
    seeds: Sequence[int] = (1, 2, 3)
    game_seeds: int = 0  # train on this many fixed game seeds; 0 for ever new ones


# The set-up that the paper most likely used: that of the PPO in github.com/hrpan/dae. Its value error is not halved, as
# ours is, so its weight of 0.5 is 1 here.
BATCH = dict(num_envs=1024, num_steps=128, num_minibatches=512, update_epochs=4, gamma=0.99)
STEP = dict(learning_rate=0.00025, anneal_power=1, max_grad_norm=0.5, vf_coef=1)
OWN: dict[str, dict[str, Any]] = {
    RS: dict(eta=0.2, td_lambda=0.65, kl_coef=0.01, feature_coef=0.000001),
    PPO: dict(clip_coef=0.1, anneal_clip=True, ent_coef=0.01, gae_lambda=0.95),
}
ADDITIONS_OFF: dict[str, dict[str, Any]] = {
    RS: dict(muon=False, adv_coef=0, tau=0, norm_adv=False),
    PPO: dict(muon=False, anneal_entropy=False),
}
LIKELY = {script: {"network": "dae"} | BATCH | STEP | OWN[script] | ADDITIONS_OFF[script] for script in (PPO, RS)}

# 77 batches are the first to pass 10M steps. A copy plays 9,856 steps in them, so the cap only shortens the evaluation.
FULL = dict(protocol="paper", total_timesteps=77 * 1024 * 128, max_episode_steps=10_000, eval_episodes=32)
FEWER_COPIES = dict(num_envs=128, num_minibatches=64)  # a short run would otherwise have only a few batches
TRIAL = FULL | FEWER_COPIES | dict(total_timesteps=2**20, eval_episodes=256)
SHORT = dict(total_timesteps=2**20, max_episode_steps=5000)
PROBED = SHORT | dict(eval_episodes=1)  # these agents are evaluated afterwards, in several ways


def path_from_the_likely_set_up(script: str) -> list[Experiment]:
    """Each stage keeps the changes before it, and returns some more flags to the script's defaults."""
    stages = {"the likely set-up": [], "our trunk": ["network"], "our settings": [*BATCH, *STEP, *OWN[script]]}
    stages |= {name: [name] for name in ADDITIONS_OFF[script]}
    settings, experiments = LIKELY[script] | FEWER_COPIES, []
    for label, names in stages.items():
        settings = {name: value for name, value in settings.items() if name not in names}
        experiments.append(Experiment(script, label, settings | SHORT, ["asterix", "breakout"], seeds=[1]))
    return experiments


def trial(length: dict[str, Any], **changes: float) -> Experiment:
    chosen = OWN[RS] | changes
    label = ", ".join(f"{name} {value:g}" for name, value in chosen.items())
    return Experiment(RS, label, LIKELY[RS] | length | chosen, ["asterix", "breakout"], seeds=[101])


def peer_search() -> list[Experiment]:
    """Like our scripts' search: the starting settings and six points in four ranges, on its games, seed and steps."""
    ranges = dict(
        learning_rate="log:0.001:0.01", gae_lambda="uniform:0.5:0.95", ent_coef="log:0.003:0.1", vf_coef="log:0.05:3"
    )
    points = draw_trials({name: parse_range(text, False) for name, text in ranges.items()}, trials=6, seed=0)
    return [
        Experiment(
            SB3,
            ", ".join(map(" ".join, point.items())) or "the starting settings",
            PEER | dict(total_timesteps=10**6, eval_episodes=64) | {name: float(x) for name, x in point.items()},
            ["seaquest", "space_invaders"],
            seeds=[100],
        )
        for point in [{}, *points]
    ]


HEAVY = dict(eta=0.3, td_lambda=0.95, kl_coef=1, feature_coef=0.0001)  # where the tuning started
PEER: dict[str, Any] = dict(our_network=True, gamma=0.995)
PEERS_BEST_TRIAL = dict(learning_rate=0.00296, gae_lambda=0.711, ent_coef=0.0358, vf_coef=2.06)
PLAYED_OUT = ("table", "wide", "long_tuning")  # the studies of the likely set-up at its full length
STUDIES = {
    "table": [Experiment(script, "likely", LIKELY[script] | FULL, GAMES) for script in (PPO, RS)],
    "wide": [Experiment(PPO, "wide", LIKELY[PPO] | FULL | {"network": "dae-wide"}, GAMES, [101])],
    "tuning": [
        *(trial(TRIAL, **HEAVY | {"td_lambda": td_lambda}) for td_lambda in (0.95, 0.65, 0)),
        trial(TRIAL, **HEAVY | {"kl_coef": 0.1}),
        trial(TRIAL, eta=0.3, feature_coef=0.0001),
        *(trial(TRIAL, eta=0.3, kl_coef=kl_coef) for kl_coef in (0.01, 0.001)),
    ],
    "long_tuning": [trial(FULL, **HEAVY)._replace(games=GAMES[:4], seeds=[1]), trial(FULL)],
    "path": [*path_from_the_likely_set_up(RS), *path_from_the_likely_set_up(PPO)],
    "seeds": [
        Experiment(script, str(count or "all"), PROBED, ["asterix"], game_seeds=count)
        for count in (1, 4, 0)
        for script in (RS, PPO)
    ],
    "protocol": [
        Experiment(script, protocol, PROBED | {"protocol": protocol}, ["breakout"])
        for protocol in ("paper", "standard")
        for script in (RS, PPO)
    ],
    "regulariser": [
        Experiment(RS, f"{weight:g}", PROBED | {"feature_coef": weight}, ["asterix"], game_seeds=1)
        for weight in (0, 0.0001, 0.01, 1)
    ],
    "peer_search": peer_search(),
    "peer": [Experiment(SB3, "the best trial", PEER | PEERS_BEST_TRIAL, GAMES, [1])],
}
