"""The docs' tables are the published records', and their links and worked example hold."""

import re

import pytest
from helpers import ROOT, edited, import_copy, read_csv, train_tiny

import rs_signpg
from benchmark.dev import publish
from benchmark.dev.replicate import RECORDS, read_results
from benchmark.dev.replication_page import replication_tables
from benchmark.runs import BASELINES, read_runs

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_tables_are_the_records_and_the_results_page_shows_every_record():
    records = read_runs([BASELINES])
    tables = publish.all_tables(records)
    studies = replication_tables(read_results(RECORDS))
    tables |= studies | publish.trials_tables(read_runs([BASELINES / publish.TUNING]))
    tables |= publish.peer_tables(read_results(RECORDS))
    for page in publish.PAGES:
        text = page.read_text("utf-8")
        assert publish.BLOCK.search(text) and publish.rebuilt(page, tables) == text, "run benchmark.dev.publish"
    assert {block[2] for block in publish.BLOCK.finditer(text)} >= set(publish.selections(records))
    assert {block[2] for block in publish.BLOCK.finditer(publish.PAGES[1].read_text("utf-8"))} == set(studies)


def code_blocks(name):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / name).read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_worked_examples_of_an_operator_and_a_network_run(tmp_path):
    flag, operator, call, trunk = code_blocks("modify.md")[:4]
    source = edited(
        rs_signpg,
        ("    eta: Weight", flag + "    eta: Weight"),
        (re.search(r"(?s)def improve.*?sign\(\)\n", rs_signpg.SOURCE)[0], operator),
        (re.search(r"    improved_policy = improve.*\n", rs_signpg.SOURCE)[0], call),
        ("class Network(", trunk + "class Network("),
        ("= PooledTrunk(", "= DeepTrunk("),
    )
    script = import_copy(tmp_path / "rs_tanh.py", source)
    soft, sharp = (train_tiny(script, tmp_path / "runs", temperature=x) for x in (100, 1e-6))
    assert 100 * float(read_csv(soft / "metrics.csv")[0]["losses/kl"]) < float(
        read_csv(sharp / "metrics.csv")[0]["losses/kl"]
    )


def test_the_three_lines_that_load_an_agent(tmp_path):
    folder, names = train_tiny(rs_signpg, tmp_path), {}
    exec(re.sub(r'"runs/.*?"', repr(str(folder)).replace("\\", "/"), code_blocks("benchmark.md")[0]), names)
    assert names["q"].shape == names["logits"].shape == (5,) and names["features"].shape == (128,)
