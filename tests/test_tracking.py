"""--track, with the real wandb client, offline; and --tensorboard."""

import os
import signal
import sys

import pytest
from helpers import TINY, crash, flags, has_checkpoint, posix_only, read_csv, read_json, start, train_tiny, wait_until
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record

import rs_signpg


def records(path):
    """The records of an offline run: a LevelDB-style log of 32 KiB blocks, with a 7-byte header on each piece."""
    data, at, pieces = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        size, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        pieces += data[at + 7 : at + 7 + size]
        at += 7 + size
        at += -at % 32768 if -at % 32768 < 7 else 0
        if kind in (1, 4):  # a whole record, or its last piece
            yield Record.FromString(pieces)
            pieces = b""


@posix_only
def test_ctrl_c_is_no_failure_and_the_run_goes_on_in_the_same_wandb_run(tmp_path):
    env = os.environ | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path)}
    settings = TINY | {"total_timesteps": 6400, "num_minibatches": 1, "runs_dir": tmp_path / "runs"}
    words = ["rs_signpg.py", "--track", *flags(**settings)]
    first = start(
        *words, env=env | {"WANDB_SILENT": "1"}, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    wait_until(lambda: has_checkpoint(tmp_path / "runs"), first)
    first.send_signal(signal.SIGINT)
    assert first.communicate()[1] == "stopped: the same command goes on\n"
    second = start(*words, env=env)
    second.communicate()
    assert (first.returncode, second.returncode) == (130, 0)

    (folder,) = (tmp_path / "runs").iterdir()
    logged = [record for path in sorted(folder.glob("wandb/offline-run-*/*.wandb")) for record in records(path)]
    assert [r.exit.exit_code for r in logged if r.HasField("exit")] == [0, 0]
    assert {r.run.run_id for r in logged if r.HasField("run")} == {read_json(folder / "config.json")["run_id"]}
    assert any(item.key == "eta" for r in logged for item in r.run.config.update)
    assert any(r.metric.glob_name == "*" and r.metric.step_metric == "global_step" for r in logged)
    assert any(item.key == "eval_sampled" for r in logged for item in r.summary.update)
    steps = {x.value_json for r in logged for x in r.history.item if "global_step" in (x.key, *x.nested_key)}
    assert steps == {row["global_step"] for row in read_csv(folder / "metrics.csv")} and len(steps) == 100


def test_a_missing_wandb_is_one_line(command, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    code, _, err = command(rs_signpg, "--track", *flags(**TINY, runs_dir=tmp_path))
    assert code == 1 and "wandb" in err and len(err.splitlines()) == 1


def test_tensorboard_has_each_row_of_the_metrics_once_across_a_crash(tmp_path):
    crash(rs_signpg, tmp_path, update=4, tensorboard=True)
    folder = train_tiny(rs_signpg, tmp_path, tensorboard=True)
    events = EventAccumulator(str(folder))
    events.file_version = 2  # as TensorBoard's server reads them
    points, rows = events.Reload().Scalars("losses/kl"), read_csv(folder / "metrics.csv")
    assert [point.step for point in points] == [64, 128, 192, 256]
    assert [point.value for point in points] == pytest.approx([float(row["losses/kl"]) for row in rows])
