"""The report and its records, on run folders with known contents."""

import csv
import json
import re

import numpy as np
import pytest
from helpers import read_csv, read_json, train_tiny
from PIL import Image

import rs_signpg
from benchmark import aggregates, curves, report
from benchmark.experiments import group
from benchmark.folders import read_curve
from benchmark.records import read_records

NASTY = "=1+1 a_b|c 50% $x^{2}$ <b>&"


def write_run(
    runs, score, seed, fingerprint="1234e56789", name="mine", env_id="asterix", protocol="standard", **changed
):
    folder = runs / f"{env_id}__{len(name)}__{seed}__{fingerprint}"
    folder.mkdir(parents=True)
    settings = {"exp_name": name, "env_id": env_id, "seed": seed, "protocol": protocol}
    config = {"format_version": 1, "fingerprint": fingerprint, "settings": settings, "changed": changed}
    summary = {
        "global_step": 5000,
        "overall": score and score / 2,
        "last": score,
        "eval": score or 0.0,
        "seconds": 10.5,
    }
    summary |= {"capped_episodes": 0, "eval_episodes": 32, "eval_capped_episodes": 1}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "summary.json").write_text(json.dumps(summary))
    (folder / "script.py").write_text("# not in any commit")
    (folder / "episodes.csv").write_text(
        "global_step,return\n" + (f"150,1\n200,2\n201,7\n5000,{score}\n" if score else "")
    )
    (folder / "metrics.csv").write_text("global_step,seconds\n2500,5\n5000,10\n")
    return folder


@pytest.fixture
def runs(tmp_path):
    for seed, score in enumerate([10.0, 20.0, 60.75]):
        write_run(tmp_path / "runs", score, seed, gamma=0.9)
        write_run(tmp_path / "runs", score + 100, seed, "00000000aa", gamma=0.9, eta=0.1)
    return tmp_path / "runs"


@pytest.fixture
def tables(command, tmp_path, monkeypatch):
    """Make a report without its figures. Returns the standard protocol's rows by experiment, and the errors."""
    monkeypatch.setattr(curves, "write_curves", lambda *_: None)

    def make(*words):
        code, _, err = command(report, *words, "--out", tmp_path / "out")
        assert code == 0, err
        return {row["experiment"]: row for row in read_csv(tmp_path / "out" / "standard_scores.csv")}, err

    return make


@pytest.mark.parametrize(
    "mine, added",
    [
        ({}, {"full"}),
        ({"total_timesteps": 3000}, {"full", "short"}),
        ({"total_timesteps": 2000}, {"full"}),
        ({"total_timesteps": 3000, "protocol": "paper"}, {"full", "ablation"}),
    ],
)
def test_shorter_baselines_join_only_runs_of_their_length(tmp_path, monkeypatch, mine, added):
    monkeypatch.setattr(report, "BASELINES", tmp_path / "ours")
    write_run(tmp_path / "ours", 1.0, 1, "a", "full")
    write_run(tmp_path / "ours", 1.0, 1, "b", "short", total_timesteps=3000)
    write_run(tmp_path / "ours", 1.0, 1, "c", "ablation", protocol="paper", total_timesteps=3000, eta=0.1)
    write_run(tmp_path / "runs", 1.0, 1, **mine)
    assert {record.name for record in report.gather([tmp_path / "runs"], baselines=True)} == {"mine", *added}


def test_cells_hold_one_experiment_on_one_protocol_and_name_what_is_left_out(runs, tables, tmp_path):
    unfinished, damaged = write_run(runs, 999.0, 7, gamma=0.9), write_run(runs, 999.0, 8, gamma=0.9)
    (unfinished / "summary.json").unlink()
    (damaged / "summary.json").write_text("{")
    write_run(runs, 999.0, 0, "00000000bb", protocol="paper")
    write_run(runs, 10.0, 0, name="renamed", gamma=0.9)
    rows, err = tables(runs)
    assert list(rows) == ["mine", "mine eta=0.1", "RDQ (reg-duel-q)", "DQN (reg-duel-q)"]
    assert (rows["mine"]["seeds"], rows["mine"]["last_mean"], rows["mine eta=0.1"]["last_mean"]) == (
        "3",
        "30.25",
        "130.25",
    )
    assert float(rows["mine"]["last_std"]) == pytest.approx(26.8828, abs=1e-3)
    assert f"{unfinished}: unfinished" in err and f"{damaged}: damaged" in err and "a repeat" in err
    assert "| Asterix | mine | 5,000 | 3 | 15.1 ± 13.4 | 30.2 ± 26.9 |" in (
        tmp_path / "out/standard_scores.md"
    ).read_text("utf-8")
    paper = (tmp_path / "out/paper_scores.md").read_text("utf-8")
    assert "| 999.0 |" in paper and "98.1 ± 8.7" in paper and "RDQ" not in paper


def test_an_edited_script_is_another_experiment_and_does_not_pass_for_a_changed_flag(tmp_path, tables):
    write_run(tmp_path / "runs", 1.0, 1, "aaaaaaaaaa")
    (write_run(tmp_path / "runs", None, 1, "bbbbbbbbbb", eta=0.1) / "script.py").write_text("# edited")
    rows, _ = tables(tmp_path / "runs", "--export")
    original, edited = list(rows)[:2]
    assert re.fullmatch(r"mine \[\w+\]", original) and re.fullmatch(r"mine eta=0.1 \[\w+\]", edited)
    assert (rows[original]["last_mean"], rows[edited]["last_mean"]) == ("1.0", "")
    assert [row["experiment"] for row in read_csv(tmp_path / "out/runs.csv")] == [original, edited]
    assert tables(tmp_path / "out")[0] == rows
    assert "no finished episode" in (tmp_path / "out/standard_scores.md").read_text("utf-8")


def test_names_stay_text_in_every_format(runs, command, tmp_path):
    write_run(runs, 5.0, 1, "cccccccccc", name=NASTY, gamma=0.9)
    write_run(runs, 5.0, 1, "dddddddddd", name="_hidden", gamma=0.9)
    out = tmp_path / "out"
    assert command(report, runs, "--out", out, "--export")[0] == 0
    assert r"=1+1 a\_b\|c 50% \$x^{2}\$ \<b\>\&" in (out / "standard_scores.md").read_text("utf-8")
    latex = r"=1+1 a\_b\textbar{}c 50\% \$x\textasciicircum{}\{2\}\$ \textless{}b\textgreater{}\&"
    assert latex in (out / "standard_scores.tex").read_text("utf-8")
    for path in out.glob("*.csv"):
        assert not [cell for row in read_csv(path) for cell in row.values() if cell.startswith("=")]
    records = read_records(out / "runs.csv")
    assert {record.name for record in records} == {NASTY, "_hidden", "mine"}
    legend = curves.draw_curves(group(records), "steps").legends[0]
    assert [text.get_text() for text in legend.texts] == [NASTY, "_hidden", "mine", "mine eta=0.1"]
    for axis in ("steps", "seconds"):
        assert Image.open(out / f"standard_{axis}.png").width == 1400
        assert (out / f"standard_{axis}.pdf").read_bytes().startswith(b"%PDF")


def test_a_curve_is_the_mean_return_in_each_interval(tmp_path):
    curve = read_curve(write_run(tmp_path, 9.0, 1), 5000)
    np.testing.assert_allclose(curve[:4], [[100, 0.2, np.nan], [200, 0.4, 1.5], [300, 0.6, 7], [400, 0.8, 7]])
    np.testing.assert_allclose(curve[-1], [5000, 10, 9])


def test_the_band_is_students_interval(runs):
    curve, margin = curves.mean_curve(group(report.gather([runs]))[0].runs["asterix"])
    assert (curve[-1, 2], margin[-1]) == pytest.approx((30.25, 4.3027 * 26.8828 / 3**0.5), rel=1e-4)


def test_the_interquartile_mean_and_its_stratified_interval():
    estimate = aggregates.interquartile_mean([np.array([0.0, 1, 2, 3]), np.array([4.0, 5, 6, 1000])])
    assert estimate.value == 3.5 and estimate.low < 3.5 < estimate.high
    assert aggregates.interquartile_mean([np.zeros(4), np.ones(4)]) == (0.5, 0.5, 0.5)  # games are never mixed
    assert aggregates.interquartile_mean([np.array([2.0])]) == (2.0, None, None)


def test_the_probability_of_improvement():
    ours, theirs = [np.array([1.0, 3]), np.array([9.0, 9])], [np.array([1.0, 2, 4]), np.array([0.0, 0])]
    estimate = aggregates.probability_of_improvement(ours, theirs)
    assert estimate.value == pytest.approx((2.5 / 6 + 1) / 2) and 0.5 <= estimate.low < estimate.value < estimate.high


def test_the_comparisons_reach_the_tables(runs, tables, tmp_path):
    tables(runs)
    assert float(read_csv(tmp_path / "out/standard_iqm.csv")[0]["iqm"]) == pytest.approx(130.25 / 40.5, abs=1e-4)
    (row,) = read_csv(tmp_path / "out/standard_improvement.csv")
    assert (row["experiment"], row["against"], row["probability"]) == ("mine eta=0.1", "mine", "1.0")


def test_an_experiment_on_fewer_games_is_compared_on_those_and_hides_no_others(runs, tables, tmp_path):
    write_run(runs, 57.7, 1, env_id="breakout", gamma=0.9)
    tables(runs)
    blocks = [(row["games"], row["experiment"]) for row in read_csv(tmp_path / "out/standard_iqm.csv")]
    assert blocks == [("Asterix, Breakout", "mine"), ("Asterix", "mine eta=0.1"), ("Asterix", "mine")]


def test_exported_records_give_the_same_report_and_a_later_export_keeps_them(runs, tables, tmp_path):
    direct, _ = tables(runs, "--export")
    assert tables(tmp_path / "out")[0] == direct
    exported = {record.key: record.curve for record in read_records(tmp_path / "out/runs.csv")}
    for original in report.gather([runs]):
        np.testing.assert_allclose(exported[original.key], original.curve)
    tables(write_run(tmp_path / "more", 1.0, 1, "eeeeeeeeee", name="plain"), "--export")
    names = [row["experiment"] for row in read_csv(tmp_path / "out/runs.csv")]
    assert len(names) == 7 and names[-1] == "plain"


def resave(path, delimiter=",", cell=str, title=(), encoding="utf-8"):
    rows = list(csv.reader(path.read_text("utf-8").splitlines()))
    with open(path, "w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([*title, *([cell(x) for x in row] for row in rows), []])


@pytest.mark.parametrize(
    "style",
    [
        {"encoding": "utf-8-sig"},
        {"delimiter": "\t", "title": [["My results"], []]},
        {"delimiter": ";", "cell": lambda x: x.replace(".", ",") if re.fullmatch(r"[\d.]+", x) else x},
        {"cell": lambda x: {"5000": "5,000", "experiment": "Experiment"}.get(x, f" {x} ")},
        {"cell": lambda x: {"5000": "5.00E+03"}.get(x, x.lstrip("'"))},
    ],
)
def test_records_survive_a_spreadsheet(style, runs, tables, tmp_path):
    direct, _ = tables(runs, "--export")
    resave(tmp_path / "out/runs.csv", **style)
    resave(tmp_path / "out/curves.csv", **style)
    assert tables(tmp_path / "out")[0] == direct
    assert all(record.curve[-1, 0] == 5000 for record in read_records(tmp_path / "out/runs.csv"))


@pytest.mark.parametrize(
    "old, new, cause",
    [
        ("60.75", "n/a", "line 4: last is 'n/a'"),
        ("eval,", "final,", "column named eval"),
        ("standard", "hard", "protocol"),
    ],
)
def test_a_broken_record_is_refused_with_its_place(old, new, cause, runs, tables, command, tmp_path):
    tables(runs, "--export")
    path = tmp_path / "out/runs.csv"
    path.write_text(path.read_text("utf-8").replace(f",{old}", f",{new}"))
    code, _, err = command(report, path, "--out", tmp_path / "other")
    assert code == 2 and cause in err and len(err.splitlines()) == 1


def test_a_real_run_is_read(tmp_path, tables):
    folder = train_tiny(rs_signpg, tmp_path / "runs", env_id="breakout")
    rows, _ = tables(tmp_path / "runs")
    assert float(rows["rs_signpg"]["overall_mean"]) == pytest.approx(
        read_json(folder / "summary.json")["overall"], abs=1e-4
    )


def test_no_runs_is_an_error(command, tmp_path):
    assert command(report, tmp_path, "--out", tmp_path / "out")[::2] == (2, f"error: no finished run in {tmp_path}\n")
