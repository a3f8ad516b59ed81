"""What users stored opens whole, in every released format. Never rewrite a file in data/: add one for a new format."""

import runpy
import sys
import zipfile

import pytest
from helpers import ROOT, read_csv, read_json
from minatar import Environment

from benchmark import evaluate, report, trust, watch
from benchmark.agent import load_agent

DATA = ROOT / "tests" / "data"


@pytest.fixture(params=["format-1", "format-1-unfinished", "format-2", "format-2-unfinished"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setattr(trust, "HOME", tmp_path)  # as when installed, with no repository or old script at hand
    zipfile.ZipFile(DATA / f"{request.param}.zip").extractall(tmp_path / "runs")
    return next((tmp_path / "runs").iterdir())


def finish(folder, runs_dir, monkeypatch):
    config = read_json(folder / "config.json")
    settings = config["changed"] | {name: config["settings"][name] for name in ("env_id", "seed", "exp_name")}
    monkeypatch.setattr(
        sys, "argv", ["script.py", f"--runs-dir={runs_dir}", *(f"--{k}={v}" for k, v in settings.items())]
    )
    runpy.run_path(str(folder / "script.py"), run_name="__main__")


def test_a_stored_run_is_finished_by_its_own_script_and_reported(folder, command, tmp_path, monkeypatch, capsys):
    if not (folder / "summary.json").exists():
        stored = read_csv(folder / "metrics.csv")
        finish(folder, folder.parent, monkeypatch)
        assert f"at step {stored[-1]['global_step']}\n" in capsys.readouterr().out.replace(",", "")
        rows = read_csv(folder / "metrics.csv")
        assert len(rows) > len(stored) and rows[: len(stored)] == stored  # with their seconds: nothing was redone
    monkeypatch.setattr(report, "write_figures", lambda *_: None)
    assert command(report, folder, "--out", tmp_path, "--export")[0] == 0 and (tmp_path / "standard_iqm.md").exists()
    (row,), summary = read_csv(tmp_path / "runs.csv"), read_json(folder / "summary.json")
    expected = [summary["overall"], summary["last"], summary.get("eval_sampled", summary["eval"])]
    assert [float(row[name]) for name in ("overall", "last", "eval_sampled")] == pytest.approx(expected, abs=1e-4)
    assert (row["eval"] == "") == ("eval_sampled" not in summary) and len(read_csv(tmp_path / "curves.csv")) == 50


def test_a_stored_agent_is_loaded_watched_and_evaluated(folder, command, tmp_path):
    thought = load_agent(folder).inspect(Environment("breakout").state())
    assert [x.shape for x in thought] == [(3,), (3,), (128,), (3,), (3,)] and thought.policy.sum() == pytest.approx(1)
    assert command(watch, folder, "--out", tmp_path / "play.gif")[0] == 0
    code, out, _ = command(evaluate, folder, "--episodes", 5, "--policies", "pi", "improved", "q", "--etas", 1)
    assert code == 0 and out.count("(5 episodes") == 3


def test_format_1_records_give_their_eval_as_the_sampled_one(command, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "write_figures", lambda *_: None)
    assert command(report, DATA / "format-1-runs.csv", "--out", tmp_path, "--export")[0] == 0
    (old,), (new,) = read_csv(DATA / "format-1-runs.csv"), read_csv(tmp_path / "runs.csv")
    renamed = {name.replace("eval", "eval_sampled"): cell for name, cell in old.items()}
    assert new == renamed | {"eval": "", "eval_episodes": "", "eval_capped_episodes": ""}
