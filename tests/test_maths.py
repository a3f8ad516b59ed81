"""The scripts' equations, against references that share no code with them."""

import copy
import math

import numpy as np
import pytest
import torch
from helpers import over, seen
from scipy.special import rel_entr, softmax

import ppo_baseline
import rs_npg
import rs_signpg

RS = [rs_signpg, rs_npg]


def random_boards(count, channels=4):
    return (torch.rand(count, 10, 10, channels) < 0.1).numpy()


def opinionated_network(script, channels=4, actions=5):
    network = script.Network(channels, actions)
    torch.nn.init.normal_(network.head.weight, std=1.0)
    return network


def test_npg_step_is_the_closed_form():
    logits, advantages = torch.randn(2, 50, 6, dtype=torch.float64)
    weights = softmax(logits.numpy(), axis=1) * np.exp(0.03 * advantages.numpy() / (1 - 0.9))
    improved = rs_npg.improve(logits, advantages, rs_npg.Args(eta=0.03, gamma=0.9))
    np.testing.assert_allclose(improved.softmax(1), weights / weights.sum(axis=1, keepdims=True))


def test_signpg_moves_each_logit_by_eta_whatever_the_scale():
    improved = rs_signpg.improve(torch.ones(4), torch.tensor([1e-9, -50.0, 0.0, 3.0]), rs_signpg.Args(eta=0.25))
    assert improved.tolist() == [1.25, 0.75, 1.0, 1.25]


@over(RS)
@pytest.mark.parametrize("eta", [0.001, 0.05, 3.0])
def test_the_improved_policy_has_a_positive_expected_advantage(script, eta):
    logits, q = 2 * torch.randn(2, 1000, 5, dtype=torch.float64)
    advantages = script.centre(q, logits.softmax(1))
    np.testing.assert_allclose((softmax(logits.numpy(), axis=1) * advantages.numpy()).sum(axis=1), 0, atol=1e-12)
    np.testing.assert_allclose(np.diff(advantages), np.diff(q), atol=1e-12)
    assert ((script.improve(logits, advantages, script.Args(eta=eta)).softmax(1) * advantages).sum(1) > 0).all()


@over(RS)
@pytest.mark.parametrize("improved_sampling", [True, False])
def test_actions_are_drawn_from_the_improved_policy(script, improved_sampling):
    # Q = (1, 0.501, 0) and pi favours the first action, so the second is above the plain mean but below pi's.
    args = script.Args(env_id="breakout", eta=1.0, gamma=0.5, improved_sampling=improved_sampling, num_steps=64)
    network = script.Network(4, 3)
    network.head.weight.data.zero_()
    network.head.bias.data = torch.tensor([2.0, 0, 0, 0, 10, 5.01, 0])
    batch = script.rollout(network, *script.make_games(args, 128, 0), 1.0, args)
    improved = softmax(np.array([2, 0, 0]) + ([1, -1, -1] if script is rs_signpg else [2, 1.002, 0]))
    expected = improved if improved_sampling else softmax([2, 0, 0])
    np.testing.assert_allclose(np.bincount(batch.actions[:, 0]) / 8192, expected, atol=0.012)
    np.testing.assert_allclose(batch.improved_log_policy[0].exp(), improved, rtol=1e-5)


def test_cloning_is_the_forward_kl_and_its_target_has_no_gradient():
    target, policy = (torch.randn(20, 4).log_softmax(1).requires_grad_() for _ in range(2))
    loss = rs_signpg.cloning_loss(target, policy)
    loss.backward()
    assert loss.item() == pytest.approx(
        rel_entr(target.detach().exp().numpy(), policy.detach().exp().numpy()).sum() / 20, rel=1e-5
    )
    assert target.grad is None and policy.grad.abs().sum() > 0


def test_an_operator_may_rule_an_action_out():
    greedy = torch.tensor([[0.0, -math.inf]])
    assert rs_signpg.cloning_loss(greedy, torch.tensor([[0.5, 0.5]]).log()).item() == pytest.approx(math.log(2))


def test_the_regulariser_is_its_formula_and_does_not_overflow():
    features = torch.rand(7, 5)
    expected = math.log(sum(math.exp(sum(x * x for x in row)) for row in features.tolist()))
    assert rs_signpg.feature_loss(features).item() == pytest.approx(expected, rel=1e-5)
    huge = torch.full((2, 4), 100.0, requires_grad=True)
    loss = rs_signpg.feature_loss(huge)
    loss.backward()
    assert loss.item() == pytest.approx(40_000 + math.log(2)) and huge.grad.isfinite().all()


@pytest.mark.parametrize("feature_coef", [0.0, 0.2])
def test_the_rs_loss_is_the_documented_sum(feature_coef):
    network, boards = opinionated_network(rs_signpg), seen(random_boards(16))
    actions, log_improved = torch.randint(5, (16, 1)), torch.randn(16, 5).log_softmax(1)
    old_values, targets = torch.randn(2, 16)
    args = rs_signpg.Args(feature_coef=feature_coef, kl_coef=0.7, vf_coef=0.4, adv_coef=1.3, ent_coef=0.1)
    batch = rs_signpg.Batch(boards, actions, log_improved, old_values, targets)
    loss = rs_signpg.losses(network, batch, torch.tensor(0.5), args)["loss"]

    logits, values, raw, features = (x.detach().double().numpy() for x in network(boards))
    expected = feature_coef * np.log(np.exp((features**2).sum(axis=1)).sum())
    for i, (improved, policy) in enumerate(zip(log_improved.exp().numpy(), softmax(logits, axis=1))):
        advantage, target = raw[i, actions[i].item()] - improved @ raw[i], targets[i].item()
        expected += 0.4 * (values[i] + advantage - target) ** 2 / 2 / 16
        expected += 1.3 * ((advantage - (target - old_values[i].item())) / 0.5) ** 2 / 2 / 16
        expected += (0.7 * rel_entr(improved, policy).sum() - 0.1 * (1 - policy @ policy)) / 16
    assert loss.item() == pytest.approx(expected, rel=1e-5)


def test_the_ppo_loss_is_the_documented_sum():
    network, boards, actions = opinionated_network(ppo_baseline), seen(random_boards(64)), torch.randint(5, (64, 1))
    logits, values, _, _ = (x.detach().double().numpy() for x in network(boards))
    policy, ratios = softmax(logits, axis=1), np.linspace(0.5, 1.5, 64)
    log_probs = torch.tensor(np.log(policy[np.arange(64), actions[:, 0]] / ratios)).float()
    old_values, targets = torch.randn(2, 64)
    batch = ppo_baseline.Batch(boards, actions, log_probs, old_values, targets)
    args = ppo_baseline.Args(clip_coef=0.2, vf_coef=0.4, ent_coef=0.1)
    loss = ppo_baseline.losses(network, batch, torch.tensor(0.5), args)["loss"]

    advantages = (targets - old_values).numpy()
    gains = [
        a * (min(r, 1.2) if a > 0 else max(r, 0.8)) for r, a in zip(ratios, (advantages - advantages.mean()) / 0.5)
    ]
    expected = -np.mean(gains) + 0.4 * np.mean((values - targets.numpy()) ** 2) / 2
    assert loss.item() == pytest.approx(expected - 0.1 * (policy * (1 - policy)).sum() / 64, rel=1e-4)


@over([*RS, ppo_baseline])
@pytest.mark.parametrize("trace", [0.0, 0.7, 1.0])
def test_targets_equal_a_slow_reference_across_terminations_and_truncations(script, trace):
    is_ppo = script is ppo_baseline
    lambda_flag = {"gae_lambda" if is_ppo else "td_lambda": trace}
    args = script.Args(env_id="breakout", num_steps=40, max_episode_steps=13, gamma=0.9, **lambda_flag)
    network, (games, rng) = opinionated_network(script, actions=3), script.make_games(args, 12, 0)
    twins = copy.deepcopy(games.copies)
    batch = script.rollout(network, games, rng, 1.0, args)

    def value_and_q(board, action):
        logits, value, raw, _ = (x[0].detach().numpy() for x in network(seen([board])))
        advantages = raw - softmax(logits) @ raw
        if is_ppo:
            return value, value
        step = np.sign(advantages) if script is rs_signpg else advantages / (1 - 0.9)
        return value, value + raw[action] - softmax(logits + args.eta * step) @ raw

    endings = set()
    for twin, actions, targets in zip(twins, batch.actions.view(40, 12).T.tolist(), batch.targets.view(40, 12).T):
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
        for t in range(40):  # the lambda-return is Q plus the discounted errors up to the episode's end
            stop = next((k for k in range(t, 40) if ends[k]), 39)
            expected = qs[t] + sum((0.9 * trace) ** (k - t) * errors[k] for k in range(t, stop + 1))
            assert targets[t].item() == pytest.approx(expected, abs=1e-4)
    assert endings == {True, False}


@over([*RS, ppo_baseline])
def test_the_boost_comes_only_at_the_end_of_training_and_stays_for_evaluation(script):
    network, observations, args = opinionated_network(script), seen(random_boards(9)), script.Args(final_boost=7)
    logits = 0 if script is ppo_baseline else network(observations).logits
    first, late, last = (script.think(network, observations, args, left)[0] - logits for left in (1, 0.2, 0))
    torch.testing.assert_close(late, first, rtol=1e-3, atol=1e-5)
    torch.testing.assert_close(last, 7 * first, rtol=1e-3, atol=1e-5)
    torch.testing.assert_close(script.think(network, observations, args)[0] - logits, last)


@pytest.mark.parametrize("channels, glimpses", [(4, True), (7, True), (7, False)])
def test_the_first_layer_is_a_convolution_and_a_filtered_glimpse_of_each_channel(channels, glimpses):
    trunk, boards = rs_signpg.Trunk(channels), random_boards(20, channels)
    boards[::2, :, :, 1] = False
    boards[1, :, :, 2], boards[1, 9, 9, 2] = False, True
    images = torch.tensor(boards).permute(0, 3, 1, 2).float()
    kernels = trunk.conv.weight.view(16, 4, 4, channels).permute(0, 3, 1, 2)
    where = torch.nn.functional.conv2d(images, kernels, trunk.conv.bias, stride=3).flatten(2).mT
    near = torch.zeros(20, channels, 16)
    for channel in range(channels * glimpses):  # a dense convolution, read at one cell
        kernels = trunk.filters[channel].view(16, 5, 5, channels).permute(0, 3, 1, 2)
        for i, maps in enumerate(torch.nn.functional.conv2d(images, kernels, padding=2)):
            for row, column in np.argwhere(boards[i, :, :, channel])[:1]:
                near[i, channel] = maps[:, row, column]
    expected = torch.nn.ELU()(trunk.hidden(torch.nn.ELU()(torch.cat([where, near], dim=1)).flatten(1)))
    torch.testing.assert_close(trunk(seen(boards, glimpses=glimpses)), expected)


@pytest.mark.parametrize("muon", [True, False])
def test_the_optimiser_is_torchs_adam_and_muon_after_clipping(muon):
    ours, boards = opinionated_network(rs_signpg), seen(random_boards(256))
    theirs, before = copy.deepcopy(ours), copy.deepcopy(ours)
    optimizer = rs_signpg.Optimizer(
        ours, rs_signpg.Args(learning_rate=2e-4, muon_learning_rate=2e-3, max_grad_norm=0.5, muon=muon)
    )
    trunk = theirs.trunk
    filters = list(trunk.filters.detach())  # torch's Muon takes matrices only: these share the stack's memory
    matrices, rest = [trunk.conv.weight, trunk.hidden.weight, *filters], [trunk.conv.bias]
    references = [
        torch.optim.Muon(matrices, lr=1e-3, momentum=0.9, weight_decay=0, ns_steps=3),
        torch.optim.Adam([*rest, *theirs.head.parameters()], lr=1e-4),
    ]
    references = references if muon else [torch.optim.Adam(theirs.parameters(), lr=1e-4)]
    for scale in [1.0, 100.0, 0.01]:
        noise = torch.randn(256, 5) * scale
        optimizer.step((ours(boards)[0] * noise).mean(), remaining=0.5**0.5)
        theirs.zero_grad()
        (theirs(boards)[0] * noise).mean().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        for matrix, gradient in zip(filters, trunk.filters.grad):
            matrix.grad = gradient
        for reference in references:
            reference.step()
    for start, our, their in zip(before.parameters(), ours.parameters(), theirs.parameters()):
        assert (our - their).norm() < 0.1 * (their - start).norm()  # torch's Muon rounds to bfloat16


def test_orthogonalize_keeps_a_zero_gradient_at_zero():
    assert rs_signpg.orthogonalize(torch.zeros(2, 4, 8)).count_nonzero() == 0


@pytest.mark.parametrize("remaining, epochs", [(1.0, 7), (0.951, 7), (0.95, 2)])
@pytest.mark.parametrize("batch_size, minibatches", [(1, 1), (5, 5), (11, 4)])
@over([rs_signpg, ppo_baseline])
def test_every_sample_is_used_once_an_epoch_and_tiny_minibatches_stay_finite(
    script, batch_size, minibatches, remaining, epochs, monkeypatch
):
    args = script.Args(num_steps=batch_size, num_minibatches=minibatches, update_epochs=2, early_epochs=5)
    network, (games, rng) = script.Network(4, 5), script.make_games(args, 1, 0)
    batch, used, losses = script.rollout(network, games, rng, 1.0, args), [], script.losses
    monkeypatch.setattr(script, "losses", lambda *inputs: used.extend(inputs[1].targets.tolist()) or losses(*inputs))
    metrics = script.update(network, script.Optimizer(network, args), batch, rng, remaining, args)
    assert sorted(used) == sorted(epochs * batch.targets.tolist())
    assert all(map(math.isfinite, metrics.values()))
