import numpy as np
import pytest
from helpers import SCRIPTS, over, train_tiny
from PIL import Image

import rs_npg
import rs_signpg
from benchmark import frames, watch


@over(SCRIPTS)
def test_the_gif_has_a_frame_for_each_step(script, command, tmp_path):
    folder = train_tiny(script, tmp_path, env_id="freeway")
    before = set(folder.iterdir())
    assert command(watch, folder, "--out", tmp_path / "play.gif", "--steps", 12)[0] == 0
    assert Image.open(tmp_path / "play.gif").n_frames == 12 and set(folder.iterdir()) == before
    assert len(next(watch.play(folder, 1, 1)).policies) == (2 if script in (rs_signpg, rs_npg) else 1)


def test_the_bars_are_the_policy_and_its_improvement_by_the_runs_own_script(tmp_path):
    folder = train_tiny(rs_signpg, tmp_path, env_id="breakout", eta=0.1, final_boost=5)
    (folder / "script.py").write_text(rs_signpg.SOURCE.replace("args.eta * adv", "2 * args.eta * adv"), "utf-8")
    moment = next(watch.play(folder, 1, 1))
    steps = np.log(moment.policies[1]) - np.log(moment.policies[0])
    assert np.ptp(steps) == pytest.approx(2.0, abs=1e-4) and moment.action_names == ["n", "l", "r"]
    pixels = np.array(frames.draw(moment._replace(policies=[[0.2, 0.3, 0.5], [0.1, 0.1, 0.8]])))[30:]
    longest = [(pixels == colour).sum(axis=1).max() - 1 for colour in (frames.GREY, frames.BLUE)]
    assert longest == [0.5 * frames.BAR_LENGTH, 0.8 * frames.BAR_LENGTH]


def test_a_folder_that_is_no_run_is_refused(command, tmp_path):
    code, _, err = command(watch, tmp_path)
    assert code == 2 and "not a run folder" in err
