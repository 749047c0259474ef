import jax
import numpy as np
import pytest

from dar_jax.agents.interruptible import InterruptibleSettings
from dar_jax.agents.temporl import TemporlSettings
from dar_jax.envs.toy import Corridor
from dar_jax.parts.networks import forward
from tests.agents.corridor import assert_best_repeats, optimal_q, walk
from tests.support import TOY_REPLAY, Dice, mean_score, observe, toy, trained, trainer_for

INTERRUPTIBLE = InterruptibleSettings(**TOY_REPLAY)
TEMPORL = TemporlSettings(**TOY_REPLAY)
LONG = dict(num_envs=32, total_decisions=48_000)


def test_without_interruption_it_takes_dfdqns_actions():
    ours, dfdqn = trainer_for(toy(INTERRUPTIBLE, Dice(), interrupt=False)), toy(env=Dice()).build()
    policy = ours.policy()._replace(epsilon=np.float32(0.3))
    rows = [0, 1, 2, 12, 13, 14]  # Three actions with one tick left, and with five.
    head = {name: x[np.array(rows)] for name, x in policy.params["Dense_0"].items()}
    theirs = policy._replace(params={**policy.params, "Dense_0": head})
    rng, carry, owed, held, long = (
        np.random.default_rng(0),
        ours.agent.initial_carry(8),
        np.zeros(8),
        0,
        0,
    )
    our_act, their_act = jax.jit(ours.agent.act), jax.jit(dfdqn.act)
    for tick in range(60):
        pixels = rng.integers(256, size=(8, 4, 2, 2), dtype=np.uint8)
        observation, key = (
            observe(pixels, rng.random(8) < 0.1),
            jax.random.PRNGKey(tick),
        )
        decision, carry = our_act(policy, carry, observation, key)
        choice, _ = their_act(theirs, dfdqn.initial_carry(8), observation, key)
        choosing = (owed == 0) | observation.first
        held, owed = (
            np.where(choosing, choice.action, held),
            np.where(choosing, choice.repeat, owed) - 4,
        )
        assert decision.action.tolist() == held.tolist()
        assert decision.output.tolist() == np.where(choosing, choice.output, -1).tolist()
        long += (~choosing).sum()
    assert long > 50


def test_without_interruption_it_learns_dfdqns_values():
    per = "decision"  # Under the other rule, it is the recursion that pacer's tests learn.
    trainer = trained(toy(INTERRUPTIBLE, interrupt=False, discount_per=per, **LONG))
    rule, start = trainer.agent.q.rule, assert_best_repeats(trainer, per)[0][2]
    q = rule.choices(rule.values(trainer.learner.online.params, start.pixels)[0])
    np.testing.assert_allclose(q, optimal_q(0, True, per), atol=0.06)


def test_with_interruption_it_runs_long_and_breaks_off_at_the_door():
    trainer = trained(toy(INTERRUPTIBLE, **LONG))
    steps, reward = walk(trainer.agent, trainer.policy())
    choices = [(cell, int(d.output[0])) for cell, _, _, d in steps if d.output[0] >= 0]
    assert reward == 1 and len(choices) == 4
    assert choices[0] == (0, 3) and choices[2][0] == 7 and choices[3] == (7, 3)


def test_a_surprise_in_mid_repeat_is_where_interruption_beats_dfdqn():
    """Only long repeats are on offer, so DFDQN walks into most doors."""
    scores = []
    for agent in (INTERRUPTIBLE, None):
        trainer = trained(
            toy(agent, Corridor(surprise=True, cells=6), repeats=(12, 20), **LONG), 24_000
        )
        scores.append(mean_score(trainer, at_once=32, games=200))
    assert scores[0] > 0.95 and scores[1] < 0.6


def test_temporl_learns_the_known_action_and_skip_values():
    trainer = trained(toy(TEMPORL, **LONG))
    for cell, shut, observation, decision in assert_best_repeats(trainer, "frame"):
        q, q_skip = trainer.agent.q.rule.values(trainer.learner.online.params, observation.pixels)
        best, action = optimal_q(cell, shut, "frame").reshape(2, 2), decision.action[0]
        np.testing.assert_allclose(q[0], best[0], atol=0.06)
        np.testing.assert_allclose(q_skip[0, :, action], best[:, action], atol=0.06)


def test_temporl_with_a_longest_skip_of_one_has_double_dqns_targets():
    trainer = trained(toy(TEMPORL, Dice(), repeats=(4,)), 400)
    rule, (fit, target, *_), ring = trainer.agent.q.rule, trainer.learner, trainer.driver.ring
    gather = trainer.agent.q.replay.sample(ring, key := jax.random.PRNGKey(0), 200)
    entry, s_tm1, s_t = gather(lambda s: (s.entry(), s.pixels(), s.pixels(1)))
    online, frozen = (
        np.asarray(forward(rule.network, p, s_t))[:, :3] for p in (fit.params, target)
    )
    assert (online.argmax(1) != frozen.argmax(1)).any()
    y = entry.reward + entry.discount * frozen[range(200), online.argmax(1)]
    q = np.asarray(forward(rule.network, fit.params, s_tm1))
    expected = sum(TEMPORL.penalty(y - q[range(200), entry.output + head]) for head in (0, 3))
    np.testing.assert_allclose(
        jax.jit(lambda k: rule.losses(fit.params, target, gather, k).value)(key),
        expected,
        atol=1e-5,
    )


@pytest.mark.parametrize("agent", [INTERRUPTIBLE, TEMPORL])
@pytest.mark.parametrize("terminal", [True, False])
def test_a_lost_life_ends_the_repeat_exactly_where_it_ends_the_return(agent, terminal):
    trainer = trainer_for(
        toy(agent, Dice(life_is_terminal=terminal), repeats=20, warmup_decisions=9999)
    )
    player, lost, chose = trainer.player, np.zeros(8, bool), []
    for _ in range(150):
        decision = player.choose(lambda *inputs: trainer.driver.act(trainer.clock(), *inputs))
        chose += (np.asarray(decision.output)[lost] >= 0).tolist()
        lost = player.play().life_lost
    assert len(chose) > 40 and (all(chose) if terminal else np.mean(chose) < 0.5)
