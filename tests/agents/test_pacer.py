import functools

import chex
import jax
import numpy as np
import pytest

from dar_jax import UserError
from dar_jax.agents.levels import PacerLevelsSettings
from dar_jax.agents.pacer import PacerSettings
from experiments import pacer
from tests.agents.corridor import hold, walk
from tests.support import TOY_REPLAY, Dice, observation_of, toy, trained

PACER = PacerSettings(
    **TOY_REPLAY | dict(batch_size=32, update_period_decisions=16, gamma=0.98),
    discount_per="frame",
    decision_gamma=0.85,
    sequence_ticks=4,
    minibatch_ticks=64,
)


@functools.cache
def optimal(cell, shut, depth=15):
    """The value of each choice in the corridor, when a tick costs 0.98 and a new choice 0.85."""
    values = []
    for length in (1, 5):
        for action in (0, 1):
            *after, ticks, reward = hold(cell, shut, action, length)
            ended = reward is not None or not depth
            values.append(
                0.98 ** (ticks - 1)
                * ((reward or 0) if ended else 0.98 * 0.85 * max(optimal(*after, depth - 1)))
            )
    return values


def test_it_learns_the_known_values_of_choices_that_have_a_price():
    trainer = trained(toy(PACER, q_lambda=0, num_envs=32, total_decisions=40_000))
    policy = trainer.policy()
    steps, reward = walk(trainer.agent, policy)
    choices = [(cell, shut, seen, x.output[0]) for cell, shut, seen, x in steps if x.output[0] >= 0]
    assert reward == 1 and len(choices) == 5
    for cell, shut, seen, output in choices:
        best = max(optimal(cell, shut))
        assert optimal(cell, shut)[output] == pytest.approx(best)
        assert trainer.agent.appraise(policy, (), seen)[0, output] == pytest.approx(best, abs=0.06)


@pytest.mark.parametrize("team", [False, True], ids=["alone", "as a member"])
def test_its_loss_equals_a_plain_recursion_over_the_replay(team):
    settings = PacerLevelsSettings(**vars(PACER), members=2) if team else PACER
    own = dict(loss="squared", sequence_ticks=6, greedy_share=0.6)
    trainer = trained(toy(settings, Dice(), **own), 400)
    rule, learner, ring = trainer.agent.q.rule, trainer.learner, jax.device_get(trainer.driver.ring)
    batch = trainer.agent.q.replay.sample(trainer.driver.ring, jax.random.PRNGKey(0), 48, 0)
    entries, newest = ring.rows.entries, int(ring.written) - 1
    apply = jax.jit(lambda params, pixels: rule.values(params, pixels)[0])

    @functools.cache
    def q(t, g, online=False):
        start = max(i for i in range(t + 1) if entries.first[i, g])
        pixels = observation_of(*ring.rows.frames[start : t + 1, g]).pixels
        return np.asarray(apply(learner.online.params if online else learner.target, pixels))

    def learnable(t, g, end):
        whole = t < min(end, newest) and (entries.terminal[t, g] or not entries.first[t + 1, g])
        return whole and entries.owner[t, g] == 0

    def returned(t, g, k, end):
        action, reward = entries.output[t, g], entries.reward[t, g]
        if entries.terminal[t, g] or entries.owner[t + 1, g]:
            return reward
        known, following = learnable(t + 1, g, end), entries.output[t + 1, g]
        if k:
            held = known and following == action
            return reward + 0.98 * (
                returned(t + 1, g, k - 1, end) if held else q(t + 1, g)[k - 1, action]
            )
        offered = q(t + 1, g)[[0, 4]]
        value = 0.6 * offered.max() + 0.4 * offered[:, following].max()
        if known:
            value += 0.75 * (returned(t + 1, g, 4 * offered[:, following].argmax(), end) - value)
        return reward + 0.98 * (value - 0.15 * abs(value))

    expected = [
        sum(
            (returned(t, g, k, row + 6) - q(t, g, True)[k, entries.output[t, g]]) ** 2
            for t in range(row, row + 6)
            for k in range(5)
            if learnable(t, g, row + 6)
        )
        / 30
        for row, g in zip(batch.rows.tolist(), batch.games.tolist(), strict=True)
    ]
    examples = jax.jit(rule.examples)(learner.target, batch)
    flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), examples)
    losses = jax.jit(rule.losses)(learner.online.params, None, flat, None).value
    np.testing.assert_allclose(losses.reshape(48, 6).mean(1), expected, rtol=1e-3)
    assert entries.owner.any() if team else batch.rows.max() > newest - 6


def test_an_update_equals_a_loop_over_shuffled_minibatches_with_fixed_targets():
    trainer = trained(toy(PACER, Dice(), passes=2, average_copies=4), 1200)
    q, learner, clock = trainer.agent.q, trainer.learner, trainer.clock()
    batch, key = q.sample(learner, trainer.driver.ring), jax.random.PRNGKey(0)
    examples = jax.jit(q.rule.examples)(learner.target, batch)
    flat = jax.tree.map(lambda x: np.reshape(x, (128, *x.shape[2:])), examples)
    gradient = jax.jit(jax.grad(lambda p, some: q.rule.losses(p, None, some, None).value.mean()))
    expected = learner.online
    for each in jax.random.split(key, 3)[1:]:
        for rows in np.reshape(jax.random.permutation(each, 128), (2, 64)):
            grads = gradient(expected.params, jax.tree.map(lambda x, rows=rows: x[rows], flat))
            expected, _ = jax.jit(q.settings.descent.descend)(expected, grads, clock)
    online, _ = jax.jit(q.improve)(learner.online, learner.target, batch, key, clock)
    chex.assert_trees_all_close(online.params, expected.params, atol=1e-5)
    assert online.updates == learner.online.updates + 1
    chex.assert_trees_all_equal(learner.target, learner.average)


@pytest.mark.parametrize("bins", [16, 41, 128])
@pytest.mark.parametrize("rewards", ["clipped", "root"])
def test_a_histogram_that_fits_its_target_has_that_value(bins, rewards):
    """Any excess would be added up by bootstrapping, a hundred times over."""
    histogram = PACER.replace(value_bins=bins, rewards=rewards).histogram
    targets = np.append(np.random.default_rng(0).uniform(-5, 5, 50), [0, 20, 100])
    flat = np.zeros((len(targets), bins), np.float32)
    # The gradient of the cross-entropy is the prediction less the target's histogram.
    mass = 1 / bins - jax.grad(lambda logits: histogram.loss(logits, targets).sum())(flat)
    np.testing.assert_allclose(histogram.value(np.log(np.maximum(mass, 1e-12))), targets, atol=1e-3)


@pytest.mark.parametrize("flags", [dict(rewards="raw"), dict(value_bins=2)])
def test_a_histogram_that_cannot_hold_the_values_is_refused(flags):
    with pytest.raises(UserError, match="--value_bins"):
        pacer.EXPERIMENT.override(**flags).check()
