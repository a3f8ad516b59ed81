"""The batch of games, against bare minatar."""

import numpy as np
import pytest
import torch
from helpers import GAMES, seen
from minatar import Environment

from rs_signpg import Args, Games, Network, evaluate, make_games

PROTOCOLS = {"standard": {}, "paper": {"sticky_action_prob": 0.0, "difficulty_ramping": False}}


def bare_game(env_id, protocol, seed):
    game = Environment(env_id, **PROTOCOLS[protocol])
    game.seed(seed.generate_state(4))
    game.reset()
    return game


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("env_id", GAMES)
def test_the_batch_equals_bare_minatar_step_for_step_and_through_a_checkpoint(env_id, protocol):
    args, seeds = Args(env_id=env_id, protocol=protocol, max_episode_steps=250), np.random.SeedSequence(0).spawn(3)
    games, bare = Games(args, seeds), [bare_game(env_id, protocol, seed) for seed in seeds]
    assert [game.env.__dict__.get("ramping") for game in games.copies] == [vars(g.env).get("ramping") for g in bare]
    rng, tallies, expected, episodes = np.random.default_rng(0), np.zeros((3, 2), dtype=int), [], []
    for step in range(1, 800):
        if step % 37 == 0:
            state, games = games.dump(), Games(args, np.random.SeedSequence(1).spawn(3))
            games.restore(state)
        np.testing.assert_array_equal(games.observe(), seen([game.state() for game in bare]))
        actions = rng.integers(games.num_actions, size=3)
        rewards, done, capped, final_seen = games.step(actions)
        for i, game in enumerate(bare):
            reward, terminated = game.act(game.minimal_action_set()[actions[i]])
            tallies[i] += reward, 1
            cut = tallies[i, 1] == 250 and not terminated
            assert (rewards[i], done[i], capped[i]) == (reward, terminated or cut, cut)
            if cut:
                np.testing.assert_array_equal(final_seen[capped[:i].sum()], seen([game.state()])[0])
            if terminated or cut:
                expected.append((3 * step, *tallies[i], cut))
                tallies[i] = 0
                game.reset()
        episodes += games.episodes
        games.episodes.clear()
    assert episodes == expected and len(episodes) >= 9


def test_always_up_on_freeway_scores_as_in_bare_minatar_and_every_episode_counts():
    seeds = np.random.SeedSequence(0).spawn(2)
    games = Games(Args(env_id="freeway"), seeds)
    for _ in range(2501):
        games.step(np.array([1, 1]))  # the minimal set is stay, up, down; minatar's own number for up is 2
    bare = [bare_game("freeway", "standard", seed) for seed in seeds]
    scores = [sum(game.act(2)[0] for _ in range(2501)) for game in bare]
    assert games.episodes == [(5002, score, 2501, 0) for score in scores] and min(scores) > 0


def test_streams_repeat_for_a_seed_and_differ_across_seeds_copies_and_evaluation():
    def draws(seed, stream):
        games, rng = make_games(Args(env_id="freeway", seed=seed), 8, stream)
        return [rng.random(), *(str(game.env.cars) for game in games.copies)]

    assert draws(0, 0) == draws(0, 0)
    assert len({draw for seed in range(3) for stream in range(2) for draw in draws(seed, stream)}) == 54


def test_evaluation_plays_each_copy_to_its_end_and_stops_stepping_finished_ones(monkeypatch):
    stepped, act = [], Environment.act
    monkeypatch.setattr(Environment, "act", lambda game, action: stepped.append(game) or act(game, action))
    episodes = evaluate(Network(4, 5), Args(eval_episodes=20, max_episode_steps=120))
    lengths = [episode.length for episode in episodes]
    assert sorted(lengths) == sorted(stepped.count(game) for game in set(stepped))
    assert len(lengths) == 20 and min(lengths) < 60 and max(lengths) == 120
    assert any(episode.truncated for episode in episodes)


def test_evaluation_acts_on_the_improved_policy():
    network = Network(7, 3)
    network.head.bias.data = torch.tensor([0.0, 0, 0, 0, 0, 10, 0])  # pi is uniform, and Q says up
    args = {"env_id": "freeway", "eval_episodes": 2, "max_episode_steps": 600, "eta": 5.0}
    improved, plain = (evaluate(network, Args(**args, improved_sampling=flag)) for flag in (True, False))
    assert min(episode.score for episode in improved) > max(episode.score for episode in plain)
