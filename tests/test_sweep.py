"""The sweep, on the real script and, where only the launcher is at stake, on a stand-in that starts quickly."""

import os
import shlex
import signal
import time

import numpy as np
import pytest
from helpers import ROOT, TINY, flags, has_checkpoint, posix_only, start, train_tiny, wait_until

import rs_signpg
from benchmark import jobs, pools, sweep

STAND_IN = """
import os, pathlib, sys, time
flags = dict(zip(sys.argv[1::2], sys.argv[2::2]))
runs = pathlib.Path(flags["--runs-dir"])
folder = runs / f"{flags['--env-id']}__stand_in__{flags['--seed']}__abc123"
folder.mkdir(exist_ok=True)
(folder / "pid").write_text(str(os.getpid()))
while (runs.parent / "hold").exists():
    time.sleep(0.01)
if flags["--env-id"] == "freeway" and (runs.parent / "fail").exists():
    sys.exit("error: the chicken is missing")
with open(folder / "summary.json", "w") as file:
    file.write(f"original {os.environ['OMP_NUM_THREADS']}")
"""


@pytest.fixture
def stand_in(tmp_path):
    (tmp_path / "my idea.py").write_text(STAND_IN)
    where = ["--env-ids", "freeway", "asterix", "--num-seeds", 2, "--runs-dir", tmp_path / "runs"]
    return ["-m", "benchmark.sweep", "--scripts", tmp_path / "my idea.py", *where]


def summaries(tmp_path):
    return [path.read_text() for path in tmp_path.glob("runs/*/summary.json")]


def test_failures_are_named_the_rest_finish_and_a_second_sweep_finishes_them(stand_in, tmp_path):
    (tmp_path / "fail").touch()
    process = start(*stand_in, "--workers", 1000)
    out, err = process.communicate()
    assert process.returncode == 1 and summaries(tmp_path) == ["original 1"] * 2  # the cores are divided
    assert err.count("failed: my idea.py --env-id freeway") == 2 and err.count("the chicken is missing") == 2
    assert sum(str(log) in err for log in tmp_path.glob("runs/logs/*")) == 2
    assert "\r" not in out + err and "[4/4, 00:00 left]" in out

    (tmp_path / "fail").unlink()
    process = start(*stand_in, "--workers", 1000)
    process.communicate()
    assert process.returncode == 0 and summaries(tmp_path) == ["original 1"] * 4


def test_editing_the_script_does_not_change_the_runs_still_waiting(stand_in, tmp_path):
    (tmp_path / "hold").touch()
    process = start(*stand_in, "--workers", 1)
    wait_until(lambda: list(tmp_path.glob("runs/*__*")), process)
    (tmp_path / "my idea.py").write_text(STAND_IN.replace("original", "edited"))
    (tmp_path / "hold").unlink()
    process.communicate()
    assert [text.split()[0] for text in summaries(tmp_path)] == ["original"] * 4


@posix_only
@pytest.mark.parametrize("name", ["SIGKILL", "SIGHUP", "SIGINT"])
def test_the_runs_end_with_their_sweep(name, stand_in, tmp_path):
    import fcntl

    lock = "import fcntl; held = open(runs.parent / 'held', 'a'); fcntl.flock(held, fcntl.LOCK_SH)\nfolder.mkdir"
    (tmp_path / "my idea.py").write_text(STAND_IN.replace("folder.mkdir", lock))
    (tmp_path / "hold").touch()
    process = start(*stand_in, "--workers", 2, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL))
    wait_until(lambda: len(list(tmp_path.glob("runs/*/pid"))) == 2, process)
    process.send_signal(getattr(signal, name))
    assert "failed" not in process.communicate()[1]
    time.sleep(1)
    try:
        with open(tmp_path / "held") as held:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)  # refused while either run lives
    finally:
        (tmp_path / "hold").unlink()
    assert not summaries(tmp_path)


@posix_only
def test_a_killed_sweep_resumes_to_the_same_bytes(command, tmp_path):
    settings = TINY | {"total_timesteps": 2560, "num_minibatches": 1}
    words = ["--scripts", "rs_signpg", "--env-ids", "Breakout", "--num-seeds", 1, "--runs-dir", tmp_path / "runs"]
    process = start("-m", "benchmark.sweep", *words, "--", *flags(**settings))
    wait_until(lambda: has_checkpoint(tmp_path / "runs"), process)
    process.kill()
    process.communicate()
    whole = train_tiny(rs_signpg, tmp_path / "whole", env_id="breakout", **settings)
    assert command(sweep, *words, "--", *flags(**settings))[0] == 0
    assert "starts at step 64" in next(tmp_path.glob("runs/logs/*")).read_text()
    assert (tmp_path / "runs" / whole.name / "episodes.csv").read_bytes() == (whole / "episodes.csv").read_bytes()


@pytest.fixture
def left_to_do(command, monkeypatch, tmp_path):
    """The seeds that a sweep would start."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def find(script):
        started = []
        monkeypatch.setattr(sweep, "supervise", lambda pool, *_: started.extend(pool.waiting) or [])
        where = ["--env-ids", "Space Invaders", "--num-seeds", 3, "--runs-dir", tmp_path / "runs"]
        assert command(sweep, "--scripts", script, *where, "--", *flags(**TINY), "--muon=False")[0] == 0
        return [job.seed for job in started]

    return find


@pytest.mark.parametrize("name", ["summary.json", "config.json", "episodes.csv"])
def test_only_a_whole_run_counts_as_finished_whoever_started_it(name, left_to_do, tmp_path):
    folders = [train_tiny(rs_signpg, tmp_path / "runs", env_id="space_invaders", muon=False, seed=x) for x in (1, 2)]
    os.truncate(folders[1] / name, 40)
    assert left_to_do("rs_signpg") == [2, 3]


def test_a_copy_finds_its_own_modules_and_is_always_asked_whether_they_have_changed(stand_in, tmp_path):
    source = "from my_word import WORD\n" + STAND_IN.replace("original", "{WORD}") + "def make_config(): ..."
    (tmp_path / "my idea.py").write_text(source)
    (tmp_path / "my_word.py").write_text("WORD = 'mine'")
    start(*stand_in).communicate()
    assert summaries(tmp_path) == ["mine 1"] * 4
    assert not jobs.Script.find(str(tmp_path / "my idea.py")).can_tell_its_folders


def test_an_installed_scripts_neighbours_are_libraries(tmp_path):
    (tmp_path / "site-packages" / "torch").mkdir(parents=True)
    assert jobs.Script(tmp_path / "site-packages" / "rs_signpg.py", rs_signpg.SOURCE.encode()).can_tell_its_folders


def test_flags_that_a_script_inherits_reach_it(command, tmp_path):
    (tmp_path / "child.py").write_text("class Args(rs_signpg.Args):\n    mine: float = 1")
    _, out, _ = command(sweep, "--scripts", tmp_path / "child.py", "rs_npg", "--dry-run", "--", "--eta", 1)
    assert out.count("--eta 1") == len(out.splitlines()) == 50


def test_the_default_workers_divide_the_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    both = [
        jobs.Job(jobs.Script.find("rs_signpg"), "asterix", 1, words, tmp_path) for words in [(), ("--threads", "4")]
    ]
    assert [pools.LocalPool([job], None).workers for job in both] == [8, 2]


@posix_only
def test_a_job_that_slurm_has_suspended_is_waited_for(tmp_path, monkeypatch):
    import submitit

    fakes = {"sbatch": "echo Submitted batch job 7", "srun": "", "sacct": f"cat {tmp_path}/states"}
    for name, line in fakes.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    job = jobs.Job(jobs.Script.find("rs_signpg"), "asterix", 1, (), tmp_path)
    pool = pools.SlurmPool([job], pools.SlurmOptions(partition="any"), None)
    monkeypatch.setattr(submitit.SlurmJob, "exception", lambda _: RuntimeError())
    for state, ended in [("SUSPENDED", {}), ("RUNNING", {}), ("CANCELLED by 0", {job: False})]:
        (tmp_path / "states").write_text(f"JobID|State|NodeList\n7|{state}|node\n7_0|{state}|node\n")
        submitit.SlurmJob.watcher.update()
        assert pool.advance() == ended


@pytest.fixture
def dry_run(command, monkeypatch):
    """The settings of each run of rs_signpg.py that a sweep lists."""

    def parse(*words):
        code, out, err = command(sweep, "--scripts", "rs_signpg", "--env-ids", "asterix", "--dry-run", *words)
        assert code == 0, err
        parsed = []
        monkeypatch.setattr(rs_signpg, "train", lambda args: parsed.append(rs_signpg.checked(args)) or {})
        assert {command(rs_signpg, *shlex.split(line)[2:])[0] for line in out.splitlines()} == {0}
        return parsed

    return parse


def test_a_search_covers_its_ranges_and_draws_the_same_trials_again(dry_run):
    ranges = [
        "--",
        "--eta",
        "log:0.001:10",
        "--gamma",
        "uniform:0.99:0.999",
        "--num-steps",
        "uniform:8:11",
        "--muon",
        "choice:True,False",
    ]
    trials = dry_run("--num-seeds", 1, "--trials", 24, *ranges)
    etas, gammas = np.array([(args.eta, args.gamma) for args in trials]).T
    assert min(np.histogram(np.log10(etas), 4, (-3, 1))[0]) >= 5 and min(np.histogram(gammas, 3, (0.99, 0.999))[0]) >= 7
    assert {args.num_steps for args in trials} == {8, 9, 10, 11} and {args.muon for args in trials} == {True, False}
    assert len(set(gammas)) == 24 and dry_run("--num-seeds", 1, "--trials", 3, *ranges) == trials[:3]
    assert dry_run("--num-seeds", 1, "--trials", 3, "--search-seed", 1, *ranges) != trials[:3]


def test_a_dry_run_prints_the_grid_and_sweeps_each_flag_over_the_scripts_that_have_it(command, dry_run, tmp_path):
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
    assert code == 0 and len({*out.splitlines()}) == 2 * (4 + 1) and not (tmp_path / "runs").exists()
    assert "--eta does not apply to ppo_baseline.py" in err
    parsed = dry_run(*where[2:], "--", *swept)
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
        ("--scripts rs_signpg --trials 3", "needs both"),
        ("--scripts rs_signpg -- --eta log:1:2", "needs both"),
        ("--scripts rs_signpg --trials 3 -- --eta log:0:2", "0 < LOW < HIGH"),
        ("--scripts rs_signpg --trials 3 -- --eta uniform:2", "uniform:LOW:HIGH"),
        ("--scripts rs_signpg --trials 3 -- --eta log:1:2 3", "--eta takes one value"),
        ("--scripts rs_signpg -- 3", "follows no flag"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(words, cause, command, tmp_path):
    code, _, err = command(sweep, "--runs-dir", tmp_path / "runs", *words.split())
    assert code == 2 and cause in err and len(err.splitlines()) == 1 and not (tmp_path / "runs").exists()
