"""Publishing adds committed runs to the records, and the features' rank is measured rightly."""

import json
import math
import re

import pandas as pd
import pytest
import torch
from helpers import read_csv, train_tiny

import rs_signpg
from benchmark import runs
from benchmark.agent import load_agent
from benchmark.dev import features, publish


def feature_rank(folder):
    return features.effective_rank(features.fresh_features(load_agent(folder)))


@pytest.mark.parametrize(
    "singular_values, expected", [([5, 0, 0], 1), ([2, 2, 2], 3), ([3, 1, 0], 1 / (0.75**0.75 * 0.25**0.25))]
)
def test_effective_rank_follows_the_singular_values(singular_values, expected):
    left, right = torch.linalg.qr(torch.randn(20, 3)).Q, torch.linalg.qr(torch.randn(3, 3)).Q
    assert features.effective_rank(left * torch.tensor(singular_values) @ right) == pytest.approx(expected, rel=1e-4)


def test_identical_hidden_units_have_rank_one(tmp_path, monkeypatch):
    monkeypatch.setattr(features, "STEPS", 8)
    folder = train_tiny(rs_signpg, tmp_path)
    assert feature_rank(folder) > 5
    checkpoint = torch.load(folder / "checkpoint.pt")
    checkpoint["network"]["trunk.hidden.weight"][1:] = checkpoint["network"]["trunk.hidden.weight"][0]
    torch.save(checkpoint, folder / "checkpoint.pt")
    assert math.isclose(feature_rank(folder), 1, rel_tol=1e-3)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Empty records, and a page that shows the shorter runs."""
    (tmp_path / "page.md").write_text("<!-- table: short_headline -->\n<!-- end -->")
    (tmp_path / "results").mkdir()
    monkeypatch.setattr(runs, "commit_of", lambda _: "abc1234")
    monkeypatch.setattr(publish, "BASELINES", tmp_path / "results")
    monkeypatch.setattr(publish, "PAGES", [tmp_path / "page.md"])
    monkeypatch.setattr(publish, "FIGURES", tmp_path)
    return tmp_path


def test_an_added_ablation_is_shown_beside_its_whole_agent_and_not_in_the_headline(project, command):
    train_tiny(rs_signpg, project / "first")
    assert command(publish, project / "first")[0] == 0
    headline = (project / "page.md").read_text()
    (project / "page.md").write_text(headline + "<!-- table: ablations -->\n<!-- end -->")
    train_tiny(rs_signpg, project / "second", feature_coef=0.0)
    assert command(publish, project / "second")[0] == 0
    before, _, ablations = (project / "page.md").read_text().partition("<!-- table: ablations -->")
    assert before == headline and "Made at commit abc1234." in ablations
    assert "| Eval | rs\\_signpg | 1 |" in ablations and "| Eval | rs\\_signpg feature\\_coef=0.0 | 1 |" in ablations
    assert len(read_csv(project / "results" / "runs.csv")) == 2 and (project / "ablations_steps.png").exists()


def test_runs_on_minatars_network_have_a_table_of_their_own_and_are_no_baselines(project, command, monkeypatch):
    (project / "page.md").write_text("<!-- table: standard -->\n<!-- end -->\n<!-- table: stock -->\n<!-- end -->")
    for changed, score in [({}, 12.5), ({"network": "minatar"}, 67.5)]:
        folder = train_tiny(rs_signpg, project / "runs", **changed)
        for name, changes in [("config.json", {"changed": changed}), ("summary.json", {"eval": score})]:
            (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes))
    assert command(publish, project / "runs")[0] == 0
    standard, stock = (project / "page.md").read_text().split("<!-- table: stock -->")
    assert "12.5" in standard and "67.5" not in standard and "67.5" in stock and "12.5" not in stock
    monkeypatch.setattr(runs, "BASELINES", project / "results")
    mine = runs.read_runs([train_tiny(rs_signpg, project / "mine")]).assign(changed_flags="eta=1", name="mine")
    assert set(runs.with_baselines(mine.assign(seed=2))["changed_flags"]) == {"", "eta=1"}


def test_trials_are_kept_apart_from_the_reported_runs_and_ranked(project, command):
    (project / "page.md").write_text("<!-- table: trials_0m -->\n<!-- end -->")
    train_tiny(rs_signpg, project / "runs")
    for eta, score in [(0.2, 4.05), (0.3, 81)]:
        summary = train_tiny(rs_signpg, project / "runs", seed=100, eta=eta) / "summary.json"
        summary.write_text(json.dumps(json.loads(summary.read_text()) | {"eval": score, "eval_sampled": 40.5}))
    assert command(publish, project / "runs")[0] == 0
    page = (project / "page.md").read_text()
    assert re.search(r"eta=0.3.* 81.0 \| 2.00 \| 1.00 \|\n.*eta=0.2.* 4.0 \| 0.10 \| 1.00 \|", page)
    assert command(publish)[0] == 0 and (project / "page.md").read_text() == page
    assert [run["seed"] for run in read_csv(project / "results" / "runs.csv")] == ["1"]


def test_the_peers_trials_are_ranked_in_the_units_of_ours():
    rows = [("peer_search", "low", 4.05), ("peer_search", "high", 81), ("peer", "long", 999), ("path", "ours", 999)]
    studies = pd.DataFrame(rows, columns=["study", "label", "eval"])
    studies = studies.assign(script="sb3_ppo", env_id="asterix", eval_sampled=40.5, commit="abc1234")
    shown = [list(map(str, row.values())) for row in publish.peer_tables(studies)["peer_search"].rows]
    assert shown == [["high", "81.0", "2.00", "1.00"], ["low", "4.0", "0.10", "1.00"]]


def test_ablations_are_compared_with_the_whole_agent():
    scores = {"experiment": ["rs adv_coef=0"] * 2 + ["rs"] * 2, "overall": [1, 2, 3, 4], "eval_sampled": [7, 8, 5, 6]}
    table = publish.ablation_wins(
        pd.DataFrame(scores | {"eval": [1, 4, 2, 3], "protocol": "standard", "env_id": "asterix"})
    )
    assert table.cells()[1:] == [
        ["rs adv_coef=0", "1", "2", "1.00 (1.00 to 1.00)", "0.50 (0.00 to 1.00)", "0.00 (0.00 to 0.00)"]
    ]


@pytest.mark.parametrize(
    "fault, cause",
    [
        ("uncommitted", "commit it first"),
        ("short", "128 steps"),
        ("other game", "on any game"),
        ("paper", "standard protocol only"),
    ],
)
def test_publishing_is_all_or_nothing(fault, cause, project, command, monkeypatch):
    for seed in (1, 2):
        train_tiny(rs_signpg, project / "good", seed=seed)
    faults = {"short": {"total_timesteps": 128}, "other game": {"env_id": "breakout", "eta": 1}}
    train_tiny(rs_signpg, project / "bad", seed=3, **(faults | {"paper": {"protocol": "paper"}}).get(fault, {}))
    if fault == "uncommitted":
        monkeypatch.setattr(runs, "commit_of", lambda _: "")
    before = {path: path.read_bytes() for path in project.rglob("*.*")}
    code, _, err = command(publish, project / "good", project / "bad")
    assert code == 2 and cause in err and {path: path.read_bytes() for path in project.rglob("*.*")} == before
