"""The GPU paths. Each test is skipped where the machine has no such device."""

import pytest
import torch
from helpers import SCRIPTS, crash, over, read_checkpoint, read_csv, read_json, train_tiny


def first_losses(folder):
    return [float(cell) for name, cell in read_csv(folder / "metrics.csv")[0].items() if name.startswith("losses/")]


@over(SCRIPTS)
@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_a_gpu_run_matches_the_cpu_and_resumes_there(script, device, tmp_path):
    if not getattr(torch, device).is_available():
        pytest.skip("no such device")
    crash(script, tmp_path / "gpu", update=3, device=device)
    assert read_checkpoint(next(tmp_path.glob("gpu/*")))["network"]["head.bias"].is_cpu
    resumed, plain = train_tiny(script, tmp_path / "gpu"), train_tiny(script, tmp_path / "cpu")
    assert read_json(resumed / "summary.json")["global_step"] == 256
    assert first_losses(resumed) == pytest.approx(first_losses(plain), rel=0.1, abs=1e-3)
