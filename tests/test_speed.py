"""The speed benchmark compares like with like, and books time where it is spent. No test here judges a time."""

import itertools
import time
from collections import Counter

import pytest
import torch
from minatar import Environment

import rs_signpg
from benchmark.dev import speed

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
