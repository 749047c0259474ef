import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dar_jax.core import Outcome, Policy
from dar_jax.parts import exploration, optimizers, returns
from dar_jax.parts.repeats import RepeatSpace
from dar_jax.settings import AgentSettings
from tests.support import clock, spec


@given(st.integers(1, 18), st.sets(st.integers(1, 200), min_size=1, max_size=5))
def test_outputs_and_pairs_are_in_bijection(actions, repeats):
    space = RepeatSpace(actions, tuple(sorted(repeats)))
    outputs = np.arange(space.size)
    with jax.disable_jit():
        pairs = list(zip(np.asarray(space.repeat(outputs)), space.action(outputs), strict=True))
    assert pairs == list(itertools.product(sorted(repeats), range(actions)))
    assert (
        space.output(space.action(outputs), space.repeat_index(outputs)).tolist()
        == outputs.tolist()
    )


def plain_returns(outcome, values, per, tick, gamma, lambda_):
    """The forward view: a weighted mean of k-step returns."""

    def k_step(t, k):
        total, scale = 0.0, 1.0
        for i in range(t, t + k):
            if outcome.truncated[i] and not outcome.life_lost[i]:
                return total + scale * values[i]
            if per == "decision":
                total, scale = (
                    total + scale * np.clip(outcome.rewards[i].sum(), -1, 1),
                    scale * gamma,
                )
            else:
                for reward in outcome.rewards[i][: outcome.frames[i] // tick]:
                    total, scale = (
                        total + scale * np.clip(reward, -1, 1),
                        scale * gamma ** (tick / 4),
                    )
            if outcome.game_over[i] or outcome.life_lost[i]:
                return total
        return total + scale * values[t + k]

    length = len(values) - 1
    return [
        sum((1 - lambda_) * lambda_ ** (k - 1) * k_step(t, k) for k in range(1, length - t))
        + lambda_ ** (length - t - 1) * k_step(t, length - t)
        for t in range(length)
    ]


@pytest.mark.parametrize("per, tick", [("decision", 4), ("frame", 4), ("frame", 1)])
@pytest.mark.parametrize("lambda_", [0.0, 0.65, 1.0])
def test_returns_equal_a_plain_loop_with_every_ending_at_every_position(per, tick, lambda_):
    settings, rng = AgentSettings(discount_per=per, gamma=0.9), np.random.default_rng(0)
    fast = jax.jit(
        lambda o, v: returns.lambda_returns(
            returns.feedback(o, settings, spec(tick_frames=tick)), v, lambda_
        )
    )
    for endings in map(np.array, itertools.product(range(5), repeat=4)):
        ticks = rng.choice([1, 2, 5], 4)
        rewards = rng.integers(-2, 4, (4, 5)) * (np.arange(5) < ticks[:, None])
        facts = np.isin(endings, (1, 4)), endings == 2, endings >= 3
        outcome, values = Outcome(rewards.astype("f"), ticks * tick, *facts), rng.normal(size=5)
        expected = plain_returns(outcome, values, per, tick, 0.9, lambda_)
        np.testing.assert_allclose(fast(outcome, values), expected, atol=1e-5)


def test_the_two_discount_rules_agree_at_repeat_4():
    outcome = Outcome(np.array([[5.0], [-3], [0]]), np.full(3, 4), *np.eye(3, dtype=bool))
    a, b = (
        returns.feedback(outcome, AgentSettings(discount_per=p), spec())
        for p in ("decision", "frame")
    )
    jax.tree.map(np.testing.assert_allclose, a, b)


def test_n_step_equals_a_plain_loop():
    rewards, discounts = np.array([1.0, -2, 3, 4]), np.array([0.9, 0.5, 0.0, 0.7])
    total, scale = 0, 1
    for n in range(1, 5):
        total, scale = total + scale * rewards[n - 1], scale * discounts[n - 1]
        np.testing.assert_allclose(returns.n_step(rewards, discounts, n), (total, scale), rtol=1e-6)


def test_ten_centred_rmsprop_updates_equal_the_lua_rule():
    """The reference sums its loss over 32 examples, and adds 0.01 inside the root."""
    rng, optimizer = np.random.default_rng(0), optimizers.DqnOptimizer(learning_rate=0.1)
    w, g, g2 = rng.normal(size=5), 0, 0
    fit = optimizer.init(w.astype("f"))
    for mean_gradient in rng.normal(size=(10, 5)) * np.logspace(-4, 0, 5):
        dw = 32 * mean_gradient
        g, g2 = 0.95 * g + 0.05 * dw, 0.95 * g2 + 0.05 * dw**2
        w = w - 0.1 * dw / np.sqrt(g2 - g**2 + 0.01)
        fit, metrics = optimizer.descend(fit, mean_gradient.astype("f"), clock())
        assert metrics["grad_norm"] == pytest.approx(np.linalg.norm(mean_gradient))
    np.testing.assert_allclose(fit.params, w, atol=1e-5)


def test_epsilon_greedy_spreads_epsilon_over_all_outputs():
    keys = jax.random.split(jax.random.PRNGKey(0), 40_000)
    outputs = jax.vmap(exploration.epsilon_greedy, (0, None, None, None))(keys, 2, 4, 0.2)
    np.testing.assert_allclose(np.bincount(outputs) / 40_000, [0.05, 0.05, 0.85, 0.05], atol=0.006)


@pytest.mark.parametrize("training", [True, False])
def test_ez_greedy_holds_a_random_action_for_zeta_2_ticks_in_training(training):
    games, explorer = 20_000, exploration.Explorer(RepeatSpace(1000, (4,)), "ez", 4)
    hold, chosen = exploration.no_hold(games), []
    for t in range(4):
        first = np.full(games, t in (0, 3))
        epsilon = 1.0 if t == 0 else 1e-9
        output, hold = explorer.batch(
            jax.random.PRNGKey(t),
            np.full(games, 0),
            hold,
            first,
            Policy({}, epsilon, training, clock()),
        )
        chosen.append(np.asarray(output))
    held = [np.mean(chosen[t] == chosen[0]) for t in (1, 2, 3)]
    zeta = np.pi**2 / 6
    np.testing.assert_allclose(
        held, np.array([1 - 1 / zeta, 1 - 1.25 / zeta, 0]) * training, atol=0.012
    )
