import dataclasses

import jax
import numpy as np
import pytest

from dar_jax.agents.embedded_dqn import EmbeddedSettings
from dar_jax.envs.repeat import RepeatEnv, Tick
from dar_jax.parts.networks import forward
from dar_jax.settings import EnvSettings
from dar_jax.training import stack
from experiments import dfdqn, dqn
from tests.agents.corridor import assert_best_repeats, optimal_q
from tests.support import TOY_REPLAY, Dice, mean_score, same, toy, trained, trainer_for


@pytest.mark.parametrize("per", ["decision", "frame"])
def test_dfdqn_finds_the_known_optimal_values(per):
    trainer = trained(toy(discount_per=per, num_envs=32, total_decisions=32_000))
    steps = assert_best_repeats(trainer, per)
    for cell, shut, observation, _ in steps:
        q = forward(trainer.agent.q.rule.network, trainer.learner.online.params, observation.pixels)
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
            x.size for x in jax.tree.leaves(jax.eval_shape(q.init, jax.random.PRNGKey(0)).target)
        )

    assert count(range(4, 33, 4)) - count((4, 20)) == 6 * 32


@pytest.mark.parametrize("num_envs", [1, 3, 16])
def test_updates_and_target_copies_per_decision_do_not_depend_on_the_games(num_envs):
    experiment = toy(
        num_envs=num_envs,
        warmup_decisions=100,
        update_period_decisions=4,
        target_period_decisions=30,
    )
    trainer, copied_at = trainer_for(experiment), []
    trainer.stack.watcher = lambda jitted, args: (
        jitted.__name__ == "refresh_target" and copied_at.append(int(args[1].online.updates))
    )
    assert trainer.until(288).history.updates == trainer.learner.online.updates == (288 - 100) // 4
    assert copied_at == [8, 15, 23, 30, 38, 45]


def test_the_target_is_a_copy_that_donation_leaves_alone():
    trainer = trained(toy(), decisions=600)
    learner = trainer.learner
    assert learner.online.updates == 50 and same(learner.target, learner.online.params)
    kept = jax.tree.map(np.array, learner.target)
    trainer.advance()
    learner = trainer.learner
    assert same(learner.target, kept) and not same(learner.online.params, kept)


def test_evaluation_can_use_a_running_mean_of_the_target_networks():
    trainer, expected = trainer_for(toy(average_copies=2)), 0
    for copy, share in enumerate((1, 1 / 2, 1 / 2), 1):
        trainer.until(200 + 400 * copy)
        expected += share * (np.array(trainer.learner.target["Dense_0"]["bias"]) - expected)
    evaluated = trainer.policy().params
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
        monkeypatch.setattr(stack, "on_cpu", lambda cpu=cpu: cpu)
        experiment = toy(
            env=Dice(), num_envs=32, final_epsilon=1, return_decisions=3, game_groups=1
        )
        results.append(trained(experiment, 1280).learner)
    assert results[0].online.updates == 135
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), *results)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spot(EnvSettings):
    """A bright square lies somewhere on a noisy screen. Naming its quarter pays 1."""

    def shapes(self):
        return 4, (20, 20)

    def make(self, repeats, seeds, training):
        return RepeatEnv(SpotEmulator(seeds), repeats, False)


class SpotEmulator:
    num_actions, tick_frames = 4, 4

    def __init__(self, seeds):
        self.num_envs, self.rng = len(seeds), np.random.default_rng(seeds)
        self.quarter, self.screens = (
            np.zeros(len(seeds), int),
            np.zeros((len(seeds), 20, 20), np.uint8),
        )

    def reset(self, ids):
        for i in ids:
            self.quarter[i], self.screens[i] = (
                self.rng.integers(4),
                self.rng.integers(40, size=(20, 20)),
            )
            y, x = 10 * np.array(divmod(self.quarter[i], 2)) + self.rng.integers(2, 6, size=2)
            self.screens[i, y : y + 3, x : x + 3] = 255
        return Tick(0.0 * ids, 0 * ids, ids < 0, ids < 0, 0 * ids)

    def step(self, action, ids):
        return Tick(1.0 * (action == self.quarter[ids]), 0 * ids, ids >= 0, ids < 0, 0 * ids)

    def frames(self, ids):
        return self.screens[ids]


def test_it_learns_from_pixels_through_the_convolutions():
    experiment = toy(
        env=Spot(), torso="quick", repeats=4, num_envs=32, batch_size=32, hidden_units=16
    )
    trainer = trainer_for(experiment)
    before = jax.tree.map(np.array, trainer.learner.online.params["torso"])
    assert mean_score(trainer, at_once=32, games=200) < 0.6
    assert mean_score(trainer.until(2400), at_once=32, games=200) > 0.95
    for name in ("Conv_0", "Conv_1"):
        assert (
            np.abs(
                trainer.learner.online.params["torso"][name]["kernel"] - before[name]["kernel"]
            ).max()
            > 0.01
        )
