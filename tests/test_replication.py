"""The studies of the paper: their set-up, their measures, their records and their tables."""

import shlex
from dataclasses import asdict
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT, SCRIPTS, TINY, over, read_checkpoint, read_csv, train_tiny

import ppo_baseline
import rs_signpg
from benchmark.agent import load_agent
from benchmark.dev import experiments, features, graphed, measures, replicate, replication_page
from benchmark.dev.experiments import STUDIES, Experiment


@pytest.mark.parametrize("network, filters, width", [("dae", 32, 256), ("dae-wide", 128, 1024)])
def test_the_dae_networks_have_two_convolutions_and_a_layer(network, filters, width):
    weights = ppo_baseline.Network(4, 5, network).state_dict()
    shapes = [tuple(x.shape) for name, x in weights.items() if name.endswith("weight")]
    assert shapes == [(filters, 4, 3, 3), (filters, filters, 3, 3), (width, 36 * filters), (6, width)]


@over([rs_signpg, ppo_baseline])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_graphed_trainer_learns_what_the_script_does(script, device, tmp_path):
    if not getattr(torch, device).is_available():
        pytest.skip("no such device")
    settings = experiments.LIKELY[script.__name__] | TINY | dict(num_minibatches=2, env_id="breakout", device=device)
    folder = train_tiny(script, tmp_path, **settings)
    agent, games = graphed.train_graphed(script, script.Args(**settings))
    assert [x["length"] for x in games.episodes] == [int(x["length"]) for x in read_csv(folder / "episodes.csv")]
    ours, theirs = agent.network.head.weight.cpu(), read_checkpoint(folder)["network"]["head.weight"]
    assert (ours - theirs).norm() < (0.001 if device == "cpu" else 0.02) * theirs.norm()


def test_stored_weights_of_the_minatar_network_keep_their_names():
    assert list(rs_signpg.Network(4, 5, "minatar").trunk.state_dict()) == ["0.weight", "0.bias", "3.weight", "3.bias"]


@over(SCRIPTS)
@pytest.mark.parametrize("power", [0, 1])
def test_the_step_sizes_fall_by_the_power_asked_for(script, power, tmp_path):
    checkpoint, args = read_checkpoint(train_tiny(script, tmp_path, anneal_power=power)), script.Args()
    steps = [checkpoint[name]["param_groups"][0]["lr"] for name in ("adam", "muon")]  # of the last update of four
    assert steps == pytest.approx([args.learning_rate / 4**power, args.muon_learning_rate / 4**power])


@pytest.mark.parametrize("anneal_clip, expected", [(True, [0.4, 0.3, 0.2, 0.1]), (False, [0.4] * 4)])
def test_the_clip_falls_linearly_if_asked(anneal_clip, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(ppo_baseline, "losses", losses := mock.Mock(wraps=ppo_baseline.losses))
    monkeypatch.setattr(ppo_baseline, "describe", lambda *_: [])  # a mock is not code that can be hashed
    train_tiny(ppo_baseline, tmp_path, clip_coef=0.4, anneal_clip=anneal_clip, num_minibatches=1)
    assert [call.args[2] for call in losses.call_args_list] == pytest.approx(expected)


@over([rs_signpg, ppo_baseline])
def test_the_pages_commands_select_the_tables_set_up(script, command, monkeypatch):
    lines = (ROOT / "docs" / "replication.md").read_text("utf-8").splitlines()
    [line] = [line for line in lines if line.startswith(f"python {script.__name__}.py")]
    monkeypatch.setattr(script, "train", train := mock.Mock(return_value={}))
    command(script, *shlex.split(line)[2:])
    [settings] = [x.settings for x in STUDIES["table"] if x.script == script.__name__]
    assert asdict(script.checked(*train.call_args.args)) == asdict(script.checked(script.Args(**settings)))


@pytest.mark.parametrize("script", experiments.LIKELY)
def test_the_path_leads_from_the_likely_set_up_to_the_defaults(script):
    first, *_, last = (x.settings for x in STUDIES["path"] if x.script == script)
    assert first == experiments.LIKELY[script] | experiments.FEWER_COPIES | experiments.SHORT
    assert last == experiments.SHORT


def test_fixed_games_replay_their_seeds_in_every_episode_and_on_every_stream():
    def episodes(count, stream):
        games = measures.with_game_seeds(rs_signpg.Games, count)(rs_signpg.Args(max_episode_steps=30), 4, stream)
        boards = []
        for step in range(60):
            boards.append(games.observe())
            games.step(torch.full((4, 1), 1 + step % 2))
        return {x.numpy().tobytes() for half in torch.stack(boards).split(30) for x in half.unbind(1)}

    assert [len(episodes(count, 0)) for count in (1, 2, 0)] == [1, 2, 8]
    assert episodes(2, 0) == episodes(2, 5) and not episodes(0, 5) & episodes(2, 0)


def test_effective_dimension_runs_from_the_rank_to_the_number_of_boards_whatever_the_scale():
    even = torch.eye(3).repeat(10, 1) @ torch.randn(3, 8)
    rare = torch.cat([even[:-1], torch.randn(1, 8)])  # one board has a direction to itself
    assert [features.effective_dimension(x) for x in (even, even / 1000, rare)] == pytest.approx([3, 3, 30], rel=1e-3)


def test_playing_out_finishes_running_episodes_until_the_budget_is_filled(tmp_path, monkeypatch):
    settings = {
        "num_envs": 1,
        "num_steps": 2496,
        "total_timesteps": 2496,
        "max_episode_steps": 3000,
        "eval_episodes": 1,
    }
    monkeypatch.setattr(ppo_baseline, "evaluate", lambda *_: [])
    folder = train_tiny(ppo_baseline, tmp_path, env_id="freeway", network="minatar", **settings)
    agent = load_agent(folder, script=ppo_baseline)
    with mock.patch.object(agent.script.Games, "step", autospec=True, side_effect=agent.script.Games.step) as step:
        found = measures.played_out(agent, measures.stored_games(agent, folder))
    games = step.call_args.args[0]
    assert read_csv(folder / "episodes.csv") == [] and step.call_count == 5 and games.episodes[0]["length"] == 2501
    assert found == dict.fromkeys(["overall_played_out", "last_played_out"], games.episodes[0]["return"])


def test_the_command_records_each_run_once_and_names_a_failure(tmp_path, command, monkeypatch):
    good, bad = (Experiment("rs_signpg", str(x), TINY | {"eta": x}, ["breakout"], [7], game_seeds=1) for x in (1, -1))
    monkeypatch.setitem(STUDIES, "seeds", [bad, good])
    words = ["seeds", "--workers", 1, "--runs-dir", tmp_path / "runs", "--records", tmp_path / "mine.csv"]
    code, out, _ = command(replicate, *words)
    [row] = read_csv(tmp_path / "mine.csv")
    assert code == 2 and "FAILED" in out and row["label"] == "1"
    assert row["seen_q"] and row["unseen_improved_sampled"] and float(row["effective_dimension"]) > 1
    monkeypatch.setitem(STUDIES, "seeds", [good])
    assert command(replicate, *words)[:2] == (0, f"1 runs, 1 of them already in {tmp_path / 'mine.csv'}\n")


@pytest.mark.parametrize("words", [[], ["tabel"], ["table", "--seeds", 9], ["table", "--workers", 0]])
def test_the_command_refuses_what_it_cannot_run(words, command):
    code, _, err = command(replicate, *words)
    assert code == 2 and err


def test_every_record_is_of_an_experiment_as_it_is_defined_today():
    recorded = replicate.read_results(replicate.RECORDS)[replicate.KEY].itertuples(index=False, name=None)
    assert set() < set(recorded) <= {task.key() for task in replicate.tasks_of(STUDIES)}


def test_the_table_gives_the_ratio_with_its_interval():
    scores = np.array([2, 4, 8, 1, 2, 4.0])
    runs = {"env_id": "asterix", "script": ["rs_signpg"] * 3 + ["ppo_baseline"] * 3}
    table = replication_page.table_1(pd.DataFrame(runs | {"overall_played_out": scores, "last_played_out": scores}))
    # In logs to base 2, the difference is 1 ± 2.776 * sqrt(2 / 3).
    assert table.cells()[1][2:] == ["7.4", "2.3 ± 3.8", "14.5", "4.7 ± 7.6", "1.96", "2.00 (0.42 to 9.63)", "3, 3"]
    assert table.cells()[2][2:] == ["12.1", "", "28.6", "", "2.36", "", "0, 0"]
