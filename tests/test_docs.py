"""The docs' tables are the published records', and their links and worked example hold."""

import re

import pytest
from helpers import ROOT, TINY, flags, start

import rs_signpg
from benchmark import publish

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", publish.PAGES, ids=lambda page: page.name)
def test_the_tables_are_the_records(page):
    text = page.read_text("utf-8")
    assert publish.BLOCK.search(text) and publish.rebuilt(page) == text, "run python -m benchmark.publish"


def test_the_results_page_shows_every_record():
    shown = {block[2] for block in publish.BLOCK.finditer((ROOT / "docs" / "results.md").read_text("utf-8"))}
    assert shown >= set(publish.selections())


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
