"""A user copies a script, changes it, or drives it from Python. A result always comes from the code asked for."""

import functools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import (
    SCRIPTS,
    TINY,
    assert_same_run,
    crash,
    edited,
    flags,
    import_copy,
    over,
    read_checkpoint,
    read_csv,
    read_json,
    train_tiny,
)
from minatar import Environment

import rs_signpg

OPERATOR = "    return logits + eta * advantages.sign()"
SCALE = 1.0


def identity(script=rs_signpg, **settings):
    config = script.make_config(script.checked(script.Args(**settings)), {})
    return config["fingerprint"], config["patched"]


def helper(advantages):
    return advantages


def mine(logits, advantages, eta, scale=1.0):
    return logits + SCALE * scale * eta * helper(advantages)


class Operator:
    def __init__(self, weights):
        self.weights = weights

    def __call__(self, logits, advantages, eta):
        return logits + self.weights[1500] * advantages


def test_only_the_settings_that_matter_make_another_experiment():
    assert identity() == identity(seed=2, env_id="freeway", exp_name="x", threads=2, track=True, save_every=9, tau=0.15)
    changes = [{}, {"eta": 0.06}, {"protocol": "paper"}, {"muon": False}, {"network": "minatar"}]
    assert len({identity(**change) for change in changes}) == len(changes)


def test_a_replaced_operator_gets_its_own_run_and_is_not_filed_as_the_scripts(tmp_path, monkeypatch):
    stock = train_tiny(rs_signpg, tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(rs_signpg, "improve", mine)
        first, second = (train_tiny(rs_signpg, tmp_path, seed=seed) for seed in (1, 2))
    configs = [read_json(folder / "config.json") for folder in (stock, first, second)]
    assert configs[0]["code"] != configs[1]["code"] == configs[2]["code"]
    assert [config["patched"] for config in configs] == [False, True, True]
    assert read_csv(first / "metrics.csv")[0]["losses/kl"] != read_csv(stock / "metrics.csv")[0]["losses/kl"]
    assert identity(**TINY) == (configs[0]["fingerprint"], False)


def test_every_way_of_changing_the_code_from_python_is_another_experiment(monkeypatch):
    def scaled(scale):
        return lambda logits, advantages, eta: logits + scale * advantages

    def with_hook(function):
        return functools.wraps(function)(lambda *inputs: 2 * function(*inputs))

    here, zeros = sys.modules[__name__], torch.zeros(3000)
    operators = [mine, scaled(1), scaled(2), functools.partial(mine, scale=2), functools.partial(mine, scale=3)]
    operators += [lambda x, a, eta: x + a.clamp(min=0), lambda x, a, eta: x + a.clamp(max=0), with_hook(mine)]
    operators += [Operator(zeros), Operator(zeros.index_fill(0, torch.tensor(1500), 1e-6)), torch.add, torch.sub]
    changes = [[(rs_signpg, "improve", operator)] for operator in operators]
    for operator in (mine, functools.partial(mine, scale=2), torch.no_grad()(lambda *inputs: mine(*inputs))):
        changes += [[(rs_signpg, "improve", operator), (here, name, 2)] for name in ("SCALE", "helper")]
    changes += [[(rs_signpg.Network, "forward", with_hook(rs_signpg.Network.forward))], []]
    changes += [[(rs_signpg, "PooledTrunk", rs_signpg.PlainTrunk)], [(rs_signpg, "PROTOCOLS", {"standard": (0, 1)})]]
    found = []
    for change in changes:
        with monkeypatch.context() as patch:
            for owner, name, value in change:
                patch.setattr(owner, name, value)
            found.append(identity())
    assert len(set(found)) == len(changes) and sum(patched for _, patched in found) == len(changes) - 1


@pytest.mark.parametrize(
    "edits",
    [
        [("import filelock\n", "import filelock\nimport my_ops\n"), (OPERATOR, "    return my_ops.step(logits)")],
        [("import filelock\n", "import filelock, my_ops\n"), (OPERATOR, "    return my_ops.step(logits)")],
        [("import filelock\n", "import filelock\nfrom my_ops import SIZE\n"), (OPERATOR, "    return logits * SIZE")],
        [(OPERATOR, "    from my_ops import step\n    return step(logits)")],
    ],
)
def test_editing_a_module_that_the_copy_imports_makes_another_experiment(edits, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    ops = "from my_sizes import SIZE\nclass Step:\n    def _go(self, x): return x * SIZE\nstep = Step()._go\n"
    versions = [(ops, 1), ("# a comment\n" + ops, 1), (ops.replace("x *", "x +"), 1), (ops, 2)]
    found = []
    for text, size in versions:
        (tmp_path / "my_ops.py").write_text(text)
        (tmp_path / "my_sizes.py").write_text(f"SIZE = {size}")
        found.append(identity(import_copy(tmp_path / "my_copy.py", edited(rs_signpg, *edits))))
        del sys.modules["my_ops"], sys.modules["my_sizes"]
    assert found[0] == found[1] and len(set(found)) == 3 and not found[0][1]


def test_comments_and_layout_do_not_stop_a_run_from_resuming_and_code_does(tmp_path, capsys):
    pytest.importorskip("ruff", reason="needs requirements-dev.txt")
    crash(rs_signpg, tmp_path / "runs", update=3)
    source = edited(rs_signpg, ("The paper's operator", "The operator"), (OPERATOR, "    # why\n" + OPERATOR))
    formatter = [
        sys.executable,
        "-m",
        "ruff",
        "format",
        "--line-length=60",
        "--config=format.quote-style='single'",
        "-",
    ]
    source = subprocess.run(formatter, input=source, capture_output=True, text=True, check=True).stdout
    train_tiny(import_copy(tmp_path / "tidied.py", source), tmp_path / "runs", exp_name="rs_signpg")
    assert "starts at step 64\n" in capsys.readouterr().out
    assert identity(import_copy(tmp_path / "tidied.py", source.replace(".sign()", ".tanh()"))) != identity()


def test_a_script_saved_by_a_windows_editor_is_the_same_script(tmp_path, monkeypatch):
    (tmp_path / "windows.py").write_text(rs_signpg.SOURCE, encoding="utf-8-sig", newline="\r\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert identity(__import__("windows")) == identity()


def test_a_script_pasted_into_a_notebook_trains_and_follows_later_cells(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["ipykernel_launcher.py", "-f", "kernel.json"])
    notebook = {"__name__": "__main__", "tiny": TINY}
    exec(rs_signpg.SOURCE + "train(Args(**tiny))", notebook)
    exec("seed = eta = summary = 7\ntrain(Args(**tiny))", notebook)
    assert "is finished" in capsys.readouterr().out
    exec("def improve(logits, advantages, eta): return logits + advantages\ntrain(Args(**tiny))", notebook)
    assert len(list(tmp_path.glob("runs/asterix__notebook__1__*/summary.json"))) == 2


def test_runs_in_a_thread_pool_are_the_runs_that_each_would_be_alone(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(lambda seed: train_tiny(rs_signpg, tmp_path / str(seed), seed=seed), range(3)))
    for seed, folder in enumerate(together):
        assert_same_run(folder, train_tiny(rs_signpg, tmp_path / "alone", seed=seed))


def test_python_callers_get_the_command_lines_checks_and_conversions(command, tmp_path):
    with pytest.raises(ValueError, match="'standard' or 'paper'"):
        train_tiny(rs_signpg, tmp_path, protocol="Standard")
    rs_signpg.train(rs_signpg.Args(**TINY | {"total_timesteps": 2.56e2}, runs_dir=str(tmp_path), eta=1))
    assert "is finished" in command(rs_signpg, *flags(**TINY, runs_dir=tmp_path, eta=1))[1]


@over(SCRIPTS[::2] + SCRIPTS[3:])
def test_a_network_acts_in_evaluation_mode_and_learns_in_training_mode(script, tmp_path, monkeypatch):
    class Trunk(torch.nn.Sequential):
        def __init__(self, channels):
            super().__init__(torch.nn.Flatten(), torch.nn.Linear(100 * channels, 128), torch.nn.BatchNorm1d(128))

        def forward(self, boards):
            assert self.training == torch.is_grad_enabled()
            return super().forward(boards)

    monkeypatch.setattr(script, "PooledTrunk", Trunk)
    assert read_checkpoint(train_tiny(script, tmp_path))["network"]["trunk.2.num_batches_tracked"] > 0


@pytest.mark.parametrize("muon", [True, False])
def test_frozen_weights_are_left_alone(muon, tmp_path, monkeypatch):
    class Trunk(rs_signpg.PooledTrunk):
        def __init__(self, channels):
            super().__init__(channels)
            torch.nn.init.constant_(self.near.requires_grad_(False).weight, 0.125)

    monkeypatch.setattr(rs_signpg, "PooledTrunk", Trunk)
    assert (read_checkpoint(train_tiny(rs_signpg, tmp_path, muon=muon))["network"]["trunk.near.weight"] == 0.125).all()


def test_one_more_entry_puts_a_statistic_in_the_checkpoint_and_torchs_generator_is_there(tmp_path):
    source = edited(
        rs_signpg,
        ("        run.open(args, {", "        scaler = nn.BatchNorm1d(1)\n        run.open(args, {'scaler': scaler, "),
        ("run.log(parts)", "scaler(torch.randn(9, 1))\n            run.log(parts | {'mean': scaler.running_mean})"),
    )
    script = import_copy(tmp_path / "scaled.py", source)
    crash(script, tmp_path / "broken", update=3)
    assert_same_run(train_tiny(script, tmp_path / "broken"), train_tiny(script, tmp_path / "whole"))


def test_scaled_rewards_are_recorded_as_they_are(tmp_path, monkeypatch):
    monkeypatch.setattr(Environment, "act", lambda game, _: (0.1, game.length == (9 if game.last_action else 2)))
    monkeypatch.setattr(Environment, "reset", lambda game: setattr(game, "last_action", not game.last_action))
    assert {row["return"] for row in read_csv(train_tiny(rs_signpg, tmp_path) / "episodes.csv")} == {"0.3", "1"}


@over(SCRIPTS)
def test_a_masked_action_is_never_taken(script, tmp_path, monkeypatch):
    taken, act, forward = set(), Environment.act, script.Network.forward

    def masked(network, boards):
        outputs, mask = forward(network, boards), torch.tensor([-torch.inf, 0, 0, -torch.inf, 0])
        return (outputs[0] + mask, *outputs[1:]) if isinstance(outputs, tuple) else outputs + mask

    monkeypatch.setattr(script.Network, "forward", masked)
    monkeypatch.setattr(Environment, "act", lambda game, action: taken.add(action) or act(game, action))
    assert read_json(train_tiny(script, tmp_path) / "summary.json")["global_step"] == 256 and taken == {1, 2, 4}
