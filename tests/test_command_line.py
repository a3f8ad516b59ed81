"""Flags as people type them, and the refusal of those that make no sense."""

import os
import re
import subprocess
import typing

import pytest
import torch
from helpers import GAMES, SCRIPTS, TINY, fail_with, flags, over, posix_only, read_json, start, train_tiny

import rs_signpg

MAY_BE_ZERO = "seed eta tau anchor gamma td_lambda gae_lambda epsilon_start epsilon_end exploration_fraction"
MAY_BE_ZERO += " feature_coef kl_coef vf_coef adv_coef ent_coef anneal_power"


@pytest.fixture
def parse(command, monkeypatch):
    """The settings that a command line would train with."""
    parsed = []
    monkeypatch.setattr(rs_signpg, "train", lambda args: parsed.append(rs_signpg.checked(args)) or {})
    return lambda *words: command(rs_signpg, *words)[0] == 0 and parsed.pop()


@pytest.mark.parametrize("text", ["1e7", "10_000_000", "10000000", "1E7", "10000000.0", " 1e7"])
def test_ten_million(text, parse):
    args = parse("--total-timesteps", text, "--save-every", text)
    assert [(steps, type(steps)) for steps in (args.total_timesteps, args.save_every)] == [(10_000_000, int)] * 2


@over(SCRIPTS)
def test_every_numeric_flag_refuses_nonsense(script, command, tmp_path):
    kinds = {name: (kind, *typing.get_args(kind)) for name, kind in typing.get_type_hints(script.Args).items()}
    numeric = {name: int in kind for name, kind in kinds.items() if {int, float} & set(kind)}
    assert {"seed", "save_every", "eval_episodes", "gamma"} < numeric.keys()
    for name, is_whole in numeric.items():
        flag = f"--{name.replace('_', '-')}"
        for value in ["-1", "nan", "inf", "1e30", *["1.5"] * is_whole, *["0"] * (name not in MAY_BE_ZERO.split())]:
            with pytest.raises(ValueError, match=name):
                script.checked(script.Args(**{name: float(value)}))
        code, _, err = command(script, "--runs-dir", tmp_path / "runs", f"{flag}={value}")
        assert code == 2 and flag in err and len(err.splitlines()) == 1, (flag, value, err)
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    "text, game",
    [("Breakout", "breakout"), ("MinAtar/Breakout-v1", "breakout"), (" freeway ", "freeway")]
    + [(name, "space_invaders") for name in ("SpaceInvaders", "space-invaders", "Space Invaders", "space_invaders")],
)
def test_names_of_games(text, game, parse):
    assert parse("--env-id", text).env_id == game


def test_switches_as_a_wandb_sweep_writes_them(parse):
    assert parse("--muon=False", "--improved_sampling=False") == parse("--no-muon", "--no-improved-sampling") != parse()
    assert parse("--tensorboard=True").tensorboard and parse("--exp-name", "muon=True").exp_name == "muon=True"


@pytest.mark.parametrize(
    "words, cause",
    [
        ("--env-id pong", ", ".join(GAMES)),
        ("--env-id MinAtar/Breakout-v0", "all six actions"),
        ("--num-envs 1000000000", "8192"),
        ("--num-envs 8192 --num-steps 8192 --total-timesteps 1e9", "262,144"),
        ("--total-timesteps 100", "--total-timesteps"),
        ("--num-envs 1 --num-steps 2", "--num-minibatches"),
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


@pytest.mark.parametrize("name", ["../../up", "a\\b c:d", "..", "café =1|2%"])
def test_any_experiment_name_gives_a_portable_folder_inside_the_runs_folder(name, tmp_path):
    folder = train_tiny(rs_signpg, tmp_path, exp_name=name)
    assert list(tmp_path.iterdir()) == [folder] and re.fullmatch(r"[\w.%-]+", folder.name, re.ASCII)
    assert read_json(folder / "config.json")["settings"]["exp_name"] == name


def test_a_runs_folder_that_cannot_be_written_is_named_before_training(command, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(rs_signpg, "rollout", None)
    code, _, err = command(rs_signpg, *flags(**TINY, runs_dir=tmp_path / "file"))
    assert code == 1 and str(tmp_path / "file") in err and len(err.splitlines()) == 1


@pytest.mark.parametrize("has_cuda, device", [(False, "cpu"), (True, "cuda")])
def test_auto_takes_cuda_if_there_is_one(has_cuda, device, parse, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_cuda)
    assert parse("--device", "auto").device == device


def test_no_finished_episode_is_said_in_words(command, tmp_path):
    settings = TINY | {"env_id": "freeway", "max_episode_steps": 100, "runs_dir": tmp_path}
    code, out, _ = command(rs_signpg, *flags(**settings))
    shown = dict(line.split(maxsplit=1) for line in out.splitlines())
    assert code == 0 and shown["overall"] == shown["last"] == "no finished episode" and "None" not in out
    assert shown["eval_capped_episodes"] == "2" and read_json(next(tmp_path.glob("*/summary.json")))["overall"] is None


@pytest.mark.parametrize("allocate", [lambda *_: torch.empty(10**15), lambda *_: bytearray(10**15)])
def test_running_out_of_memory_is_one_line(allocate, command, tmp_path, monkeypatch):
    monkeypatch.setattr(rs_signpg, "losses", allocate)
    code, _, err = command(rs_signpg, *flags(**TINY, runs_dir=tmp_path))
    assert code == 1 and "memory" in err.lower() and len(err.splitlines()) == 1


@pytest.mark.parametrize("bug", [ValueError("shapes differ"), RuntimeError("shapes differ"), KeyError("targets")])
def test_a_bug_in_a_users_copy_keeps_its_traceback(bug, command, tmp_path, monkeypatch):
    monkeypatch.setattr(rs_signpg, "losses", fail_with(bug))
    with pytest.raises(type(bug)):
        command(rs_signpg, *flags(**TINY, runs_dir=tmp_path))


@posix_only
def test_output_into_a_closed_pipe_ends_quietly(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    process = start("rs_signpg.py", *flags(**TINY, runs_dir=tmp_path), stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (process.communicate()[1], process.returncode) == ("", 141)
