"""The sweep, on the real script and, where only the launcher is at stake, on a stand-in that starts quickly."""

import shlex
import signal
import sys

import pytest
from helpers import ROOT, TINY, flags, logged_updates, start, train_tiny, wait_until

import rs_signpg
from benchmark import grid, sweep

STAND_IN = """
import os, pathlib, sys, time
flags = dict(zip(sys.argv[1::2], sys.argv[2::2]))
runs = pathlib.Path(flags["--runs-dir"])
folder = runs / f"{flags['--env-id']}__stand_in__{flags['--seed']}__abc123"
print(folder, flush=True)
folder.mkdir(exist_ok=True)
while (runs.parent / "hold").exists():
    time.sleep(0.01)
if flags["--env-id"] == "freeway" and (runs.parent / "fail").exists():
    sys.exit("error: the chicken is missing")
with open(folder / "summary.json", "a") as file:
    file.write(f"original {os.environ['OMP_NUM_THREADS']}")
"""


@pytest.fixture
def stand_in(tmp_path):
    (tmp_path / "my idea.py").write_text(STAND_IN)
    where = ["--env-ids", "freeway", "asterix", "--num-seeds", 2, "--runs-dir", tmp_path / "runs"]
    return ["-m", "benchmark.sweep", "--scripts", tmp_path / "my idea.py", *where]


def summaries(tmp_path):
    return [path.read_text() for path in tmp_path.glob("runs/*/summary.json")]


def test_failures_are_named_the_rest_finish_and_a_second_sweep_runs_only_what_is_left(stand_in, tmp_path):
    (tmp_path / "fail").touch()
    process = start(*stand_in, "--workers", 1000)
    out, err = process.communicate()
    assert process.returncode == 1 and summaries(tmp_path) == ["original 1"] * 2  # the cores are divided
    assert err.count("failed: my idea.py --env-id freeway") == 2 and err.count("the chicken is missing") == 2
    assert sum(str(log) in err for log in tmp_path.glob("runs/logs/*")) == 2
    assert "\r" not in out + err and "[4/4, 00:00 left]" in out

    (tmp_path / "fail").unlink()
    process = start(*stand_in, "--workers", 1000)
    assert "4 runs, 2 already finished" in process.communicate()[0]
    assert process.returncode == 0 and summaries(tmp_path) == ["original 1"] * 4


def test_editing_the_script_does_not_change_the_runs_still_waiting(stand_in, tmp_path):
    (tmp_path / "hold").touch()
    process = start(*stand_in, "--workers", 1)
    wait_until(lambda: list(tmp_path.glob("runs/*__*")), process)
    (tmp_path / "my idea.py").write_text(STAND_IN.replace("original", "edited"))
    (tmp_path / "hold").unlink()
    process.communicate()
    assert [text.split()[0] for text in summaries(tmp_path)] == ["original"] * 4
    assert "4 runs, 0 already finished" in start(*stand_in).communicate()[0]


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_stops_the_children_and_the_sweep_resumes_to_the_same_bytes(tmp_path):
    settings = TINY | {"total_timesteps": 12800, "num_minibatches": 1, "update_epochs": 1}
    where = ["--env-ids", "Breakout", "--num-seeds", 1, "--runs-dir", tmp_path / "runs"]
    words = ["-m", "benchmark.sweep", "--scripts", "rs_signpg", *where, "--", *flags(**settings)]
    process = start(*words)
    wait_until(lambda: logged_updates(tmp_path / "runs") >= 2, process)
    process.send_signal(signal.SIGINT)
    _, err = process.communicate()
    (log,) = tmp_path.glob("runs/logs/*")
    assert process.returncode == 130 and "failed" not in err and "stopped at step" in log.read_text()

    start(*words).communicate()
    whole = train_tiny(rs_signpg, tmp_path / "whole", env_id="breakout", **settings)
    assert "resuming at step" in log.read_text()
    assert (tmp_path / "runs" / whole.name / "episodes.csv").read_bytes() == (whole / "episodes.csv").read_bytes()
    assert "1 runs, 1 already finished" in start(*words).communicate()[0]


def test_the_default_workers_divide_the_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(sweep.os, "sched_getaffinity", lambda _: range(8), raising=False)
    script = grid.Script.find("rs_signpg")
    jobs = [grid.Job(script, words, tmp_path) for words in [(), ("--threads", "4")]]
    assert [sweep.LocalPool([job], None).workers for job in jobs] == [8, 2]


def test_a_dry_run_prints_the_grid_and_sweeps_each_flag_over_the_scripts_that_have_it(command, tmp_path):
    where = [
        "--env-ids",
        "asterix",
        "--num-seeds",
        2,
        "--first-seed",
        100,
        "--runs-dir",
        tmp_path / "runs",
        "--dry-run",
    ]
    swept = ["--eta", "0.02", "0.1", "--improved-sampling", "--no-improved-sampling", "--exp-name=a;b"]
    code, out, err = command(sweep, "--scripts", ROOT / "rs_signpg.py", "ppo_baseline", *where, "--", *swept)
    commands = [shlex.split(line) for line in out.splitlines()]
    assert code == 0 and len({*out.splitlines()}) == 2 * (4 + 1) and not (tmp_path / "runs").exists()
    assert "--eta does not apply to ppo_baseline.py" in err
    parsed = [rs_signpg.parse_args(words[2:]) for words in commands if words[1].endswith("rs_signpg.py")]
    expected = {(seed, eta, on, "a;b") for seed in (100, 101) for eta in (0.02, 0.1) for on in (True, False)}
    assert {(args.seed, args.eta, args.improved_sampling, args.exp_name) for args in parsed} == expected


@pytest.mark.parametrize(
    "words, cause",
    [
        ("--scripts nowhere.py", "no script nowhere.py"),
        ("--scripts rs_signpg --num-seeds 0", "--num-seeds"),
        ("--scripts rs_signpg --workers 0", "--workers"),
        ("--scripts rs_signpg -- --seed 3", "--first-seed"),
        ("--scripts rs_signpg -- --etta 3", "no script has the flag --etta"),
        ("--scripts rs_signpg -- --threads 1 2", "--threads takes one value"),
        ("--scripts rs_signpg --slurm.minutes 90", "--slurm.partition"),
        ("--scripts rs_signpg -- 3", "follows no flag"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(words, cause, command, tmp_path):
    code, _, err = command(sweep, "--runs-dir", tmp_path / "runs", *words.split())
    assert code == 2 and cause in err and len(err.splitlines()) == 1 and not (tmp_path / "runs").exists()
