"""The speed benchmark compares like with like, and books time where it is spent. No test here judges a time."""

import itertools
import time
from collections import Counter

import pandas as pd
import pytest
import torch
from minatar import Environment

import ppo_baseline
import rs_signpg
from benchmark.dev import measures, speed, time_to_score
from benchmark.dev.experiments import STUDIES

sb3_ppo = pytest.importorskip("benchmark.dev.sb3_ppo", reason="needs requirements-dev.txt")


def test_the_peer_has_our_hidden_layers_and_no_others():
    peer = sb3_ppo.make_model(sb3_ppo.Settings(num_envs=2, our_network=True)).policy
    ours = sum(weight.numel() for weight in rs_signpg.PooledTrunk(4).parameters())
    assert sum(weight.numel() for weight in peer.parameters()) == ours + (128 + 1) * (5 + 1)


def test_at_the_same_work_the_peer_makes_as_many_gradient_steps_as_we_do(monkeypatch):
    contestants, counts = {}, []
    monkeypatch.setattr(speed, "alternate", lambda runs, _: contestants.update(runs) or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        speed.compare([rs_signpg], speed.Args(batches=2))
    for name in ("rs_signpg", "SB3 PPO, same work"):
        with speed.stopwatch(calls := Counter(), torch.optim.Adam, "step"), speed.stopwatch(calls, Environment, "act"):
            contestants[name]()
        counts.append((calls["step_calls"], calls["act_calls"]))
    assert counts == [(2 * 8, 2 * 2048)] * 2


@pytest.mark.parametrize(
    "part, owner, name, per_step",
    [("games", Environment, "act", 1), ("acting", torch, "multinomial", 1 / 4), ("learning", torch, "randperm", 1 / 8)],
)
def test_time_is_booked_to_the_part_that_spent_it(part, owner, name, per_step, monkeypatch):
    function, calls, ticks = getattr(owner, name), [], itertools.count()
    monkeypatch.setattr(owner, name, lambda *inputs: calls.append(1) or function(*inputs))
    monkeypatch.setattr(time, "perf_counter", lambda: len(calls) + 1e-9 * next(ticks))  # only that call takes time
    times = speed.time_script(rs_signpg, 2, num_envs=4, num_steps=2)
    expected = dict.fromkeys(["games", "acting", "learning"], 0) | dict.fromkeys([part, "total"], 1e6 * per_step)
    assert {key: times[key] for key in expected} == pytest.approx(expected, abs=1)


def test_our_evaluation_acts_on_the_peers_own_policy():
    policy = sb3_ppo.make_model(sb3_ppo.Settings(num_envs=2, our_network=True)).policy
    torch.nn.init.normal_(policy.action_net.weight)
    boards = (torch.rand(16, 10, 10, 4) < 0.1).byte()
    ours = ppo_baseline.think(sb3_ppo.AsOurNetwork(policy), boards, ppo_baseline.Args())[0]
    assert torch.allclose(ours, policy.get_distribution(boards.bool()).distribution.probs, atol=1e-6)
    assert ours.std(dim=0).min() > 0.001


def test_a_study_of_the_peer_gives_the_greedy_and_the_sampled_score_of_its_game(monkeypatch, tmp_path):
    def evaluate(network, args, greedy):
        return [{"return": 100 * greedy + args.seed + len(args.env_id)}] * args.eval_episodes

    monkeypatch.setattr(ppo_baseline, "evaluate", evaluate)
    trial = STUDIES["peer_search"][1]
    trial = trial._replace(settings=trial.settings | dict(num_envs=2, total_timesteps=64))
    found = measures.measure("peer_search", trial, "freeway", 3, tmp_path, "cpu")
    assert found == {"last": None, "eval": 110, "eval_sampled": 10}


def test_only_runs_at_the_defaults_count_towards_a_score():
    columns = ["name", "env_id", "protocol", "changed_flags", "global_step", "eval"]
    rows = [("rs", "asterix", "standard", "total_timesteps=2", 2, score) for score in (1, 3)]
    rows += [("rs", "asterix", "standard", "", 10, 5), ("rs", "asterix", "paper", "", 10, 99)]
    rows += [("rs", "asterix", "standard", "muon=False total_timesteps=2", 2, 99)]
    rows += [("ppo", "asterix", "standard", "", 10, 99), ("rs", "freeway", "standard", "", 10, 99)]
    assert time_to_score.evals_by_length(pd.DataFrame(rows, columns=columns), "rs", "asterix").to_dict() == {
        2: 2,
        10: 5,
    }


@pytest.mark.parametrize(
    "peers_eval, expected",
    [
        (60, ["60.0", "10M", "1,000 s", "0.50"]),
        (50, ["50.0", "2M", "200 s", "0.10"]),
        (95, ["95.0", "not reached", "", ""]),
        (float("nan"), [""] * 4),
    ],
)
def test_the_time_to_a_score_is_that_of_the_shortest_run_that_reaches_it(peers_eval, expected):
    row = time_to_score.game_row("asterix", pd.Series({2e6: 50, 1e7: 90}), peers_eval, ours=1e-4, peers=2e-4)
    assert list(map(str, row.values())) == ["Asterix", "2,000 s", "40.5", "2M", "200 s", "0.10", *expected]
