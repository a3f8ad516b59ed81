"""With one copy, a linear Q, plain gradient descent and no anchor, the script makes the textbook's two updates."""

import copy

import numpy as np
import pytest
import torch
from helpers import train_tiny

import sarsa_baseline
from sarsa_baseline import Args, Games, Memory, sarsa_step


class LinearQ(torch.nn.Linear):
    def forward(self, boards):
        return super().forward(boards.flatten(1).float())


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


@pytest.mark.parametrize("returns", ["discounted", "differential"])
def test_the_updates_are_the_textbooks(returns, monkeypatch):
    args = Args(env_id="breakout", returns=returns, gamma=0.9, reward_learning_rate=0.1, max_episode_steps=13, anchor=0)
    network, games, memory = LinearQ(400, 3, bias=False), Games(args, 1, 0), Memory(torch.tensor([[1]]))
    optimizer, twin = torch.optim.SGD(network.parameters(), lr=0.005), copy.deepcopy(games.copies[0])
    drawn, multinomial = [], torch.multinomial
    monkeypatch.setattr(torch, "multinomial", lambda *inputs: drawn.append(multinomial(*inputs)) or drawn[-1])

    w, average, length, endings, action = network.weight.detach().double().numpy(), 0.0, 0, set(), 1
    for _ in range(400):
        drawn.clear()
        descend(optimizer, sarsa_step(network, games, memory, 0.5, args))
        x = twin.state().flatten()
        reward, terminated = twin.act([0, 1, 3][action])
        length += 1
        if terminated:
            twin.reset()
        next_q = w[drawn[-1].item()] @ twin.state().flatten()  # a capped episode has a second draw, on its final board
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
        assert np.allclose(network.weight.detach().numpy(), w, atol=1e-5)
    assert endings == {True, False} and memory.average_reward.item() == pytest.approx(average, abs=1e-6)


@pytest.mark.parametrize("level", [-50.0, 50.0])
def test_differential_values_return_to_a_mean_of_zero(level):
    args = Args(env_id="breakout", returns="differential")
    network, games, memory = LinearQ(400, 3), Games(args, 16, 0), Memory(torch.zeros(16, 1, dtype=torch.long))
    torch.nn.init.constant_(network.bias, level)
    optimizer = torch.optim.SGD([network.bias], lr=3.0)
    for _ in range(500):
        descend(optimizer, sarsa_step(network, games, memory, 1.0, args))
    assert abs(network(games.observe()).mean()) < 2


@pytest.mark.parametrize("fraction, expected", [(0.5, [0.9, 0.5, 0.1, 0.1]), (0, [0.1] * 4)])
def test_epsilon_falls_linearly_and_then_stays(fraction, expected, tmp_path, monkeypatch):
    rates = []
    monkeypatch.setattr(sarsa_baseline, "sarsa_step", lambda *inputs: rates.append(inputs[3]) or sarsa_step(*inputs))
    train_tiny(sarsa_baseline, tmp_path, epsilon_start=0.9, epsilon_end=0.1, exploration_fraction=fraction)
    assert rates[::16] == pytest.approx(expected)
