"""Flags as people type them, and the refusal of those that make no sense."""

import dataclasses
import re

import pytest
import torch
from helpers import GAMES, SCRIPTS, TINY, flags, over, read_json, train_tiny

import rs_signpg

MAY_BE_ZERO = {
    "seed",
    "eta",
    "gamma",
    "td_lambda",
    "gae_lambda",
    "epsilon_start",
    "epsilon_end",
    "exploration_fraction",
}
MAY_BE_ZERO |= {"feature_coef", "kl_coef", "vf_coef", "adv_coef", "ent_coef", "early_epochs"}


@pytest.mark.parametrize("text", ["1e7", "10_000_000", "10000000", "1E7", "10000000.0", " 1e7"])
def test_ten_million(text):
    steps = rs_signpg.checked(rs_signpg.parse_args(["--total-timesteps", text])).total_timesteps
    assert steps == 10_000_000 and type(steps) is int


@over(SCRIPTS)
def test_every_numeric_flag_refuses_nonsense(script, command, tmp_path):
    for field in dataclasses.fields(script.Args):
        if field.type in (int, float):
            values = ["-1", "nan", "inf", "1e30", *["1.5"] * (field.type is int)]
            for value in values + ["0"] * (field.name not in MAY_BE_ZERO):
                flag = f"--{field.name.replace('_', '-')}"
                code, _, err = command(script, "--runs-dir", tmp_path / "runs", f"{flag}={value}")
                assert code == 2 and flag in err and len(err.splitlines()) == 1, (flag, value, err)
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    "text, game",
    [("Breakout", "breakout"), ("MinAtar/Breakout-v1", "breakout"), (" freeway ", "freeway")]
    + [(name, "space_invaders") for name in ("SpaceInvaders", "space-invaders", "Space Invaders", "space_invaders")],
)
def test_names_of_games(text, game):
    assert rs_signpg.checked(rs_signpg.parse_args(["--env-id", text])).env_id == game


@pytest.mark.parametrize(
    "words, cause",
    [
        ("--env-id pong", ", ".join(GAMES)),
        ("--env-id MinAtar/Breakout-v0", "all six actions"),
        ("--num-envs 1000000000", "8,192"),
        ("--num-envs 8192 --num-steps 8192 --total-timesteps 1e9", "limit of 262,144"),
        ("--total-timesteps 100", "more than --total-timesteps"),
        ("--num-envs 1 --num-steps 2", "fewer than --num-minibatches"),
        ("--exp-name=", "--exp-name"),
        ("--exp-name " + "x" * 300, "--exp-name"),
        ("--device cuda", "--device cuda"),
        ("--device mps", "--device mps"),
    ],
)
def test_refusals_are_one_line_and_leave_nothing_behind(words, cause, command, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.mps, "is_available", lambda: False)
    code, _, err = command(rs_signpg, "--runs-dir", tmp_path / "runs", *words.split())
    assert code == 2 and cause in err and len(err.splitlines()) == 1
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("name", ["../../up", "a/b", "a\\b", "c:d", "two words", "..", "café", "=1|2%"])
def test_any_experiment_name_gives_a_portable_folder_inside_the_runs_folder(name, tmp_path):
    folder = train_tiny(rs_signpg, tmp_path, exp_name=name)
    assert list(tmp_path.iterdir()) == [folder] and re.fullmatch(r"[\w.%-]+", folder.name, re.ASCII)
    assert read_json(folder / "config.json")["settings"]["exp_name"] == name


def test_a_runs_folder_that_cannot_be_written_is_named_before_training(command, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(rs_signpg, "rollout", None)
    code, _, err = command(rs_signpg, *flags(**TINY, runs_dir=tmp_path / "file"))
    assert code == 1 and str(tmp_path / "file") in err and len(err.splitlines()) == 1


def test_auto_falls_back_to_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert rs_signpg.prepare(rs_signpg.Args(device="auto")).device == "cpu"


def test_no_finished_episode_is_said_in_words(command, tmp_path):
    settings = TINY | {"env_id": "freeway", "max_episode_steps": 100, "runs_dir": tmp_path}
    code, out, _ = command(rs_signpg, *flags(**settings))
    assert code == 0 and "Overall  no finished episode" in out and "Last     no finished episode" in out
    assert "(2 episodes, 2 capped)" in out
    assert read_json(next(tmp_path.glob("*/summary.json")))["overall"] is None
