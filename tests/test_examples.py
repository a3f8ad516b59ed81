"""Each lesson's finding."""

import numpy as np
import pytest

from examples import access_control, discounting, no_best_policy
from examples import improvement_operators as operators


def values_along(operator, scale=1.0):
    path = operators.climb(operators.corridor(scale), operator)
    return np.array([operators.value(operators.corridor(), logits) for logits in path])


def test_policy_gradient_stalls_where_npg_and_signpg_improve_at_every_step():
    best = operators.GAMMA ** (operators.ROOMS - 1) / (1 - operators.GAMMA)  # walk to the last room, and stay
    assert values_along(operators.policy_gradient)[-1] < 0.1 * best
    for operator in (operators.npg, operators.signpg):
        values = values_along(operator)
        assert (np.diff(values) > 0).all() and values[-1] > 0.99 * best


def test_the_performance_difference_lemma():
    logits = np.random.default_rng(0).normal(size=(2, operators.ROOMS, 2))
    difference, advantage = operators.lemma_sides(operators.corridor(), *logits)
    assert difference == pytest.approx(advantage, rel=1e-9) and abs(difference) > 1e-3


def test_the_scale_of_rewards_matters_to_npg_and_not_to_signpg():
    np.testing.assert_array_equal(values_along(operators.signpg), values_along(operators.signpg, 100))
    assert np.abs(values_along(operators.npg) - values_along(operators.npg, 100)).max() > 1


@pytest.mark.parametrize("operator", [operators.signpg, operators.npg])
def test_improvement_stops_helping_when_noise_swamps_the_advantages(operator):
    assert operators.chance_of_helping(operator, 0.1) > 0.99 and operators.chance_of_helping(operator, 30) < 0.5


def test_neither_estimate_dominates():
    a, b = (no_best_policy.learn(lap)[-1] for lap in no_best_policy.LAPS.values())
    np.testing.assert_allclose([a, b], [[1, -1, 0], [-1, 1, 0]], atol=1e-3)
    assert not no_best_policy.dominates(a, b) and not no_best_policy.dominates(b, a)
    assert no_best_policy.dominates(a + 1, a)


@pytest.mark.parametrize("seed", range(3))
def test_the_discount_does_not_order_policies(seed):
    mdp, policies = discounting.random_problem(seed)
    rates = [(np.linalg.matrix_power(mdp.chain(p)[0], 4096) @ mdp.chain(p)[1])[0] for p in policies]
    for gamma in discounting.GAMMAS:
        assert [discounting.objective(mdp, p, gamma) * (1 - gamma) for p in policies] == pytest.approx(rates)
        assert discounting.ranking(mdp, policies, gamma) == tuple(np.argsort(rates))
    limit = mdp.values(policies[0], 0.9999) - mdp.average_reward(policies[0]) / 0.0001
    np.testing.assert_allclose(mdp.differential_values(policies[0]), limit, atol=1e-3)


def test_differential_sarsa_comes_within_three_percent_of_the_queues_optimum():
    mdp = access_control.queue()
    tables = [access_control.optimal_q(mdp), access_control.optimal_q(mdp, 0.99)]
    tables += [access_control.sarsa(mdp, None), access_control.sarsa(mdp, 0.99)]
    best, best_discounted, differential, discounted = (mdp.average_reward(access_control.greedy(q)) for q in tables)
    assert best == pytest.approx(2.7476, abs=1e-4) and best_discounted > 0.99 * best
    assert differential > 0.97 * best > discounted > mdp.average_reward(np.tile([0.0, 1.0], (44, 1)))


@pytest.mark.parametrize("lesson", [operators, no_best_policy, discounting, access_control])
def test_a_lesson_prints_its_finding_and_draws_one_figure(lesson, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(access_control.sarsa, "__defaults__", (1, 1000))
    lesson.main()
    assert [path.name for path in tmp_path.iterdir()] == [lesson.__name__.removeprefix("examples.") + ".png"]
    assert len(capsys.readouterr().out.splitlines()) >= 2
