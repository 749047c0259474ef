import jax
import numpy as np
import pytest

from dar_jax.agents.embedded_dqn import EmbeddedSettings
from dar_jax.agents.q_learner import QLearner
from dar_jax.parts import schedule
from dar_jax.parts.networks import forward
from experiments import dfdqn, dqn
from tests.agents.corridor import assert_best_repeats, optimal_q
from tests.support import TOY_REPLAY, Dice, same, toy, trained, trainer_for


@pytest.mark.parametrize("per", ["decision", "frame"])
def test_dfdqn_finds_the_known_optimal_values(per):
    trainer = trained(toy(discount_per=per, num_envs=32, total_decisions=32_000))
    steps = assert_best_repeats(trainer, per)
    for cell, shut, observation, _ in steps:
        q = forward(
            trainer.agent.q.rule.network, trainer.state.learner.fit.params, observation.pixels
        )
        np.testing.assert_allclose(q[0], optimal_q(cell, shut, per), atol=0.04)
    if per == "decision":
        assert sorted(int(step[-1].repeat[0]) for step in steps if step[-1].action[0]) == [
            4,
            4,
            20,
            20,
        ]


def test_embedded_dqn_learns_the_best_repeat_in_each_state():
    settings = EmbeddedSettings(**TOY_REPLAY | dict(repeats=(4, 12, 28, 32)))
    steps = assert_best_repeats(trained(toy(settings, num_envs=32, total_decisions=24_000)))
    assert len(steps) == 3 and steps[0][-1].repeat[0] == 28


def test_embedded_parameters_grow_with_actions_plus_repeats():
    def count(repeats):
        q = toy(EmbeddedSettings(**TOY_REPLAY), repeats=repeats).build().q
        return sum(
            x.size
            for x in jax.tree.leaves(jax.eval_shape(q._init, jax.random.PRNGKey(0))[0].params)
        )

    assert count(range(4, 33, 4)) - count((4, 20)) == 6 * 32


@pytest.mark.parametrize("num_envs", [1, 3, 16])
def test_updates_and_target_copies_per_decision_do_not_depend_on_the_games(num_envs, monkeypatch):
    experiment = toy(
        num_envs=num_envs,
        warmup_decisions=100,
        update_period_decisions=4,
        target_period_decisions=30,
    )
    trainer, copied_at = trainer_for(experiment), []
    learn, copy = QLearner._learn, QLearner.copy
    done = [0]

    def counting_learn(self, fit, count, *rest):
        done[0] += count
        return learn(self, fit, count, *rest)

    monkeypatch.setattr(QLearner, "_learn", counting_learn)
    monkeypatch.setattr(
        QLearner, "copy", lambda self, tree: copied_at.append(done[0]) or copy(self, tree)
    )
    while trainer.progress.decisions < 288:
        trainer.advance()
    assert trainer.agent.metrics(trainer.state)["updates"] == (288 - 100) // 4
    assert copied_at == [8, 15, 23, 30, 38, 45]


def test_the_target_is_a_copy_that_donation_leaves_alone():
    trainer = trained(toy(), decisions=600)
    learner = trainer.state.learner
    assert learner.updates == 50 and same(learner.target, learner.fit.params)
    kept = jax.tree.map(np.array, learner.target)
    trainer.advance()
    learner = trainer.state.learner
    assert same(learner.target, kept) and not same(learner.fit.params, kept)


def test_evaluation_can_use_a_running_mean_of_the_target_networks():
    trainer, expected = trainer_for(toy(average_copies=2)), 0
    for copy, share in enumerate((1, 1 / 2, 1 / 2), 1):
        while trainer.progress.decisions < 200 + 400 * copy:
            trainer.advance()
        expected += share * (np.array(trainer.state.learner.target["Dense_0"]["bias"]) - expected)
    evaluated = trainer.agent.policy(trainer.state, training=False).params
    np.testing.assert_allclose(evaluated["Dense_0"]["bias"], expected, atol=1e-6)


def test_epsilon_falls_after_the_warm_up():
    points = [0, 50_000, 1_050_000, 2_050_000, 9_000_000]
    for experiment, expected in ((dqn, [1, 1, 0.1, 0.1, 0.1]), (dfdqn, [1, 1, 0.55, 0.1, 0.1])):
        settings = experiment.EXPERIMENT.agent
        assert [settings.epsilon_after(d, True) for d in points] == pytest.approx(expected)
        assert settings.epsilon_after(0, False) == 0.05


def test_the_accelerators_fused_updates_compute_the_same(monkeypatch):
    results = []
    for cpu in (True, False):
        monkeypatch.setattr(schedule, "on_cpu", lambda cpu=cpu: cpu)
        experiment = toy(env=Dice(), num_envs=32, final_epsilon=1, return_decisions=3)
        results.append(trained(experiment, 1280).state.learner)
    assert results[0].updates == 135
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), *results)


def test_a_caller_may_jit_the_agent_again():
    trainer = trainer_for(toy())
    agent, player = trainer.agent, trainer.player
    inputs = (
        agent.policy(trainer.state, False),
        player.carry,
        player.observation,
        jax.random.PRNGKey(0),
    )
    assert same(jax.jit(agent.act)(*inputs), agent.act(*inputs))
