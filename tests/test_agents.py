"""Stored agents: loading them, playing them again, and watching them."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import SCRIPTS, edited, import_copy, over, read_checkpoint, read_csv, train_tiny
from minatar import Environment
from PIL import Image
from scipy import stats

import ppo_baseline
import rs_signpg
import sarsa_baseline
from benchmark import evaluate, frames, report, runs, trust, watch
from benchmark.agent import load_agent
from benchmark.cli import InputError

BOARD = Environment("freeway").state()


def opinionated(folder, bias):
    """Make a stored agent think the same of every board."""
    checkpoint = read_checkpoint(folder)
    checkpoint["network"]["head.weight"].zero_()
    checkpoint["network"]["head.bias"] = torch.tensor(bias)
    torch.save(checkpoint, folder / "checkpoint.pt")
    return folder


@pytest.fixture
def folder(tmp_path):
    """On Freeway, pi prefers to stay and Q says up."""
    trained = train_tiny(rs_signpg, tmp_path / "runs", env_id="freeway", eta=0.1, save_every=128)
    return opinionated(trained, [1.0, 0, 0, 5, 0, 1 / 0.3, 0])


def results(folder):
    return [json.loads(path.read_text()) for path in folder.glob("evaluations/*.json")]


def test_an_agent_gives_its_logits_values_features_and_improved_policy(folder):
    agent = load_agent(str(folder))
    logits, q, features, policy, improved = agent.inspect(BOARD)
    expected = torch.tensor([0.9, 0.1, -0.1]).softmax(0)
    torch.testing.assert_close([logits, policy, improved], [torch.tensor([1.0, 0, 0]), logits.softmax(0), expected])
    torch.testing.assert_close(q, 5 + torch.tensor([0.0, 1, 0]) - expected[1])
    torch.testing.assert_close(features, agent.network.trunk(torch.tensor(BOARD).permute(2, 0, 1)[None].float())[0])
    with pytest.raises(InputError, match=r"\(10, 10, 7\)"):
        agent.inspect(Environment("asterix").state())


def test_the_baselines_lack_what_their_algorithms_lack(command, tmp_path):
    ppo, sarsa = (train_tiny(script, tmp_path, env_id="freeway") for script in (ppo_baseline, sarsa_baseline))
    assert [x is None for x in load_agent(ppo).inspect(BOARD)] == [False, True, False, False, True]
    assert load_agent(opinionated(sarsa, [1.0, 3, 2])).inspect(BOARD).q.tolist() == [1, 3, 2]
    code, _, err = command(evaluate, tmp_path, "--episodes", 2, "--policies", "pi", "improved", "q")
    assert code == 0 and err.count("left out") == 3 and (len(results(ppo)), len(results(sarsa))) == (1, 2)


def test_each_policy_takes_its_own_actions(folder, command, monkeypatch):
    taken = []
    monkeypatch.setattr(Environment, "act", lambda _, action: taken.append(action) or (0, False))
    ups = {"own": 0, "pi": 0, "q": 1, "improved --etas 0.4": 0, "improved --etas 0.6": 1}
    ups |= {"pi --sampled": 1 / (np.e + 2), "improved --sampled --etas 1": np.e / (1 + np.e + 1 / np.e)}
    for words, share in ups.items():
        taken.clear()
        assert command(evaluate, folder, "--episodes", 40, "--policies", *words.split())[0] == 0
        assert len(taken) == 40 * 50 and taken.count(2) / len(taken) == pytest.approx(share, abs=0.04)


def test_results_are_stored_with_their_settings_beside_untouched_records_and_tabulated(folder, command, tmp_path):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    words = [
        folder,
        "--episodes",
        7,
        "--policies",
        "q",
        "--max-episode-steps",
        200,
        "--protocol",
        "paper",
        "--snapshots",
    ]
    code, out, _ = command(evaluate, *words)
    assert code == 0 and {path: path.read_bytes() for path in before} == before
    assert sorted(result["global_step"] for result in results(folder)) == [128, 256]
    shutil.rmtree(folder / "evaluations")
    _, out, _ = command(evaluate, *words[:-1])
    (result,) = results(folder)
    low, high = stats.ttest_1samp(result["returns"], 0).confidence_interval()
    assert f"{(low + high) / 2:.2f} ± {(high - low) / 2:.2f} (7 episodes, 7 capped)" in out and low < high
    assert command(report, folder, "--out", tmp_path)[0] == 0 and not (tmp_path / "standard_evaluations.csv").exists()
    (row,) = read_csv(tmp_path / "paper_evaluations.csv")
    assert (row["acting"], row["trained_on"], row["cap"], row["capped"]) == ("greedy on Q", "standard", "200", "7")
    assert [float(row["return_low"]), float(row["return_high"])] == pytest.approx([low, high], abs=1e-4)


def test_the_seed_and_the_protocol_choose_the_games_and_no_two_episodes_share_one(folder, monkeypatch):
    monkeypatch.setattr(evaluate, "COPIES", 2)
    games, seed = [], Environment.seed
    agent = load_agent(folder).with_args(max_episode_steps=1)
    monkeypatch.setattr(
        Environment, "seed", lambda x, words: games.append((*words, x.sticky_action_prob)) or seed(x, words)
    )
    for changes in [{}, {}, {"seed": 2}, {"protocol": "paper"}]:
        assert len(evaluate.play(agent.with_args(**changes), 5, "likeliest")) == 5
    assert len(set(games)) == 15 and len({game[:4] for game in games}) == 10


@pytest.mark.parametrize("words", ["--episodes 0", "--seed -1", "--etas 1", "--policies improved --etas nan"])
def test_evaluate_refuses_bad_flags_in_one_line(words, command, tmp_path):
    code, _, err = command(evaluate, tmp_path, *words.split())
    assert code == 2 and words.split()[-2] in err and len(err.splitlines()) == 1


def test_a_stored_result_is_reused_only_for_the_same_weights(folder, command, monkeypatch):
    words, play = [folder, "--episodes", 3, "--max-episode-steps", 200, "--policies", "q"], evaluate.play
    first = command(evaluate, *words)[1]
    monkeypatch.setattr(evaluate, "play", None)
    assert command(evaluate, *words)[1] == first and results(folder)[0]["mean"] > 0
    monkeypatch.setattr(evaluate, "play", play)
    command(evaluate, opinionated(folder, [0.0, 0, 0, 0, 1, 0, 0]), *words[1:])
    assert [result["mean"] for result in results(folder)] == [0]


@pytest.mark.parametrize("text", [b"import os\n", b"def", b"\xff"])
def test_a_damaged_script_is_one_line(text, folder, command):
    (folder / "script.py").write_bytes(text)
    code, _, err = command(evaluate, folder, "--trust")
    assert code == 2 and str(folder) in err and len(err.splitlines()) == 1


def test_damaged_weights_are_named_and_the_other_runs_are_played(folder, command):
    other = train_tiny(rs_signpg, folder.parent, seed=2)
    content = (other / "checkpoint.pt").read_bytes()
    (other / "checkpoint.pt").write_bytes(content[:50_000] + bytes(100) + content[50_100:])
    code, _, err = command(evaluate, folder.parent, "--episodes", 1)
    assert code == 2 and str(other / "checkpoint.pt") in err and len(results(folder)) == 1


@pytest.mark.parametrize("tool", [watch, evaluate])
def test_a_strangers_script_runs_only_when_trusted(tool, folder, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder / "script.py").write_text(rs_signpg.SOURCE + f"open({str(tmp_path / 'ran')!r}, 'w')\n", "utf-8")
    shutil.copy(folder / "script.py", tmp_path / "sent_along.py")
    code, _, err = command(tool, folder)
    assert code == 2 and "--trust" in err and not (tmp_path / "ran").exists()
    command(tool, folder, "--trust")
    assert (tmp_path / "ran").exists()


def test_a_users_own_copy_plays_by_its_own_code_also_after_a_commit_and_an_edit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(trust, "HOME", tmp_path)
    source = edited(rs_signpg, ("eta * advantages.sign()", "3 * eta * advantages.sign()"))
    folder = train_tiny(import_copy(tmp_path / "mine.py", source), tmp_path / "runs", env_id="freeway", eta=0.1)
    thought = load_agent(folder).inspect(BOARD)
    assert np.ptp((thought.improved_policy / thought.policy).log().numpy()) == pytest.approx(0.6, abs=1e-4)

    def commit(path):
        for words in ["init", f"add -f {path}", "-c user.name=x -c user.email=x@example.com commit -m x"]:
            subprocess.run(["git", *words.split()], check=True, capture_output=True)
        (tmp_path / "mine.py").write_text("# edited")
        runs.commit_of.cache_clear()

    (tmp_path / "runs/scripts/0123456789").mkdir(parents=True)
    shutil.copy("mine.py", "runs/scripts/0123456789")
    commit("runs")  # a sweep's folder does not vouch for itself by being in the repository
    with pytest.raises(InputError, match="--trust"):
        load_agent(folder)
    (tmp_path / "mine.py").write_text(source, "utf-8")
    commit("mine.py")
    assert load_agent(folder).global_step == 256


def test_an_agent_is_never_played_by_other_code_than_trained_it(tmp_path, monkeypatch):
    monkeypatch.setattr(rs_signpg, "improve", lambda logits, *_: logits)
    folder = train_tiny(rs_signpg, tmp_path, env_id="freeway")
    with pytest.raises(InputError, match="other code"):
        load_agent(folder)
    thought = load_agent(folder, script=sys.modules["rs_signpg"]).inspect(BOARD)
    assert thought.policy.equal(thought.improved_policy)


@over(SCRIPTS)
def test_the_gif_has_a_frame_for_each_step(script, command, tmp_path):
    folder = train_tiny(script, tmp_path, env_id="freeway")
    before = set(folder.iterdir())
    assert command(watch, folder, "--out", tmp_path / "play.gif", "--steps", 12)[0] == 0
    assert Image.open(tmp_path / "play.gif").n_frames == 12 and set(folder.iterdir()) == before


def test_a_frame_shows_both_policies_the_values_and_the_advantages(folder, monkeypatch):
    moment, texts = next(watch.play(load_agent(folder), 1)), []
    pixels = np.array(frames.draw(moment))[30:]
    longest = [(pixels == colour).sum(axis=1).max() - 1 for colour in (frames.GREY, frames.BLUE)]
    assert longest == [round(0.576 * frames.BAR_LENGTH), round(0.550 * frames.BAR_LENGTH)]
    monkeypatch.setattr("PIL.ImageDraw.ImageDraw.text", lambda _pen, _where, text, *_, **__: texts.append(text))
    frames.draw(moment)
    assert texts[texts.index("up") :][:3] == ["up", "5.75", "+0.788"]


def test_a_folder_that_is_no_run_is_refused(command, tmp_path):
    code, _, err = command(watch, tmp_path)
    assert code == 2 and "not a run folder" in err
