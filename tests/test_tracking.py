"""--track, with the real wandb client, offline."""

import os
import signal
import sys

import pytest
from helpers import TINY, flags, logged_updates, read_csv, read_json, start, wait_until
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


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_a_resumed_run_goes_on_in_the_same_wandb_run(tmp_path):
    env = os.environ | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path)}
    words = [
        "rs_signpg.py",
        "--track",
        *flags(**TINY | {"total_timesteps": 6400, "num_minibatches": 1, "runs_dir": tmp_path / "runs"}),
    ]
    first = start(*words, env=env)
    wait_until(lambda: logged_updates(tmp_path / "runs") >= 3, first)
    first.send_signal(signal.SIGTERM)
    first.communicate()
    second = start(*words, env=env)
    second.communicate()
    assert (first.returncode, second.returncode) == (143, 0)

    (folder,) = (tmp_path / "runs").iterdir()
    files = sorted(folder.glob("wandb/offline-run-*/*.wandb"))
    logged = [record for path in files for record in records(path)]
    assert len(files) == 2
    assert {r.run.run_id for r in logged if r.HasField("run")} == {read_json(folder / "config.json")["run_id"]}
    assert any(r.metric.glob_name == "*" and r.metric.step_metric == "global_step" for r in logged)
    steps = [
        item.value_json for r in logged for item in r.history.item if "global_step" in (item.key, *item.nested_key)
    ]
    assert steps == [row["global_step"] for row in read_csv(folder / "metrics.csv")] and len(steps) == 100


def test_a_wandb_that_cannot_start_is_one_line(command, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    code, _, err = command(rs_signpg, "--track", *flags(**TINY, runs_dir=tmp_path))
    assert code == 2 and "--track" in err and len(err.splitlines()) == 1
