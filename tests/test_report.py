"""The report and its records, on run folders with known contents."""

import csv
import json
import os
import re
import subprocess

import numpy as np
import pytest
from helpers import GAMES, crash, posix_only, read_csv, read_json, start, train_tiny
from PIL import Image

import rs_signpg
from benchmark import plots, report, stats
from benchmark import runs as reading
from benchmark.records import labelled, read_records
from benchmark.runs import read_curve, read_runs, with_baselines

NASTY = "=1+1 a_b|c 50% $x^{2}$ <b>&"


def write_run(
    runs, score, seed, fingerprint="1234e56789", name="mine", env_id="asterix", protocol="standard", **changed
):
    folder = runs / f"{env_id}__{len(name)}__{seed}__{fingerprint}"
    folder.mkdir(parents=True)
    settings = {"exp_name": name, "env_id": env_id, "seed": seed, "protocol": protocol}
    config = {"format_version": 2, "fingerprint": fingerprint, "settings": settings | changed, "changed": changed}
    summary = {
        "global_step": 5000,
        "overall": score and score / 2,
        "last": score,
        "eval": score or 0.0,
        "seconds": 10.5,
    }
    summary |= {"capped_episodes": 0, "episodes": 4 * bool(score), "eval_episodes": 32, "eval_capped_episodes": 1}
    summary |= {"eval_sampled": 0.5, "eval_sampled_episodes": 8, "eval_sampled_capped_episodes": 2}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "summary.json").write_text(json.dumps(summary))
    (folder / "script.py").write_text("# not in any commit")
    (folder / "episodes.csv").write_text(
        "global_step,return\n" + (f"150,1\n200,2\n201,7\n5000,{score}\n" if score else "")
    )
    (folder / "metrics.csv").write_text(f"global_step,seconds,losses/kl\n2500,5,{seed}\n5000,10,-3\n")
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
    monkeypatch.setattr(report, "write_figures", lambda *_: None)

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
        ({"total_timesteps": 3000, "protocol": "paper"}, {"full"}),
    ],
)
def test_shorter_baselines_join_only_runs_of_their_length(tmp_path, monkeypatch, mine, added):
    monkeypatch.setattr(reading, "BASELINES", tmp_path / "ours")
    write_run(tmp_path / "ours", 1.0, 1, "a", "full")
    write_run(tmp_path / "ours", 1.0, 1, "b", "short", total_timesteps=3000)
    write_run(tmp_path / "ours", 1.0, 1, "c", "ablation", total_timesteps=3000, eta=0.1)
    write_run(tmp_path / "runs", 1.0, 1, **mine)
    assert set(with_baselines(read_runs([tmp_path / "runs"]))["name"]) == {"mine", *added}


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


@pytest.mark.parametrize("env_id, seeds", [("asterix", "30"), ("freeway", "22")])
def test_a_published_figure_has_the_seeds_of_its_own_game(env_id, seeds, tmp_path, tables):
    write_run(tmp_path / "runs", 1.0, 0, env_id=env_id)
    rows, _ = tables(tmp_path / "runs")
    assert (rows["RDQ (reg-duel-q)"]["seeds"], rows["DQN (reg-duel-q)"]["seeds"]) == (seeds, "30")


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
    assert set(records["name"]) == {NASTY, "_hidden", "mine"}
    legend = plots.draw_curves(labelled(records, omit=["gamma=0.9"])).legends[0]
    assert [text.get_text() for text in legend.texts] == [NASTY, "_hidden", "mine", "mine eta=0.1"]
    for axis in ("steps", "seconds"):
        assert Image.open(out / f"standard_{axis}.png").width == 1400
        assert (out / f"standard_{axis}.pdf").read_bytes().startswith(b"%PDF")


def test_a_curve_is_the_mean_return_in_each_interval(tmp_path):
    curve = read_curve(write_run(tmp_path, 9.0, 1), 5000).to_numpy()
    np.testing.assert_allclose(curve[:4], [[100, 0.2, np.nan], [200, 0.4, 1.5], [300, 0.6, 7], [400, 0.8, 7]])
    np.testing.assert_allclose(curve[-1], [5000, 10, 9])


def test_the_band_is_students_interval(runs):
    point = plots.mean_curve(read_runs([runs]).query("fingerprint == '1234e56789'"), "global_step", "return").iloc[-1]
    assert list(point) == pytest.approx([5000, 30.25, 4.3027 * 26.8828 / 3**0.5], rel=1e-4)


def test_the_interquartile_mean_and_its_stratified_interval():
    estimate = stats.interquartile_mean([np.array([0.0, 1, 2, 3]), np.array([4.0, 5, 6, 1000])])
    assert estimate.value == 3.5 and estimate.low < 3.5 < estimate.high
    assert stats.interquartile_mean([np.zeros(4), np.ones(4)]) == (0.5, 0.5, 0.5)  # games are never mixed
    assert stats.interquartile_mean([np.array([2.0])]) == (2.0, None, None)


def test_every_game_weighs_the_same_in_the_interquartile_mean_whatever_its_seeds():
    few, other = np.array([1.0, 3.0]), np.array([10.0, 20.0])
    assert [stats.interquartile_mean([np.tile(few, n), other]).value for n in (1, 7)] == pytest.approx([6.5, 6.5])


def test_the_probability_of_improvement():
    ours, theirs = [np.array([1.0, 3]), np.array([9.0, 9])], [np.array([1.0, 2, 4]), np.array([0.0, 0])]
    estimate = stats.probability_of_improvement(ours, theirs)
    assert estimate.value == pytest.approx((2.5 / 6 + 1) / 2) and 0.5 <= estimate.low < estimate.value < estimate.high


def test_the_comparisons_reach_the_tables(runs, tables, tmp_path):
    tables(runs)
    iqm = (110 + 4 * 120 + 160.75) / 6  # the middle half holds a quarter of each outer seed
    assert float(read_csv(tmp_path / "out/standard_iqm.csv")[0]["iqm"]) == pytest.approx(iqm / 40.5, abs=1e-4)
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
    exported = read_records(tmp_path / "out/runs.csv")
    np.testing.assert_allclose(exported["curve"].tolist(), read_runs([runs])["curve"].tolist())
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
    assert all(list(curve.iloc[-1])[:2] == [5000, 10] for curve in read_records(tmp_path / "out/runs.csv")["curve"])


@pytest.mark.parametrize(
    "old, new, cause",
    [
        ("60.75", "n/a", "line 4: last is 'n/a'"),
        ("eval,", "final,", "column named eval"),
        ("standard", "hard", "protocol"),
        ("10.0,", "10,0,", "line 2: more cells"),
    ],
)
def test_a_broken_record_is_refused_with_its_place(old, new, cause, runs, tables, command, tmp_path):
    tables(runs, "--export")
    path = tmp_path / "out/runs.csv"
    path.write_text(path.read_text("utf-8").replace(f",{old}", f",{new}"))
    code, _, err = command(report, path, "--out", tmp_path / "other")
    assert code == 2 and cause in err and len(err.splitlines()) == 1


def test_records_that_were_cut_short_are_refused(runs, tables, command, tmp_path):
    tables(runs, "--export")
    os.truncate(path := tmp_path / "out/runs.csv", path.stat().st_size - 15)
    code, _, err = command(report, path, "--out", tmp_path / "other")
    assert code == 2 and "line 7" in err


def test_a_real_run_is_read(tmp_path, tables):
    folder = train_tiny(rs_signpg, tmp_path / "runs", env_id="breakout")
    rows, _ = tables(tmp_path / "runs")
    assert float(rows["rs_signpg"]["overall_mean"]) == pytest.approx(
        read_json(folder / "summary.json")["overall"], abs=1e-4
    )


@pytest.mark.parametrize(
    "name, cut",
    [("episodes.csv", 1), ("episodes.csv", 10), ("metrics.csv", 2), ("config.json", 9), ("summary.json", 9)],
)
def test_a_file_that_was_cut_short_is_named_and_never_averaged_in(name, cut, runs, tables):
    damaged = write_run(runs, 999.0, 8, gamma=0.9)
    os.truncate(damaged / name, (damaged / name).stat().st_size - cut)
    rows, err = tables(runs)
    assert f"{damaged}: damaged" in err and rows["mine"]["last_mean"] == "30.25"


@posix_only
def test_symbolic_links_are_followed_and_a_run_counts_once(runs, tables, tmp_path):
    (runs / "linked").symlink_to(write_run(tmp_path / "elsewhere", 9.25, 3, gamma=0.9))
    (runs / "loop").symlink_to(runs)
    (runs / "another loop").symlink_to(runs)
    rows, err = tables(runs)
    assert (rows["mine"]["seeds"], rows["mine"]["last_mean"], err) == ("4", "25.0", "")


@pytest.fixture
def figures(monkeypatch):
    saved = {}
    monkeypatch.setattr(plots, "save", lambda figure, stem: saved.update({stem.name: figure}))
    return saved


def test_any_column_is_plotted_and_unfinished_runs_are_marked_and_in_no_table(runs, figures, command, tmp_path):
    (write_run(runs, 999.0, 7, gamma=0.9) / "summary.json").unlink()
    assert command(report, runs, "--out", tmp_path, "--plot", "losses/kl", "--unfinished", "--export")[0] == 0
    (panel,), (legend,) = figures["standard_losses-kl"].axes, figures["standard_losses-kl"].legends
    assert sorted(text.get_text() for text in legend.texts) == ["mine", "mine (unfinished)", "mine eta=0.1"]
    lines = sorted((line.get_linestyle() == ":", *np.array(line.get_ydata())[[24, 49]]) for line in panel.lines)
    assert lines == [(False, 1, -3), (False, 1, -3), (True, 7, -3)] and panel.get_ylim()[0] < -3
    assert len(read_csv(tmp_path / "runs.csv")) == 6 and read_csv(tmp_path / "standard_scores.csv")[0]["seeds"] == "3"
    code, _, err = command(report, runs, "--out", tmp_path, "--plot", "kl")
    assert code == 2 and "losses/kl" in err.splitlines()[-1]


@pytest.mark.parametrize("scores", [(40.0, 60.0), (-60.0, -40.0)])
def test_the_wide_band_of_two_seeds_does_not_flatten_their_curve(scores, figures, command, tmp_path):
    for seed, score in enumerate(scores):
        write_run(tmp_path / "runs", score, seed)
    assert command(report, tmp_path / "runs", "--out", tmp_path / "report")[0] == 0
    (panel,) = figures["standard_steps"].axes
    (low, high), means = panel.get_ylim(), np.array(panel.lines[0].get_ydata())
    assert low <= np.nanmin(means) and np.nanmax(means) <= high and high - low < 1.5 * np.nanmax(abs(means)) + 10
    assert np.ptp(panel.collections[0].get_paths()[0].vertices[:, 1]) == pytest.approx(2 * 127.06, abs=0.1)


def test_a_run_in_progress_can_be_drawn_before_any_has_finished(figures, command, tmp_path):
    crash(rs_signpg, tmp_path / "runs", update=3)
    assert command(report, tmp_path / "runs", "--out", tmp_path / "out", "--unfinished")[0] == 0
    assert "standard_steps" in figures and not list((tmp_path / "out").iterdir())


def test_a_search_is_ranked_across_games_and_the_flag_that_mattered_is_named(figures, command, tmp_path):
    for i, (eta, tau) in enumerate(np.random.default_rng(0).uniform(size=(16, 2)).round(3).tolist()):
        for env_id in GAMES[:2]:  # the best eta is in the middle, which a straight line would miss
            write_run(
                tmp_path / "runs", 9 - 30 * (eta - 0.5) ** 2, 1, f"a{i}", env_id=env_id, eta=eta, tau=tau, muon=i < 8
            )
    write_run(tmp_path / "runs", 1.0, 1, f"a{i}", env_id="freeway", eta=eta, tau=tau, muon=False)  # one went further
    assert command(report, tmp_path / "runs", "--out", tmp_path)[0] == 0
    etas = [float(re.search(r"eta=(\S+)", row["experiment"])[1]) for row in read_csv(tmp_path / "standard_iqm.csv")[1:]]
    assert etas == sorted(etas, key=lambda eta: abs(eta - 0.5)) and len(etas) == 16
    assert not any("$" in tick.get_text() for x in figures["standard_flags"].axes for tick in x.get_xticklabels())
    first, *others = read_csv(tmp_path / "standard_flags.csv")
    assert first["flag"] == "eta" and float(first["explained"]) > 0.7 > 0.3 > max(float(x["explained"]) for x in others)
    assert first["best_quarter"] == f"'{min(etas[:4])} to {max(etas[:4])}" and len(figures["standard_flags"].axes) == 3


def test_a_patched_run_is_labelled_and_names_no_commit(tables, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "commit_of", lambda _: "abc1234")
    train_tiny(rs_signpg, tmp_path / "runs")
    monkeypatch.setattr(rs_signpg, "improve", lambda logits, *_: logits)
    train_tiny(rs_signpg, tmp_path / "runs")
    tables(tmp_path / "runs", "--export")
    rows = read_csv(tmp_path / "out/runs.csv")
    assert [("patched" in row["experiment"], row["commit"]) for row in rows] == [(False, "abc1234"), (True, "")]


@posix_only
def test_output_into_a_closed_pipe_ends_quietly_with_the_files_written(runs, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    process = start("-m", "benchmark.report", runs, "--out", tmp_path, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (process.communicate()[1], process.returncode) == ("", 141) and (tmp_path / "standard_seconds.pdf").exists()


@pytest.mark.parametrize("name", ["sweep", "report", "evaluate", "watch"])
def test_help_waits_for_no_slow_import(name):
    out, err = start("-X", "importtime", "-m", f"benchmark.{name}", "--help").communicate()
    assert "usage" in out and not re.search(r"(?m)\| +(torch|pandas|scipy|matplotlib)$", err)


def test_no_runs_is_an_error(command, tmp_path):
    assert command(report, tmp_path, "--out", tmp_path / "out")[::2] == (2, f"error: no finished run in {tmp_path}\n")
