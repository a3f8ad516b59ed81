"""A run folder of every released format opens whole. Never rewrite the files in data/: add one for a new format."""

import runpy
import sys
import zipfile

import pytest
from helpers import ROOT, read_csv, read_json

from benchmark import report, watch


@pytest.fixture(params=sorted((ROOT / "tests" / "data").glob("format-*.zip")), ids=lambda path: path.stem)
def folder(request, tmp_path):
    zipfile.ZipFile(request.param).extractall(tmp_path / "runs")
    return next((tmp_path / "runs").iterdir())


def test_a_stored_run_is_reported_and_watched(folder, command, tmp_path):
    assert command(report, folder, "--out", tmp_path, "--export")[0] == 0
    (row,) = read_csv(tmp_path / "runs.csv")
    assert float(row["overall"]) == pytest.approx(read_json(folder / "summary.json")["overall"], abs=1e-4)
    assert command(watch, folder, "--out", tmp_path / "play.gif")[0] == 0


def test_a_stored_run_resumes_with_its_own_script(folder, monkeypatch, capsys):
    config, episodes = read_json(folder / "config.json"), (folder / "episodes.csv").read_bytes()
    settings = config["changed"] | {name: config["settings"][name] for name in ("env_id", "seed", "exp_name")}
    (folder / "summary.json").unlink()
    words = [f"--{name}={value}" for name, value in (settings | {"runs_dir": folder.parent}).items()]
    monkeypatch.setattr(sys, "argv", ["script.py", *words])
    runpy.run_path(str(folder / "script.py"), run_name="__main__")
    assert "resuming at step 256" in capsys.readouterr().out and (folder / "summary.json").exists()
    assert (folder / "episodes.csv").read_bytes() == episodes
