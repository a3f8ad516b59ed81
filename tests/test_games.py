"""The batch of games and the evaluation, against bare minatar."""

import copy

import numpy as np
import pytest
import torch
from helpers import GAMES, SCRIPTS, over
from minatar import Environment

import ppo_baseline
import rs_signpg
import sarsa_baseline
from rs_signpg import Args, Games, Network, evaluate

PROTOCOLS = {"standard": {}, "paper": {"sticky_action_prob": 0.0, "difficulty_ramping": False}}


def bare_games(env_id, protocol, count):
    games = [Environment(env_id, **PROTOCOLS[protocol]) for _ in range(count)]
    for game, seed in zip(games, np.random.SeedSequence(1, spawn_key=[0]).spawn(count)):
        game.seed(seed.generate_state(4))
        game.reset()
    return games


def rows(episodes):
    return [tuple(episode.values()) for episode in episodes]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("env_id", GAMES)
def test_the_batch_equals_bare_minatar_step_for_step_and_through_a_checkpoint(env_id, protocol):
    args = Args(env_id=env_id, protocol=protocol, max_episode_steps=250)
    games, bare = Games(args, 3, stream=0), bare_games(env_id, protocol, 3)
    assert [vars(game.env).get("ramping") for game in games.copies] == [vars(game.env).get("ramping") for game in bare]
    tallies, expected, episodes = np.zeros((3, 2), dtype=int), [], []
    for step in range(1, 800):
        if step % 37 == 0:
            state, games = games.state_dict(), Games(args, 3, stream=9)
            games.load_state_dict(state)
        assert (games.observe().numpy() == [game.state() for game in bare]).all()
        actions = torch.randint(len(games.action_set), (3, 1))
        rewards, dones, final_boards = games.step(actions)
        for i, game in enumerate(bare):
            reward, terminated = game.act(game.minimal_action_set()[actions[i]])
            tallies[i] += reward, 1
            cut = tallies[i, 1] == 250 and not terminated
            assert (rewards[i].item(), dones[i].item(), i in final_boards) == (reward, terminated or cut, cut)
            if cut:
                np.testing.assert_array_equal(final_boards[i], [game.state()])
            if terminated or cut:
                expected.append((3 * step, *tallies[i], cut))
                tallies[i] = 0
                game.reset()
        episodes += games.episodes
        games.episodes.clear()
    assert rows(episodes) == expected and len(episodes) >= 9


def test_always_up_on_freeway_scores_as_in_bare_minatar_and_every_episode_counts():
    games = Games(Args(env_id="freeway"), 2, stream=0)
    for _ in range(2501):
        games.step(torch.tensor([[1], [1]]))  # the minimal set is stay, up, down; minatar's own number for up is 2
    scores = [sum(game.act(2)[0] for _ in range(2501)) for game in bare_games("freeway", "standard", 2)]
    assert rows(games.episodes) == [(5002, score, 2501, 0) for score in scores] and min(scores) > 0


def test_no_two_games_of_training_or_evaluation_share_a_stream_whatever_the_seed(tmp_path, monkeypatch):
    seeds, seed = [], Environment.seed
    monkeypatch.setattr(Environment, "seed", lambda game, words: seeds.append(tuple(words)) or seed(game, words))
    for number in range(3):
        settings = {"num_envs": 8, "num_steps": 1, "total_timesteps": 8, "eval_episodes": 70, "max_episode_steps": 1}
        rs_signpg.train(Args(seed=number, runs_dir=tmp_path, **settings))
    assert len(set(seeds)) == 3 * (8 + 70)  # the two evaluations play the same games


def test_evaluation_plays_each_copy_to_its_end_and_stops_stepping_finished_ones(monkeypatch):
    stepped, act = {}, Environment.act
    monkeypatch.setattr(Environment, "act", lambda game, a: stepped.setdefault(game, []).append(a) or act(game, a))
    episodes = evaluate(Network(4, 5, "pooled"), Args(eval_episodes=40, max_episode_steps=120), greedy=False)
    lengths = [episode["length"] for episode in episodes]
    assert sorted(lengths) == sorted(map(len, stepped.values()))
    assert len(lengths) == 40 and min(lengths) < 60 and max(lengths) == 120


@pytest.mark.parametrize("asked, length, played", [(None, 10, 256), (None, 20_000, 64), (70, 100_000, 70)])
def test_by_default_evaluation_stops_early_only_for_very_long_episodes(asked, length, played, monkeypatch):
    def act(game, _):
        game.length = length - 1
        return 0, True

    monkeypatch.setattr(Environment, "act", act)
    assert len(evaluate(Network(4, 5, "pooled"), Args(eval_episodes=asked), greedy=True)) == played


@over(SCRIPTS)
def test_eval_takes_the_acting_policys_likeliest_action_and_sampled_eval_draws_from_it(script, monkeypatch):
    taken, network = [], script.Network(7, 3, "pooled")
    monkeypatch.setattr(Environment, "act", lambda _, action: taken.append(action) or (0, False))
    network.head.weight.data.zero_()
    # For RS, pi is uniform and Q says up. In each case the acting policy is (0.2, 0.6, 0.2).
    bias, settings = {
        rs_signpg: ([0, 0, 0, 0, 0, 1, 0], {"eta": np.log(3) / 2}),
        ppo_baseline: ([0, np.log(3), 0, 0], {}),
        sarsa_baseline: ([0, 1, 0], {"epsilon_end": 0.6}),
    }.get(script, ([0, 0, 0, 0, 0, 1 / 0.3, 0], {"eta": np.log(3) / 2, "gamma": 0.5}))
    network.head.bias.data = torch.tensor(bias, dtype=torch.float32)
    args = script.Args(env_id="freeway", eval_episodes=32, max_episode_steps=60, **settings)
    script.evaluate(copy.deepcopy(network), args, greedy=True)
    assert set(taken) == {2}
    taken.clear()
    script.evaluate(network, args, greedy=False)
    assert [taken.count(action) / len(taken) for action in (0, 2, 4)] == pytest.approx([0.2, 0.6, 0.2], abs=0.04)
