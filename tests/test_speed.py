"""The speed benchmark compares like with like, and its parts add up. No test here judges a time."""

from collections import Counter

import pytest
import torch

import rs_signpg
from benchmark import sb3_ppo, speed


def test_the_peer_has_our_hidden_layers():
    peer = sb3_ppo.make_model(sb3_ppo.Settings(num_envs=2, our_network=True)).policy
    ours = rs_signpg.Network(4, 5)
    assert [w.numel() for w in peer.features_extractor.parameters()] == [w.numel() for w in ours.trunk.parameters()]
    assert not list(peer.mlp_extractor.parameters())


def test_the_peer_makes_as_many_gradient_steps_as_we_do():
    work = {"num_envs": 2, "num_steps": 4, "num_minibatches": 2, "update_epochs": 1, "early_epochs": 3}
    steps = Counter()
    with speed.stopwatch(steps, torch.optim.Adam, "step"):
        speed.time_peer(40, our_network=True, **work)
    theirs = steps.pop("step_calls")
    with speed.stopwatch(steps, rs_signpg.Optimizer, "step"):
        speed.time_script(rs_signpg, 40, eval_episodes=1, max_episode_steps=50, **work)
    assert steps["step_calls"] == theirs == 2 * (40 + 2 * 3)


def test_the_benchmark_prints_the_comparison_and_the_split(command):
    code, out, _ = command(speed, "--batches", 1, "--rounds", 1)
    assert code == 0 and "SB3 PPO, same work" in out
    shares = [int(line.split()[-1].rstrip("%")) for line in out.splitlines() if line.endswith("%")]
    assert len(shares) == 4 and sum(shares) == pytest.approx(100, abs=2)
