"""The run folder: its records, resuming, and what happens when things go wrong."""

import errno
import itertools
import math
import os
import shutil
import signal
import sys

import pytest
import torch
from helpers import (
    GAMES,
    SCRIPTS,
    TINY,
    flags,
    logged_updates,
    over,
    read_csv,
    read_json,
    start,
    train_tiny,
    wait_until,
)

import rs_signpg
import sarsa_baseline

LONGER = TINY | {"total_timesteps": 6400, "num_minibatches": 1, "update_epochs": 1, "env_id": "breakout"}
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")


def assert_same_run(folder, other):
    assert (folder / "episodes.csv").read_bytes() == (other / "episodes.csv").read_bytes()
    untimed = {"seconds": 0, "charts/SPS": 0}
    assert [r | untimed for r in read_csv(folder / "metrics.csv")] == [
        r | untimed for r in read_csv(other / "metrics.csv")
    ]
    assert read_json(folder / "summary.json") | untimed == read_json(other / "summary.json") | untimed


def sabotage(monkeypatch, owner, name, call, action):
    """Do something just before the given call of a function."""
    function, calls = getattr(owner, name), itertools.count(1)

    def sabotaged(*inputs):
        if next(calls) == call:
            action(*inputs)
        return function(*inputs)

    monkeypatch.setattr(owner, name, sabotaged)


def fail_with(error):
    def action(*_):
        raise error

    return action


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train_tiny(rs_signpg, tmp_path_factory.mktemp("unbroken"), **LONGER)


@pytest.mark.parametrize("env_id", GAMES)
def test_the_records_are_plain_and_agree_with_each_other(env_id, tmp_path):
    folder = train_tiny(
        rs_signpg,
        tmp_path,
        env_id=env_id,
        num_minibatches=1,
        total_timesteps=2600,
        max_episode_steps=20,
        protocol="paper",
    )
    episodes = [{name: int(cell) for name, cell in row.items()} for row in read_csv(folder / "episodes.csv")]
    returns, summary = [episode["return"] for episode in episodes], read_json(folder / "summary.json")
    assert list(episodes[0]) == ["global_step", "return", "length", "truncated"] and len(episodes) > 100
    assert (summary["overall"], summary["last"]) == (sum(returns) / len(returns), sum(returns[-100:]) / 100)
    assert summary["capped_episodes"] == sum(episode["truncated"] for episode in episodes) > 0
    assert (summary["global_step"], summary["protocol"]) == (2560, "paper")
    metrics = read_csv(folder / "metrics.csv")
    assert len(metrics) == 40 and all(math.isfinite(float(cell)) for row in metrics for cell in row.values() if cell)
    config = read_json(folder / "config.json")
    assert config["format_version"] == 1 and config["changed"]["protocol"] == "paper" and "eta" not in config["changed"]
    assert (folder / "script.py").read_text(encoding="utf-8") == rs_signpg.SOURCE


@pytest.mark.parametrize(
    "script, settings",
    [(script, {"env_id": game}) for script, game in zip([*SCRIPTS, rs_signpg], GAMES)]
    + [(sarsa_baseline, {"env_id": "breakout", "returns": "differential"})],
)
def test_a_crash_resumes_to_the_same_bytes(script, settings, tmp_path, monkeypatch):
    settings = settings | {"total_timesteps": 1280, "seed": 0}
    whole = train_tiny(script, tmp_path / "whole", **settings)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        sabotage(patch, script.Run, "log", 12, fail_with(ZeroDivisionError))
        sabotage(patch, script.Games, "step", 7 * 16 + 1, lambda *_: patch.setattr(script, "CHECKPOINT_SECONDS", 99))
        patch.setattr(script, "CHECKPOINT_SECONDS", -1)  # so the last checkpoint is four updates older than the logs
        train_tiny(script, tmp_path / "broken", **settings)
    checkpoint = torch.load(tmp_path / "broken" / whole.name / "checkpoint.pt", weights_only=True)
    assert checkpoint["logs"]["metrics.csv"].count("\n") == 1 + 7 and logged_updates(tmp_path / "broken") == 11
    assert_same_run(train_tiny(script, tmp_path / "broken", **settings), whole)


@posix_only
@pytest.mark.parametrize("name, code", [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)])
def test_a_signal_loses_nothing_and_a_second_copy_is_refused(name, code, unbroken, command, tmp_path):
    words = flags(**LONGER, runs_dir=tmp_path)
    process = start("rs_signpg.py", *words)
    wait_until(lambda: logged_updates(tmp_path) >= 5, process)
    process.send_signal(signal.SIGSTOP)
    refusal = command(rs_signpg, *words)
    process.send_signal(getattr(signal, name))
    process.send_signal(signal.SIGCONT)
    _, err = process.communicate()
    assert refusal[0] == 1 and "already running" in refusal[2]
    assert process.returncode == code and "Traceback" not in err
    updates = logged_updates(tmp_path)
    code, out, _ = command(rs_signpg, *words)
    assert code == 0 and (name == "SIGKILL" or f"resuming at step {64 * updates:,}\n" in out)
    assert_same_run(tmp_path / unbroken.name, unbroken)


def test_a_disk_that_fills_during_a_checkpoint_keeps_the_one_before(unbroken, command, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(rs_signpg, "CHECKPOINT_SECONDS", -1)
        sabotage(patch, os, "fsync", 9, fail_with(OSError(errno.ENOSPC, "No space left on device")))
        code, _, err = command(rs_signpg, *flags(**LONGER, runs_dir=tmp_path))
    assert code == 1 and "No space left" in err and len(err.splitlines()) == 1
    assert "resuming at step 192" in command(rs_signpg, *flags(**LONGER, runs_dir=tmp_path))[1]
    assert_same_run(tmp_path / unbroken.name, unbroken)


def test_ctrl_c_during_evaluation_loses_no_training(command, tmp_path, monkeypatch):
    words = flags(**TINY, runs_dir=tmp_path)
    sabotage(monkeypatch, rs_signpg, "evaluate", 1, lambda *_: signal.raise_signal(signal.SIGINT))
    assert command(rs_signpg, *words)[0] == 130 and not list(tmp_path.glob("*/summary.json"))
    code, out, _ = command(rs_signpg, *words)
    assert code == 0 and "resuming at step 256" in out


@over(SCRIPTS)
def test_a_run_that_is_not_finite_stops_and_keeps_its_last_good_checkpoint(script, command, tmp_path, monkeypatch):
    monkeypatch.setattr(script, "CHECKPOINT_SECONDS", -1)
    poison = lambda optimizer, *_: optimizer.moments["head.bias"].fill_(math.nan)  # noqa: E731
    later = getattr(script.Args, "num_minibatches", TINY["num_steps"]) * getattr(script.Args, "update_epochs", 1)
    steps = later + getattr(script.Args, "num_minibatches", 0) * getattr(script.Args, "early_epochs", 0)
    sabotage(monkeypatch, script.Optimizer, "step", steps + later, poison)  # an update's last: its losses are finite
    code, _, err = command(script, *flags(**TINY, runs_dir=tmp_path))
    assert code == 1 and "not finite" in err and len(err.splitlines()) == 1
    (folder,) = tmp_path.iterdir()
    checkpoint = torch.load(folder / "checkpoint.pt", weights_only=True)
    assert checkpoint["optimizer_steps"] == steps and checkpoint["network"]["head.bias"].isfinite().all()
    assert not (folder / "summary.json").exists()


def test_a_finished_run_is_left_alone(command, tmp_path):
    words = flags(**TINY, runs_dir=tmp_path)
    _, first, _ = command(rs_signpg, *words)
    stamps = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/*")}
    code, second, _ = command(rs_signpg, *words)
    assert code == 0 and "already finished" in second and second.splitlines()[-3:] == first.splitlines()[-3:]
    assert stamps == {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/*")}


def test_a_damaged_checkpoint_is_named_and_nothing_is_overwritten(unbroken, command, tmp_path):
    folder = shutil.copytree(unbroken, tmp_path / unbroken.name, ignore=shutil.ignore_patterns("summary.json"))
    (folder / "checkpoint.pt").write_bytes(b"half a file")
    code, _, err = command(rs_signpg, *flags(**LONGER, runs_dir=tmp_path))
    assert code == 1 and "checkpoint.pt" in err and len(err.splitlines()) == 1
    assert (folder / "episodes.csv").read_bytes() == (unbroken / "episodes.csv").read_bytes()


def test_the_fingerprint_follows_the_script_and_the_settings_that_matter(monkeypatch):
    def fingerprint(*words):
        return rs_signpg.run_folder(rs_signpg.checked(rs_signpg.parse_args(list(words)))).name.split("__")[-1]

    plain = fingerprint()
    assert plain == fingerprint(
        "--seed", "2", "--env-id", "freeway", "--threads", "2", "--track", "--eta", f"{rs_signpg.Args.eta:e}"
    )
    changed = [fingerprint("--eta", "0.06"), fingerprint("--protocol", "paper"), fingerprint("--no-improved-sampling")]
    monkeypatch.setattr(rs_signpg, "SOURCE", rs_signpg.SOURCE + "# edited\n")
    assert len({plain, *changed, fingerprint()}) == 5


def test_a_script_saved_by_a_windows_editor_is_the_same_script(unbroken, tmp_path):
    (tmp_path / "rs_signpg.py").write_text(rs_signpg.SOURCE, encoding="utf-8-sig", newline="\r\n")
    out, _ = start("rs_signpg.py", *flags(**LONGER, runs_dir=unbroken.parent), cwd=tmp_path).communicate()
    assert f"{unbroken} is already finished" in out
