"""The scripts repeat their common sections on purpose. These tests keep the copies identical."""

import ast
import difflib
import re
import shutil
import sys
import tomllib

import pytest
from helpers import SCRIPTS, TINY, flags, over, start

import ppo_baseline
import rs_npg
import rs_signpg
import sarsa_baseline

OWN_SECTIONS = {
    rs_npg: {"The improvement operator"},
    ppo_baseline: {"Acting", "Learning"},
    sarsa_baseline: {"The action values", "Acting", "Learning"},
}


def sections(script):
    top, *rest = re.split(r"(?m)^# ---- (.+) ----$", script.SOURCE)
    common_top = top[top.index("\nimport ") : top.index("# The algorithm")]
    return {"Header": top[: top.index('"""')], "Imports and flags": common_top} | dict(zip(rest[::2], rest[1::2]))


@over(list(OWN_SECTIONS))
def test_shared_sections_are_identical(script):
    main, other = sections(rs_signpg), sections(script)
    for name in other.keys() - OWN_SECTIONS[script]:
        lines = [text.splitlines(keepends=True) for text in (main[name], other[name])]
        if difference := "".join(difflib.unified_diff(*lines, "rs_signpg.py", f"{script.__name__}.py")):
            pytest.fail(f"the section {name!r} differs:\n{difference}", pytrace=False)


def test_the_two_rs_scripts_have_the_same_flags_and_sections():
    assert list(vars(rs_npg.Args())) == list(vars(rs_signpg.Args()))
    assert list(sections(rs_npg)) == list(sections(rs_signpg))


@over(SCRIPTS)
def test_the_header_lists_every_package_that_is_imported(script):
    header = tomllib.loads("\n".join(line[2:] for line in sections(script)["Header"].splitlines()[1:-1]))
    nodes = list(ast.walk(ast.parse(script.SOURCE)))
    imported = {node.names[0].name for node in nodes if isinstance(node, ast.Import)}
    imported |= {node.module.split(".")[0] for node in nodes if isinstance(node, ast.ImportFrom)}
    listed = {re.split("[=>]", requirement)[0] for requirement in header["dependencies"]}
    assert imported - sys.stdlib_module_names - {"wandb"} == listed


@over(SCRIPTS)
def test_a_script_runs_alone_with_plain_output_and_without_wandb(script, tmp_path):
    shutil.copy(script.__file__, tmp_path / "mine.py")
    (tmp_path / "wandb.py").write_text("raise SystemExit('wandb was imported')")
    process = start("mine.py", *flags(**TINY), cwd=tmp_path)
    out, err = process.communicate()
    assert (process.returncode, err) == (0, "")
    assert [line.split()[0] for line in out.splitlines()[-3:]] == ["Overall", "Last", "Eval"]
    assert len(out.splitlines()) == 7
    assert len(list(tmp_path.glob("runs/asterix__mine__1__*/summary.json"))) == 1


def test_help_does_not_wait_for_torch():
    out, err = start("-X", "importtime", "rs_signpg.py", "--help").communicate()
    assert "step size of the improvement" in out and "tyro" in err and " torch" not in err
