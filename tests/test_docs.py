"""The docs' tables are the published records', and their links and worked example hold."""

import re

import pytest
from helpers import GAMES, ROOT, TINY, flags, start

import rs_signpg
from benchmark import report
from benchmark.experiments import group, shared_flags
from benchmark.tables import scores_table

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_results_page_shows_the_records():
    records = [record for record in report.gather([report.BASELINES]) if record.protocol == "standard"]
    table = scores_table("standard", group(records), shared_flags(records))
    assert table.markdown() in (ROOT / "docs" / "results.md").read_text("utf-8")


@pytest.mark.parametrize("name", ["rs_signpg", "rs_npg", "ppo_baseline"])
def test_the_readme_shows_the_records(name):
    records = report.gather([report.BASELINES])
    (experiment,) = group([r for r in records if (r.name, r.flags) == (name, ("total_timesteps=2000000",))])
    cells = " | ".join(f"{experiment.scores(env_id, 'last').mean():.1f}" for env_id in GAMES)
    assert f"| `{name}` | {cells} |" in (ROOT / "README.md").read_text("utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_worked_example_of_a_new_operator_runs(tmp_path):
    flag, operator = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "modify.md").read_text("utf-8"), re.DOTALL)
    source = re.sub(r"    return logits \+ .*\n", operator, rs_signpg.SOURCE).replace("    eta:", flag + "    eta:")
    (tmp_path / "rs_tanh.py").write_text(source, "utf-8")
    out, err = start("rs_tanh.py", *flags(**TINY, temperature=0.03), cwd=tmp_path).communicate()
    assert operator in source and "Eval" in out and not err
