"""The one-file RS for Gymnasium: it is the scripts' algorithm, stands alone, and learns."""

import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import start

import rs_signpg
from examples import rs_gymnasium
from examples.rs_gymnasium import Args, Task

BRIEF = ["--total-timesteps", "1024", "--eval-rounds", "1", "--max-episode-steps", "20"]


def opinionated_network(size, num_actions):
    network = rs_gymnasium.Network(size, num_actions)
    torch.nn.init.normal_(network.head.weight, std=0.3)
    network.spread.fill_(0.7)
    return network


class AsGames:
    """Tasks, as rs_signpg's rollout steps them."""

    def __init__(self, tasks):
        self.tasks = tasks

    def observe(self):
        return rs_gymnasium.stack([task.observation for task in self.tasks])

    def step(self, actions):
        rewards, dones, finals = zip(*(task.step(int(action)) for task, action in zip(self.tasks, actions)))
        cut_off = {i: rs_gymnasium.stack([final]) for i, final in enumerate(finals) if final is not None}
        return 0.1 * torch.tensor(rewards), torch.tensor(dones), cut_off


def test_its_operator_targets_and_loss_are_the_scripts():
    shared = {"eta": 0.4, "gamma": 0.9, "td_lambda": 0.7}
    args, theirs, network = Args(max_episode_steps=14, **shared), rs_signpg.Args(**shared), opinionated_network(4, 2)
    tasks, twins = ([Task(args, seed) for seed in range(8)] for _ in range(2))
    torch.manual_seed(1)
    batch = rs_gymnasium.rollout(network, tasks, 0.3, args)
    torch.manual_seed(1)
    expected = rs_signpg.rollout(network, AsGames(twins), 0.3, theirs)
    lengths = [length for task in tasks for length in task.returns]
    assert min(lengths) < max(lengths) == 14  # some episodes terminated, and some were cut off
    torch.testing.assert_close(batch, list(expected.values()))
    torch.testing.assert_close(rs_gymnasium.loss(network, batch), rs_signpg.losses(network, expected, theirs)["loss"])


def test_a_truncated_episode_hands_over_its_final_observation_and_the_next_starts_at_once():
    task, bare = Task(Args(env_id="MountainCar-v0"), seed=0), gym.make("MountainCar-v0")
    bare.reset(seed=0)
    for _ in range(200):
        _, done, final = task.step(2)
        observation, *_ = bare.step(2)
    assert done and task.returns == [-200]
    np.testing.assert_array_equal(final, observation)
    np.testing.assert_array_equal(task.observation, bare.reset()[0])


def test_it_learns_cartpole():
    assert rs_gymnasium.train(Args(total_timesteps=100_000, eval_rounds=1))[1][-1][1] > 100  # at random: 22


def test_it_runs_alone_and_keeps_to_its_lines(tmp_path):
    assert Path(shutil.copy(rs_gymnasium.__file__, tmp_path)).read_text("utf-8").count("\n") <= 180
    out, err = start("-I", "rs_gymnasium.py", *BRIEF, cwd=tmp_path).communicate()
    assert "in 32 greedy episodes" in out and not err and (tmp_path / "rs_gymnasium.png").exists()


@pytest.mark.parametrize("env_id", ["FrozenLake-v1", "Blackjack-v1", "CliffWalking-v1"])
def test_it_takes_discrete_and_tuple_observations_and_endless_tasks(env_id, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, out, _ = command(rs_gymnasium, "--env-id", env_id, *BRIEF)
    assert code == 0 and out.startswith(f"{env_id}: mean return")


@pytest.mark.parametrize(
    "flag, value, cause",
    [
        ("--env-id", "Pendulum-v1", "RS needs Discrete actions"),
        ("--env-id", "Nothing-v0", "Nothing"),
        ("--total-timesteps", "10", "--total-timesteps"),
        ("--reward-scale", "nan", "--reward-scale"),
        ("--reward-scale", "1e30", "not finite"),
        ("--seed", "-1", "--seed"),
    ],
)
def test_what_does_not_fit_is_refused_in_one_line(flag, value, cause, command):
    code, _, err = command(rs_gymnasium, flag, value)
    assert code and cause in err and err.count("\n") == 1
