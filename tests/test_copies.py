"""The scripts repeat their common parts on purpose. These tests keep the copies identical, short and standalone."""

import ast
import difflib
import re
import shutil
import sys
import tomllib

import pytest
from helpers import SCRIPTS, TINY, flags, over, start

import rs_npg
import rs_signpg

BANNER = "# ---- The algorithm ends here."
SHARED = {  # from where, to where
    "the header": ("# /// script", '"""'),
    "the imports and the run's flags": ("\nimport ", "the team for --track"),
    "the optimisers' flags": ("    muon: bool", "\n\n"),
    "the trunks": ("class PooledTrunk", "        self.head"),
    "the set-up": ("def train(", "fused=True)"),
    "the step sizes": ("        for remaining in", "muon_learning_rate * remaining**args.anneal_power"),
    "evaluation and the housekeeping": ("        return run.summary", "    main()\n"),
}


def assert_same(ours, theirs, name):
    if difference := "".join(difflib.unified_diff(ours.splitlines(True), theirs.splitlines(True), "rs_signpg", name)):
        pytest.fail(f"the copies differ:\n{difference}", pytrace=False)


@over(SCRIPTS[1:])
@pytest.mark.parametrize("part", SHARED)
def test_shared_parts_are_identical(script, part):
    pattern = "(?s){}.*?{}".format(*map(re.escape, SHARED[part]))
    assert_same(*(re.search(pattern, s.SOURCE)[0] for s in (rs_signpg, script)), script.__name__)


def test_the_two_rs_scripts_differ_only_in_docstring_defaults_and_operator():
    def rest(source):
        source = re.sub(r'(?s)""".*?"""', "", source, count=1)
        source = re.sub(r"(?m)^(    \w+: .* = )[\d.]+  #", r"\1#", source)
        return re.sub(r"(?s)def improve.*?\n\n", "", source).replace("args.eta, args.gamma)", "args.eta)")

    assert_same(rest(rs_signpg.SOURCE), rest(rs_npg.SOURCE), "rs_npg")


@over(SCRIPTS)
def test_a_script_keeps_to_its_line_budget(script):
    assert script.SOURCE.count("\n") <= 480 and script.SOURCE[: script.SOURCE.index(BANNER)].count("\n") <= 250


def test_the_header_lists_every_package_that_is_imported():
    source = rs_signpg.SOURCE
    header = tomllib.loads("\n".join(line[2:] for line in source.splitlines()[1:3]))
    nodes = list(ast.walk(ast.parse(source)))
    imported = [node.names[0].name for node in nodes if isinstance(node, ast.Import)]
    imported += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    packages = {name.split(".")[0] for name in imported} | set(re.findall(r'import_module\("[\w.]*?(\w+)"', source))
    assert packages - sys.stdlib_module_names == {re.split("[=>]", name)[0] for name in header["dependencies"]}


def test_a_script_runs_alone_with_plain_output_and_without_the_trackers(tmp_path):
    shutil.copy(rs_signpg.__file__, tmp_path / "mine.py")
    process = start("-X", "importtime", "mine.py", *flags(**TINY), cwd=tmp_path)
    out, err = process.communicate()
    assert process.returncode == 0 and all(line.startswith("import time:") for line in err.splitlines())
    assert not re.search(r"\| +(wandb|tensorboard)\b", err)
    assert [line.split()[0] for line in out.splitlines()[-4:]] == ["overall", "last", "eval", "eval_sampled"]
    assert "\r" not in out and len(list(tmp_path.glob("runs/asterix__mine__1__*/summary.json"))) == 1
