"""Publishing adds committed runs to the records, and the ablation table shows them with their features' rank."""

import math

import pytest
import torch
from helpers import read_csv, train_tiny

import rs_signpg
from benchmark import folders, publish, rank
from benchmark.records import Record


@pytest.mark.parametrize(
    "singular_values, expected", [([5, 0, 0], 1), ([2, 2, 2], 3), ([3, 1, 0], 1 / (0.75**0.75 * 0.25**0.25))]
)
def test_effective_rank_follows_the_singular_values(singular_values, expected):
    left, right = torch.linalg.qr(torch.randn(20, 3)).Q, torch.linalg.qr(torch.randn(3, 3)).Q
    assert rank.effective_rank(left * torch.tensor(singular_values) @ right) == pytest.approx(expected, rel=1e-4)


def test_identical_hidden_units_have_rank_one(tmp_path, monkeypatch):
    monkeypatch.setattr(rank, "STEPS", 8)
    folder = train_tiny(rs_signpg, tmp_path)
    assert rank.feature_rank(folder) > 5
    checkpoint = torch.load(folder / "checkpoint.pt")
    checkpoint["network"]["trunk.hidden.weight"][1:] = checkpoint["network"]["trunk.hidden.weight"][0]
    torch.save(checkpoint, folder / "checkpoint.pt")
    assert math.isclose(rank.feature_rank(folder), 1, rel_tol=1e-3)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Empty records, and a page that shows the ablations."""
    (tmp_path / "page.md").write_text("<!-- table: ablations -->\n<!-- end -->")
    (tmp_path / "results").mkdir()
    rank.write_ranks(tmp_path / "results" / "ranks.csv", {})
    monkeypatch.setattr(publish, "BASELINES", tmp_path / "results")
    monkeypatch.setattr(publish, "PAGES", [tmp_path / "page.md"])
    monkeypatch.setattr(publish, "FIGURES", tmp_path)
    monkeypatch.setattr(rank, "STEPS", 8)
    return tmp_path


def test_added_runs_join_the_earlier_ones_in_the_ablation_table(project, command, monkeypatch):
    monkeypatch.setattr(folders, "commit_of", lambda _: "abc1234")
    for runs, feature_coef in [("first", 0.5), ("second", 0.0)]:
        folder = train_tiny(rs_signpg, project / runs, protocol="paper", feature_coef=feature_coef)
        assert command(publish, project / runs)[0] == 0
    assert [len(read_csv(project / "results" / name)) for name in ("runs.csv", "ranks.csv")] == [2, 2]
    row = f"| Rank | rs\\_signpg feature\\_coef=0.0 | 1 | {round(rank.feature_rank(folder), 2):.1f} |  |  |  |  |"
    assert row in (project / "page.md").read_text() and (project / "ablations_steps.png").exists()


def test_ablations_are_compared_with_the_whole_agent():
    def runs(flags, overalls, evals):
        for seed, (overall, final) in enumerate(zip(overalls, evals)):
            numbers = {"overall": overall, "eval": final}
            yield Record("rs", (*flags, "total_timesteps=9"), str(flags), "", "paper", "asterix", seed, numbers, "", [])

    records = [*runs(["adv_coef=0"], [1, 2], [7, 8]), *runs([], [3, 4], [5, 6])]
    assert publish.ablation_wins(records).cells()[1:] == [
        ["rs adv_coef=0", "1", "2", "1.00 (1.00 to 1.00)", "0.00 (0.00 to 0.00)"]
    ]
    assert publish.ablation_table(records).cells()[1][:4] == ["Overall", "rs adv_coef=0", "2", "1.5 ± 0.7"]


def test_the_ablations_figure_shows_the_papers_ideas_and_the_others_show_everything():
    chosen = publish.selections()
    assert {experiment.label for experiment in publish.drawn(chosen["ablations"])} == {
        "rs_signpg",
        "rs_signpg feature_coef=0.0",
        "rs_signpg improved_sampling=False",
    }
    assert len(publish.drawn(chosen["sarsa"])) == 2


def test_a_run_of_uncommitted_code_is_refused(project, command, monkeypatch):
    monkeypatch.setattr(folders, "commit_of", lambda _: "")
    train_tiny(rs_signpg, project / "runs", protocol="paper")
    code, _, err = command(publish, project / "runs")
    assert code == 2 and "commit it first" in err and not (project / "results" / "runs.csv").exists()
