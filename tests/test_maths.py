"""The scripts' equations, against references that share no code with them."""

import copy
import re

import numpy as np
import pytest
import torch
from helpers import TINY, flags, over, read_checkpoint, read_csv, seen, train_tiny
from minatar import Environment
from scipy.signal import correlate
from scipy.special import logsumexp, rel_entr, softmax

import ppo_baseline
import rs_npg
import rs_signpg

RS = [rs_signpg, rs_npg]


def random_boards(count, channels=4):
    return torch.rand(count, 10, 10, channels) < 0.1


def opinionated_network(script, actions=5, spread=1.0):
    network = script.Network(4, actions, "pooled")
    torch.nn.init.normal_(network.head.weight, std=1.0)
    network.spread = torch.tensor(spread)
    return network


def outputs(network, boards):
    return [x.detach().double().numpy() for x in network(boards)]


def papers_policy(script, logits, q, eta, gamma):
    """pi', from the paper's equations, for one state."""
    advantages = q - softmax(logits) @ q
    return softmax(logits + (eta * np.sign(advantages) if script is rs_signpg else eta / (1 - gamma) * advantages))


def spy(monkeypatch, owner, name):
    """Record each call's inputs, as they were then, and its result."""
    calls, function = [], getattr(owner, name)

    def recorded(*inputs):
        calls.append([copy.deepcopy(inputs)])
        calls[-1].append(function(*inputs))
        return calls[-1][1]

    monkeypatch.setattr(owner, name, recorded)
    return calls


@over(RS)
def test_with_the_docstrings_command_the_actions_loss_and_optimiser_are_the_papers(
    script, command, tmp_path, monkeypatch
):
    off = re.search(r"python \S+ (.*)", script.__doc__)[1].split()
    settings = {"eta": 0.3, "gamma": 0.9, "vf_coef": 0.4, "feature_coef": 0.2, "kl_coef": 0.7, "num_minibatches": 1}
    settings["max_grad_norm"] = 0.01
    losses, draws = spy(monkeypatch, script, "losses"), spy(monkeypatch, torch, "multinomial")
    assert command(script, *off, *flags(**TINY | settings, runs_dir=tmp_path))[0] == 0 and len(losses) == 4

    twin = copy.deepcopy(losses[0][0][0])
    adam = torch.optim.Adam(twin.parameters())
    for update, ((network, batch, args), parts) in enumerate(losses):  # one minibatch: the weights that acted
        assert network.spread == 1  # the advantages stay in units of reward
        logits, values, raw, features = outputs(network, batch["boards"])
        improved = np.array([papers_policy(script, x, q, 0.3, 0.9) for x, q in zip(logits, raw)])
        drawn_from = torch.cat([policy for (policy, _), _ in draws[16 * update :][:16]])
        np.testing.assert_allclose(np.sort(drawn_from, axis=0), np.sort(improved, axis=0), rtol=1e-4)
        q = values[:, None] + raw - (improved * raw).sum(axis=1, keepdims=True)
        expected = 0.4 * np.mean((q[range(64), batch["actions"][:, 0]] - batch["targets"].numpy()) ** 2) / 2
        expected += 0.2 * logsumexp((features**2).sum(axis=1))
        expected += 0.7 * rel_entr(improved, softmax(logits, axis=1)).sum(axis=1).mean()
        assert parts["loss"].item() == pytest.approx(expected, rel=1e-4)

        twin.load_state_dict(network.state_dict())
        adam.param_groups[0]["lr"] = 0.004 * (1 - update / 4) ** 2
        adam.zero_grad()
        monkeypatch.undo()
        script.losses(twin, batch, args)["loss"].backward()
        torch.nn.utils.clip_grad_norm_(twin.parameters(), 0.01)
        adam.step()
    torch.testing.assert_close(read_checkpoint(next(tmp_path.iterdir()))["network"], twin.state_dict())


def test_signpg_moves_each_logit_by_eta_whatever_the_scale():
    assert rs_signpg.improve(torch.ones(4), torch.tensor([1e-9, -50.0, 0.0, 3.0]), 0.25).tolist() == [
        1.25,
        0.75,
        1,
        1.25,
    ]


@over(RS)
@pytest.mark.parametrize("eta", [0.01, 3.0])
def test_the_improved_policy_has_a_positive_expected_advantage(script, eta):
    network, boards = opinionated_network(script, spread=0.3), random_boards(500)
    logits, _, raw, _ = outputs(network, boards)
    improved = script.think(network, boards, script.Args(eta=eta))[1].detach().numpy()
    assert (((improved - softmax(logits, axis=1)) * raw).sum(axis=1) > 0).all()


@over(RS)
def test_the_soft_advantage_is_that_of_the_entropy_regularised_objective_in_units_of_the_spread(script):
    network, boards = opinionated_network(script, spread=0.5), random_boards(50)
    logits, _, raw, _ = outputs(network, boards)
    soft_q = raw / 0.5 - 0.7 * np.log(softmax(logits, axis=1))
    expected = [papers_policy(script, x, q, 0.2, 0.9) for x, q in zip(logits, soft_q)]
    improved = script.think(network, boards, script.Args(eta=0.2, gamma=0.9), 0.7)[1]
    np.testing.assert_allclose(improved.detach(), expected, rtol=1e-4)


@over(RS)
@pytest.mark.parametrize("improved_sampling", [True, False])
def test_the_games_get_actions_drawn_from_the_improved_policy(script, improved_sampling, monkeypatch):
    # Q = (1, 0.501, 0) and pi favours the first action, so the second is above the plain mean but below pi's.
    args = script.Args(env_id="breakout", eta=1.0, gamma=0.5, improved_sampling=improved_sampling, num_steps=64)
    network, taken = script.Network(4, 3, "pooled"), []
    network.head.weight.data.zero_()
    network.head.bias.data = torch.tensor([2.0, 0, 0, 0, 1 / 0.3, 0.501 / 0.3, 0])
    monkeypatch.setattr(Environment, "act", lambda _, action: taken.append(action) or (0, False))
    batch = script.rollout(network, script.Games(args, 128, 0), 0.0, args)
    improved = softmax(np.array([2, 0, 0]) + ([1, -1, -1] if script is rs_signpg else [2, 1.002, 0]))
    expected = improved if improved_sampling else softmax([2, 0, 0])
    np.testing.assert_allclose(np.bincount(taken)[[0, 1, 3]] / 8192, expected, atol=0.012)
    np.testing.assert_allclose(batch["improved_policy"][0], improved, rtol=1e-5)
    assert not any(x.requires_grad for x in batch.values())  # pi' and the targets are fixed


def test_our_term_of_the_loss_is_the_advantages_error_in_units_of_the_spread():
    network, (old_values, targets) = opinionated_network(rs_signpg, spread=0.5), torch.randn(2, 16)
    batch = {"boards": random_boards(16), "actions": torch.randint(5, (16, 1)), "values": old_values}
    batch |= {"improved_policy": torch.randn(16, 5).softmax(1), "targets": targets}
    off, on = (rs_signpg.losses(network, batch, rs_signpg.Args(adv_coef=x))["loss"].item() for x in (0, 1.3))
    raw = outputs(network, batch["boards"])[2]
    advantages = raw[range(16), batch["actions"][:, 0]] - (raw * batch["improved_policy"].numpy()).sum(axis=1)
    assert on - off == pytest.approx(
        1.3 * np.mean(((advantages - (targets - old_values).numpy()) / 0.5) ** 2) / 2, 1e-4
    )


def test_the_regulariser_does_not_overflow():
    network, args = opinionated_network(rs_signpg), rs_signpg.Args(num_steps=4)
    batch = rs_signpg.rollout(network, rs_signpg.Games(args, 2, 0), 0.0, args)
    network.trunk.hidden.weight.data *= 100
    assert 1000 < rs_signpg.losses(network, batch, args)["feature_loss"].item() < np.inf


@pytest.mark.parametrize("norm_adv", [True, False])
def test_the_ppo_loss_is_the_textbooks(norm_adv):
    network, boards, actions = opinionated_network(ppo_baseline), random_boards(64), torch.randint(5, (64, 1))
    logits, values = outputs(network, boards)
    policy, ratios = softmax(logits, axis=1), np.linspace(0.5, 1.5, 64)
    log_probs = torch.tensor(np.log(policy[np.arange(64), actions[:, 0]] / ratios)).float()
    advantages, targets = 3 * torch.randn(2, 64) + 1
    batch = dict(boards=boards, actions=actions, log_probs=log_probs, advantages=advantages, targets=targets)
    loss = ppo_baseline.losses(network, batch, 0.2, 0.1, ppo_baseline.Args(vf_coef=0.4, norm_adv=norm_adv))

    advantages = advantages.numpy()
    advantages = (advantages - advantages.mean()) / advantages.std() if norm_adv else advantages
    gains = [a * (min(r, 1.2) if a > 0 else max(r, 0.8)) for r, a in zip(ratios, advantages)]
    expected = -np.mean(gains) + 0.4 * np.mean((values - targets.numpy()) ** 2) / 2
    assert loss["loss"].item() == pytest.approx(expected + 0.1 * (policy * np.log(policy)).sum() / 64, rel=1e-4)


@over([*RS, ppo_baseline])
@pytest.mark.parametrize("trace", [0.0, 0.7, 1.0])
def test_targets_equal_a_slow_reference_across_terminations_and_truncations(script, trace):
    is_ppo = script is ppo_baseline
    settings = {"gae_lambda": trace} if is_ppo else {"td_lambda": trace, "eta": 0.2}
    args = script.Args(env_id="breakout", num_steps=30, max_episode_steps=13, gamma=0.9, **settings)
    network, games = opinionated_network(script, actions=3), script.Games(args, 8, 0)
    twins = copy.deepcopy(games.copies)
    batch = script.rollout(network, games, *[0.0] * (not is_ppo), args)

    def value_and_q(board, action):
        logits, value, *rest = (x[0] for x in outputs(network, seen([board])))
        if is_ppo:
            return value, value
        return value, value + rest[0][action] - papers_policy(script, logits, rest[0], 0.2, 0.9) @ rest[0]

    endings = set()
    for twin, actions, targets in zip(twins, batch["actions"].view(30, 8).T.tolist(), batch["targets"].view(30, 8).T):
        qs, errors, ends, length = [], [], [], 0
        for action in actions:  # each step's one-step TD error, from a replay in the bare game
            qs.append(value_and_q(twin.state(), action)[1])
            reward, terminated = twin.act([0, 1, 3][action])
            errors.append(reward + (0 if terminated else 0.9 * value_and_q(twin.state(), 0)[0]) - qs[-1])
            length += 1
            ends.append(terminated or length == 13)
            if ends[-1]:
                endings.add(terminated)
                twin.reset()
                length = 0
        for t in range(30):  # the lambda-return is Q plus the discounted errors up to the episode's end
            stop = next((k for k in range(t, 30) if ends[k]), 29)
            expected = qs[t] + sum((0.9 * trace) ** (k - t) * errors[k] for k in range(t, stop + 1))
            assert targets[t].item() == pytest.approx(expected, abs=1e-4)
    assert endings == {True, False}
    if is_ppo:
        logits, values = network(batch["boards"])
        torch.testing.assert_close(batch["advantages"], batch["targets"] - values)
        torch.testing.assert_close(batch["log_probs"], logits.log_softmax(1).gather(1, batch["actions"])[:, 0])


def test_the_temperature_falls_linearly_and_the_spread_is_the_last_batchs(tmp_path, monkeypatch):
    rollouts = spy(monkeypatch, rs_signpg, "rollout")
    folder = train_tiny(rs_signpg, tmp_path, tau=0.4, env_id="breakout", muon_learning_rate=0.032)
    assert [tau for (_, _, tau, _), _ in rollouts] == pytest.approx([0.4, 0.3, 0.2, 0.1])
    spreads = [network.spread for (network, *_), _ in rollouts] + [read_checkpoint(folder)["network"]["spread"]]
    expected = [1, *(np.std((batch["targets"] - batch["values"]).numpy()) for _, batch in rollouts)]
    np.testing.assert_allclose(spreads, expected, atol=2e-4)
    assert read_checkpoint(folder)["muon"]["param_groups"][0]["lr"] == pytest.approx(0.032 / 4**2)


@pytest.mark.parametrize("anneal, expected", [(True, [0.4, 0.3, 0.2, 0.1]), (False, [0.4] * 4)])
def test_ppos_entropy_bonus_falls_linearly(anneal, expected, tmp_path, monkeypatch):
    losses = spy(monkeypatch, ppo_baseline, "losses")
    train_tiny(ppo_baseline, tmp_path, ent_coef=0.4, anneal_entropy=anneal, num_minibatches=1)
    assert [ent_coef for (*_, ent_coef, _), _ in losses] == pytest.approx(expected)


def test_the_pooled_filters_see_a_pattern_wherever_it_is():
    trunk, boards = rs_signpg.PooledTrunk(1), torch.zeros(2, 1, 10, 10)
    boards[0, 0, 2:4, 2:5] = boards[1, 0, 6:8, 4:7] = torch.tensor([[1.0, 0, 1], [0, 1, 1]])
    assert not torch.allclose(*trunk(boards))
    trunk.hidden.weight.data = torch.eye(128, 176)  # the first 32 features are now the pooled filters'
    filters, bias = trunk.near.weight.detach()[:, 0], trunk.near.bias.detach()
    best = torch.tensor([correlate(boards[0, 0], x, mode="same").max() for x in filters]) + bias
    torch.testing.assert_close(trunk(boards)[:, :32], torch.nn.ELU()(torch.nn.ELU()(best)).expand(2, 32))


def test_the_minatar_network_is_the_literatures(tmp_path):
    checkpoint = read_checkpoint(train_tiny(rs_signpg, tmp_path, network="minatar"))
    shapes = [tuple(x.shape) for name, x in checkpoint["network"].items() if name.startswith("trunk")]
    assert shapes == [(16, 4, 3, 3), (16,), (128, 1024), (128,)]
    assert [tuple(x["momentum"].shape) for x in checkpoint["muon"]["state"].values()] == shapes[::2]
    assert [tuple(x["exp_avg"].shape) for x in checkpoint["adam"]["state"].values()] == [
        (16,),
        (128,),
        (11, 128),
        (11,),
    ]


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="needs a torch with its own Muon")
def test_muon_is_torchs_in_full_precision():
    ours, theirs = torch.zeros(16, 4, 3, 3, requires_grad=True), torch.zeros(16, 36, requires_grad=True)
    muon = rs_signpg.Muon([ours], {"lr": 0.1})
    reference = torch.optim.Muon([theirs], lr=0.1, momentum=0.9, weight_decay=0, ns_steps=3)
    for scale in [0.0, 1.0, 3.0, 0.5]:
        theirs.grad = scale * torch.randn(16, 36)
        ours.grad = theirs.grad.clone().view_as(ours)
        muon.step()
        reference.step()
    assert (ours.flatten(1) - theirs).norm() < 0.03 * theirs.norm()  # torch's rounds to bfloat16


@pytest.mark.parametrize("batch_size, minibatches", [(1, 1), (5, 5), (11, 4)])
@over([rs_signpg, ppo_baseline])
def test_every_sample_is_used_once_an_epoch_and_tiny_minibatches_stay_finite(
    script, batch_size, minibatches, tmp_path, monkeypatch
):
    rollouts, losses = spy(monkeypatch, script, "rollout"), spy(monkeypatch, script, "losses")
    settings = {"num_envs": 1, "num_steps": batch_size, "total_timesteps": batch_size, "num_minibatches": minibatches}
    (row,) = read_csv(train_tiny(script, tmp_path, update_epochs=3, **settings) / "metrics.csv")
    used = torch.cat([inputs[1]["targets"] for inputs, _ in losses]).view(3, batch_size)
    assert all(sorted(epoch) == sorted(rollouts[0][1]["targets"]) for epoch in used) and len(losses) == 3 * minibatches
    assert np.isfinite(float(row["losses/loss"])) and (batch_size == 1 or not used[0].equal(used[1]))
