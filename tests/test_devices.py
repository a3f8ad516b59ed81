"""--compile and the GPU paths. Each test is skipped where the machine lacks what it needs."""

import shutil

import pytest
import torch
from helpers import SCRIPTS, over, read_csv, read_json, train_tiny

import rs_signpg

GPUS = [
    pytest.param(device, compile, marks=pytest.mark.skipif(not getattr(torch, device).is_available(), reason="no GPU"))
    for device, compile in [("cuda", False), ("cuda", True), ("mps", False)]
]


def first_losses(folder):
    return [float(cell) for name, cell in read_csv(folder / "metrics.csv")[0].items() if name.startswith("losses/")]


@pytest.mark.skipif(not shutil.which("g++"), reason="no C++ compiler")
def test_compiling_changes_only_the_rounding(tmp_path):
    plain, compiled = (train_tiny(rs_signpg, tmp_path / str(on), compile=on, num_minibatches=1) for on in (False, True))
    assert first_losses(compiled) == pytest.approx(first_losses(plain), rel=1e-2, abs=1e-5)


@over(SCRIPTS)
@pytest.mark.parametrize("device, compile", GPUS)
def test_a_gpu_run_matches_the_cpu_and_resumes_there(script, device, compile, tmp_path, monkeypatch):
    log = script.Run.log

    def log_until_half_way(run, metrics):
        if run.games.global_step > 128:
            raise KeyboardInterrupt
        log(run, metrics)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(script, "CHECKPOINT_SECONDS", -1)
        patch.setattr(script.Run, "log", log_until_half_way)
        train_tiny(script, tmp_path / "gpu", device=device, compile=compile)
    resumed, plain = train_tiny(script, tmp_path / "gpu"), train_tiny(script, tmp_path / "cpu")
    assert read_json(resumed / "summary.json")["global_step"] == 256
    assert first_losses(resumed) == pytest.approx(first_losses(plain), rel=0.1, abs=1e-3)
