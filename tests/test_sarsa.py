"""With one copy, a linear Q, plain gradient descent and no anchor, the script makes the textbook's two updates."""

import copy

import numpy as np
import pytest
import torch
from helpers import seen

import sarsa_baseline


class LinearQ(torch.nn.Linear):
    def __init__(self):
        super().__init__(9 * 64 + 4 * 100, 3, bias=False)
        self.average_reward, self.next_actions = 0.0, []

    def forward(self, observations):
        return super().forward(observations.float())


def features(game):
    return seen([game.state()])[0].numpy()


class GradientDescent(torch.optim.SGD):
    def step(self, loss, remaining):
        self.zero_grad()
        loss.backward()
        super().step()


@pytest.mark.parametrize("returns", ["discounted", "differential"])
def test_the_updates_are_the_textbooks(returns, monkeypatch):
    monkeypatch.setattr(sarsa_baseline, "ANCHOR", 0.0)
    settings = {"gamma": 0.9, "reward_learning_rate": 0.1, "epsilon_end": 0.5, "max_episode_steps": 13}
    args = sarsa_baseline.Args(env_id="breakout", returns=returns, **settings)
    network, (games, rng) = LinearQ(), sarsa_baseline.make_games(args, 1, 0)
    optimizer, twin = GradientDescent(network.parameters(), lr=0.005), copy.deepcopy(games.copies[0])
    drawn, sample = [], sarsa_baseline.sample
    monkeypatch.setattr(sarsa_baseline, "sample", lambda *inputs: drawn.append(sample(*inputs)) or drawn[-1])

    w, average, length, endings, action = network.weight.detach().double().numpy(), 0.0, 0, set(), None
    for _ in range(400):
        drawn.clear()
        sarsa_baseline.sarsa_step(network, optimizer, games, rng, 0.5, args)
        action = drawn.pop(0).item() if action is None else action
        x = features(twin)
        reward, terminated = twin.act([0, 1, 3][action])
        length += 1
        if terminated:
            twin.reset()
        next_q = w[drawn[-1].item()] @ features(twin)  # a capped episode has a second draw, on its final board
        if returns == "discounted":
            target = reward if terminated else reward + 0.9 * next_q
        else:
            average += 0.1 * (reward - average)
            target = reward - average + next_q
        w[action] += 0.005 * (target - w[action] @ x) * x
        if length == 13 and not terminated:
            twin.reset()
        if length == 13 or terminated:
            length = 0
            endings.add(terminated)
        action = drawn[0].item()
        np.testing.assert_allclose(network.weight.detach(), w, atol=1e-5)
    assert endings == {True, False} and network.average_reward == pytest.approx(average)


@pytest.mark.parametrize("level", [-50.0, 50.0])
def test_differential_values_return_to_a_mean_of_zero(level):
    args = sarsa_baseline.Args(env_id="breakout", returns="differential")
    games, rng = sarsa_baseline.make_games(args, 16, 0)
    torch.manual_seed(0)
    network = sarsa_baseline.Network(games.num_channels, games.num_actions)
    torch.nn.init.constant_(network.head.bias, level)
    optimizer = GradientDescent([network.head.bias], lr=3.0)
    for _ in range(500):
        sarsa_baseline.sarsa_step(network, optimizer, games, rng, 1.0, args)
    assert abs(network(games.observe()).mean()) < 2


def test_epsilon_greedy_and_its_schedule():
    policy = sarsa_baseline.epsilon_greedy(torch.tensor([[0.0, 2.0, 1.0]]), 0.3).exp()
    np.testing.assert_allclose(policy, [[0.1, 0.8, 0.1]], rtol=1e-5)
    args = sarsa_baseline.Args(epsilon_start=0.9, epsilon_end=0.1, exploration_fraction=0.5)
    rates = [sarsa_baseline.exploration_rate(remaining, args) for remaining in (1, 0.75, 0.5, 0.1)]
    assert rates == pytest.approx([0.9, 0.5, 0.1, 0.1])
