"""Whole runs learn: a small MDP to its known solution, and the real game."""

import minatar
import numpy as np
from helpers import SCRIPTS, over, read_checkpoint, read_json, seen, train_tiny

import ppo_baseline
import rs_npg
import rs_signpg
import sarsa_baseline

# (reward, next state) for each state and action; None ends the episode. The best path passes up two quick rewards.
CHAIN = [[(1, None), (0, 1)], [(0, 2), (1, None)], [(0, 0), (3, None)]]
BEST_ACTIONS = [1, 0, 1]
OPTIMAL_Q = np.array([[1, 0.8 * 0.8 * 3], [0.8 * 3, 1], [0.8**3 * 3, 3]])


class Chain:
    n_channels = 1

    def __init__(self, *settings):
        self.env, self.last_action = type("Empty", (), {})(), 0

    def seed(self, seed):
        self.random = np.random.RandomState(seed)

    def minimal_action_set(self):
        return [0, 1]

    def reset(self):
        self.position = 0

    def state(self):
        return board(self.position)

    def act(self, action):
        reward, self.position = CHAIN[self.position][action]
        return reward, self.position is None


def board(position):
    cells = np.zeros((10, 10, 1), dtype=bool)
    cells[3 * position : 3 * position + 3] = True
    return cells


def solve_chain(script, tmp_path, monkeypatch, **settings):
    monkeypatch.setattr(minatar, "Environment", Chain)
    settings |= {"gamma": 0.8, "num_envs": 32, "num_steps": 4, "total_timesteps": 25_000, "learning_rate": 0.01}
    folder = train_tiny(script, tmp_path, **settings)
    network = script.Network(1, 2, "pooled").requires_grad_(False)
    network.load_state_dict(read_checkpoint(folder)["network"])
    args = script.Args(**read_json(folder / "config.json")["settings"])
    return script.think(network, seen([board(position) for position in range(3)]), args)


@over([rs_signpg, rs_npg])
def test_rs_finds_the_optimal_policy_and_its_action_values(script, tmp_path, monkeypatch):
    policy, _, values, raw = solve_chain(script, tmp_path, monkeypatch, num_minibatches=1)
    assert (policy[range(3), BEST_ACTIONS] > 0.95).all()
    q = values[:, None] + raw - (policy * raw).sum(1, keepdim=True)
    np.testing.assert_allclose(q[range(3), BEST_ACTIONS], OPTIMAL_Q.max(axis=1), atol=0.1)  # the others die out


def test_ppo_finds_the_optimal_policy_and_its_values(tmp_path, monkeypatch):
    policy, values = solve_chain(ppo_baseline, tmp_path, monkeypatch, num_minibatches=1)
    assert (policy[range(3), BEST_ACTIONS] > 0.95).all()
    np.testing.assert_allclose(values, OPTIMAL_Q.max(axis=1), atol=0.15)


def test_sarsa_finds_the_optimal_action_values(tmp_path, monkeypatch):
    _, q = solve_chain(sarsa_baseline, tmp_path, monkeypatch, exploration_fraction=0.5)
    np.testing.assert_allclose(q, OPTIMAL_Q, atol=0.15)


@over(SCRIPTS)
def test_a_short_run_learns_breakout(script, tmp_path):
    settings = {"env_id": "breakout", "total_timesteps": 60_000, "eval_episodes": 32, "max_episode_steps": 300}
    summary = script.train(script.Args(num_envs=32, runs_dir=tmp_path, **settings))
    assert summary["last"] > 2 and summary["eval"] > 2  # random play makes about 0.4
