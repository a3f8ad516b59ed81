"""The run folder: its records, resuming, and what happens when things go wrong."""

import math
import os
import shutil
import signal

import pytest
import torch
from helpers import (
    GAMES,
    SCRIPTS,
    TINY,
    assert_same_run,
    before_call,
    crash,
    fail_with,
    flags,
    has_checkpoint,
    over,
    posix_only,
    read_checkpoint,
    read_csv,
    read_json,
    slow_clock,
    start,
    train_tiny,
    wait_until,
)

import rs_signpg
import sarsa_baseline

LONGER = TINY | {"total_timesteps": 2560, "num_minibatches": 1, "env_id": "breakout"}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train_tiny(rs_signpg, tmp_path_factory.mktemp("unbroken"), **LONGER)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("env_id, protocol", list(zip(GAMES, ["paper", "standard"] * 3)))
def test_the_records_are_plain_and_agree_with_each_other(env_id, protocol, tmp_path):
    settings = {"num_envs": 20, "num_minibatches": 1, "total_timesteps": 2600, "max_episode_steps": 20}
    folder = train_tiny(rs_signpg, tmp_path, env_id=env_id, protocol=protocol, **settings)
    episodes = [{name: int(cell) for name, cell in row.items()} for row in read_csv(folder / "episodes.csv")]
    returns, summary = [episode["return"] for episode in episodes], read_json(folder / "summary.json")
    assert list(episodes[0]) == ["global_step", "return", "length", "truncated"] and len(episodes) > 100
    assert (summary["overall"], summary["last"]) == (sum(returns) / len(returns), sum(returns[-100:]) / 100)
    assert summary["capped_episodes"] == sum(episode["truncated"] for episode in episodes) > 0
    assert (summary["global_step"], summary["protocol"], summary["episodes"]) == (2560, protocol, len(episodes))
    metrics = read_csv(folder / "metrics.csv")
    assert len(metrics) == 8 and all(math.isfinite(float(cell)) for row in metrics for cell in row.values() if cell)
    latest = [episode["length"] for episode in episodes if episode["global_step"] > 2240]
    assert float(metrics[-1]["charts/episodic_length"]) == pytest.approx(sum(latest) / len(latest))
    config = read_json(folder / "config.json")
    rules = {"paper": (0, False), "standard": (0.1, True)}[protocol]
    assert (config["sticky_action_prob"], config["difficulty_ramping"]) == rules
    assert config["changed"]["num_envs"] == 20 and not {"eta", "env_id", "runs_dir"} & config["changed"].keys()
    assert (folder / "script.py").read_text(encoding="utf-8") == rs_signpg.SOURCE and not config["patched"]


def test_the_summary_keeps_the_two_evaluations_apart(tmp_path, monkeypatch):
    def evaluate(network, args, greedy):
        return [{"return": 7, "truncated": 1}] if greedy else [{"return": 3, "truncated": 0}] * 2

    monkeypatch.setattr(rs_signpg, "evaluate", evaluate)
    summary = read_json(train_tiny(rs_signpg, tmp_path) / "summary.json")
    parts = ("", "_episodes", "_capped_episodes")
    assert [summary[name + part] for name in ("eval", "eval_sampled") for part in parts] == [7, 1, 1, 3, 2, 0]


@pytest.mark.parametrize(
    "script, settings",
    [(script, {"env_id": game}) for script, game in zip([*SCRIPTS, rs_signpg], GAMES)]
    + [(sarsa_baseline, {"env_id": "breakout", "returns": "differential"}), (rs_signpg, {"muon": False})],
)
def test_a_crash_resumes_to_the_same_bytes(script, settings, tmp_path, capsys):
    settings = settings | {"num_steps": 8, "total_timesteps": 256, "max_episode_steps": 17, "seed": 0}
    whole = train_tiny(script, tmp_path / "whole", **settings)
    crash(script, tmp_path / "broken", update=7, **settings)
    assert_same_run(train_tiny(script, tmp_path / "broken", **settings), whole)
    assert "starts at step 160\n" in capsys.readouterr().out


@posix_only
@pytest.mark.parametrize("name, code", [("SIGINT", 130), ("SIGKILL", -9)])
def test_a_signal_changes_no_result_and_a_second_copy_is_refused(name, code, unbroken, command, tmp_path):
    words = flags(**LONGER, runs_dir=tmp_path)
    process = start("rs_signpg.py", *words, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_until(lambda: has_checkpoint(tmp_path), process)
    process.send_signal(signal.SIGSTOP)
    refusal = command(rs_signpg, *words)
    process.send_signal(getattr(signal, name))
    process.send_signal(signal.SIGCONT)
    _, err = process.communicate()
    assert refusal[0] == 1 and "already running" in refusal[2]
    assert f"delete {tmp_path / unbroken.name / 'lock'}" in refusal[2]  # for a lock that a dead node left behind
    assert process.returncode == code and len(err.splitlines()) == (name == "SIGINT")
    code, out, _ = command(rs_signpg, *words)
    assert code == 0 and "starts at step 64\n" in out
    assert_same_run(tmp_path / unbroken.name, unbroken)


@posix_only
def test_a_disk_that_fills_during_a_checkpoint_keeps_the_one_before(unbroken, command, tmp_path, monkeypatch):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with monkeypatch.context() as patch:
        slow_clock(patch, 30)
        shrink = lambda *_: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))  # noqa: E731
        before_call(patch, rs_signpg.Run, "log", 4, shrink)
        try:
            code, _, err = command(rs_signpg, *flags(**LONGER, runs_dir=tmp_path))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert code == 1 and "File too large" in err and len(err.splitlines()) == 1
    assert "starts at step 192" in command(rs_signpg, *flags(**LONGER, runs_dir=tmp_path))[1]
    assert_same_run(tmp_path / unbroken.name, unbroken)


def test_a_crash_between_a_checkpoint_and_its_records_loses_none(unbroken, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        before_call(patch, os, "replace", 7, fail_with(KeyboardInterrupt))  # just after the last checkpoint.pt
        train_tiny(rs_signpg, tmp_path, **LONGER)
    assert len(read_csv(tmp_path / unbroken.name / "metrics.csv")) == 1
    assert_same_run(train_tiny(rs_signpg, tmp_path, **LONGER), unbroken)


@over(SCRIPTS)
def test_a_run_that_is_not_finite_stops_and_keeps_its_last_good_checkpoint(script, command, tmp_path, monkeypatch):
    slow_clock(monkeypatch, 30)
    before_call(monkeypatch, script.Run, "log", 3, lambda run, _: run.state["network"].head.bias.data.fill_(math.nan))
    code, _, err = command(script, *flags(**TINY, runs_dir=tmp_path))
    assert code == 1 and "not finite" in err and len(err.splitlines()) == 1
    (folder,) = tmp_path.iterdir()
    assert read_checkpoint(folder)["network"]["head.bias"].isfinite().all()
    assert len(read_csv(folder / "metrics.csv")) == 2 and not (folder / "summary.json").exists()


def test_an_operator_that_gives_nan_stops_the_run(command, tmp_path, monkeypatch):
    monkeypatch.setattr(rs_signpg, "improve", lambda logits, *_: logits * math.nan)
    code, _, err = command(rs_signpg, *flags(**TINY, runs_dir=tmp_path))
    assert code == 1 and "nan" in err and len(err.splitlines()) == 1


@pytest.mark.parametrize("missing", ["nothing", "checkpoint.pt"])
def test_a_finished_run_is_left_as_it_is(missing, unbroken, command, tmp_path):
    folder = shutil.copytree(unbroken, tmp_path / unbroken.name, ignore=shutil.ignore_patterns(missing))
    before = contents(folder)
    code, out, _ = command(rs_signpg, *flags(**LONGER, runs_dir=tmp_path))
    assert code == 0 and "is finished" in out and contents(folder) == before
    assert out.split()[-1] == f"{read_json(folder / 'summary.json')['eval_sampled']:.2f}"


@pytest.mark.parametrize("name", ["summary.json", "config.json", "episodes.csv", "metrics.csv", "script.py"])
def test_the_same_command_repairs_a_file_that_was_cut_short(name, unbroken, tmp_path):
    folder = shutil.copytree(unbroken, tmp_path / unbroken.name)
    os.truncate(folder / name, 60)
    train_tiny(rs_signpg, tmp_path, **LONGER)
    assert contents(folder) == contents(unbroken)


@pytest.mark.parametrize("damage", [lambda x: x[:1000], lambda x: x[:50_000] + bytes(100) + x[50_100:]])
def test_a_damaged_checkpoint_is_named_and_nothing_is_overwritten(damage, unbroken, command, tmp_path):
    folder = shutil.copytree(unbroken, tmp_path / unbroken.name, ignore=shutil.ignore_patterns("summary.json"))
    (folder / "checkpoint.pt").write_bytes(damage((folder / "checkpoint.pt").read_bytes()))
    before = contents(folder)
    code, _, err = command(rs_signpg, *flags(**LONGER, runs_dir=tmp_path))
    assert code == 1 and str(folder / "checkpoint.pt") in err and len(err.splitlines()) == 1
    assert contents(folder) == before


def test_snapshots_hold_the_weights_at_their_step_and_change_nothing(unbroken, tmp_path):
    folder = train_tiny(rs_signpg, tmp_path, **LONGER, save_every=850)
    assert {path.name for path in folder.glob("snap*")} == {f"snapshot-{step}.pt" for step in (896, 1728, 2560)}
    first, last = (torch.load(folder / f"snapshot-{step}.pt", weights_only=True)["network"] for step in (896, 2560))
    torch.testing.assert_close(last, read_checkpoint(unbroken)["network"])
    assert folder.name == unbroken.name and not first["head.weight"].equal(last["head.weight"])


def test_init_from_starts_from_those_weights_and_is_told_apart_by_them(tmp_path):
    parent = train_tiny(rs_signpg, tmp_path / "parent", save_every=128)
    still = {"learning_rate": 1e-12, "muon_learning_rate": 1e-12, "seed": 2}
    child = train_tiny(rs_signpg, tmp_path, init_from=parent, **still)
    weights = [read_checkpoint(folder)["network"] | {"spread": 0} for folder in (parent, child)]
    torch.testing.assert_close(*weights)
    assert train_tiny(rs_signpg, tmp_path, init_from=parent / "snapshot-256.pt", **still) == child
    shutil.copy(parent / "snapshot-128.pt", parent / "snapshot-256.pt")
    assert train_tiny(rs_signpg, tmp_path, init_from=parent / "snapshot-256.pt", **still) != child


@pytest.mark.parametrize("suffix, cause", [("", "size mismatch"), ("-nowhere", "missing")])
def test_init_from_refuses_what_does_not_fit(suffix, cause, unbroken, command, tmp_path):
    code, _, err = command(rs_signpg, *flags(**TINY, init_from=f"{unbroken}{suffix}", runs_dir=tmp_path))
    assert code == 1 and cause in err and len(err.splitlines()) == 1 and not list(tmp_path.iterdir())


def test_the_seed_reaches_the_network_too(tmp_path):
    still = {"learning_rate": 1e-12, "muon_learning_rate": 1e-12}
    first, second = (read_checkpoint(train_tiny(rs_signpg, tmp_path, seed=x, **still))["network"] for x in (0, 1))
    assert not torch.allclose(first["head.weight"], second["head.weight"])
