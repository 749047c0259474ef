import dataclasses
import functools

import jax
import numpy as np
import pytest

from dar_jax.agents.a3c import A3cSettings
from dar_jax.agents.figar import FigarSettings
from dar_jax.agents.pqn import PqnSettings
from dar_jax.envs.repeat import RepeatEnv, Tick
from dar_jax.parts.networks import forward
from dar_jax.settings import EnvSettings
from dar_jax.training import stack
from tests.agents.corridor import assert_best_repeats, optimal_q
from tests.support import Dice, clock, mean_score, toy, trained, trainer_for

SMALL = dict(repeats=(4, 20), torso="dense", hidden_units=64, gamma=0.9)
PQN = PqnSettings(
    **SMALL, rollout_decisions=8, batch_size=64, q_lambda=0.3, learning_rate=3e-3,
    final_rate_share=0, epsilon_share=0.5, final_epsilon=0.05, eval_epsilon=0,
)  # fmt: skip
FAST = dict(
    lstm_units=16, update_per="rollout", optimizer="adam", learning_rate=5e-3, entropy_weight=0.003
)


def next_rollout(trainer, monkeypatch):
    """The next rollout, with the parameters that played it."""
    seen = []
    with monkeypatch.context() as patch:
        patch.setattr(trainer.driver, "take_in", lambda groups, _: seen.extend(groups))
        trainer.advance()
    return jax.tree.map(np.array, (trainer.state.params, seen[0]))


@pytest.mark.parametrize("per", ["decision", "frame"])
def test_dfpqn_learns_the_best_repeat_in_each_state(per):
    trainer = trained(toy(PQN, discount_per=per, num_envs=64, total_decisions=100_000))
    start = assert_best_repeats(trainer, per)[0][2]
    value = forward(trainer.agent.network, trainer.state.average, start.pixels).max()
    assert value == pytest.approx(optimal_q(0, True, per).max(), abs=0.05)


@pytest.mark.parametrize(
    "settings",
    [A3cSettings(**SMALL, **FAST), FigarSettings(**SMALL, **FAST, fixed_repeat_share=0.05)],
)
def test_actor_critics_learn_the_best_repeat_in_each_state(settings):
    assert_best_repeats(trained(toy(settings, gamma=0.8, num_envs=128, total_decisions=400_000)))


def test_pqn_fused_into_one_dispatch_computes_the_same(monkeypatch):
    results = []
    for cpu in (True, False):
        monkeypatch.setattr(stack, "on_cpu", lambda cpu=cpu: cpu)
        results.append(trained(toy(PQN, Dice(), num_envs=16, final_epsilon=1), 512).state.online)
    assert results[0].updates == 4 * 2 * 2
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), *results)


def test_pqn_deals_every_decision_once_a_pass_into_equal_minibatches():
    trainer, seen = trainer_for(toy(PQN, Dice(), num_envs=12)), []
    trainer.stack.watcher = lambda jitted, args: (
        jitted.__name__ == "learn" and seen.append(args[4].rows)
    )
    trainer.advance()
    assert seen[0].shape == (4, 48)
    assert np.sort(seen[0].reshape(2, 96)).tolist() == [list(range(96))] * 2


def test_pqn_evaluates_a_running_mean_of_its_weights():
    trainer, expected = trainer_for(toy(PQN, Dice(), num_envs=16, average_rollouts=3)), 0
    for share in (1, 1 / 2, 1 / 3, 1 / 3):
        trainer.advance()
        expected = expected + share * (
            np.array(trainer.state.online.params["Dense_0"]["bias"]) - expected
        )
    np.testing.assert_allclose(trainer.policy().params["Dense_0"]["bias"], expected, atol=1e-6)


def test_the_lstm_learns_from_the_states_that_it_acted_with(monkeypatch):
    trainer, ends = trainer_for(toy(A3cSettings(**SMALL, lstm_units=8), Dice())), 0
    for _ in range(3):
        params, rollout = next_rollout(trainer, monkeypatch)
        segments = trainer.agent.prepare(trainer.state, rollout)[1].data
        (_, values), memory = forward(
            trainer.agent.network, params, segments.pixels, segments.first, segments.memory
        )
        acted = np.stack([t.decision.extras[0] for t in rollout.transitions], 1)
        np.testing.assert_allclose(values, acted, atol=1e-6)
        np.testing.assert_allclose(memory, rollout.final_carry, atol=1e-6)
        ends += segments.first[:, 1:].sum()
    assert ends > 5 and np.abs(rollout.carry).max() > 0


def numpy_worker_gradient(params, rollout, worker, gamma):
    """A3C's loss in float64 NumPy, differentiated by central differences."""

    def sigmoid(x):
        return 1 / (1 + np.exp(-x))

    def unroll(p):
        cell, hidden = (m[worker] for m in rollout.carry)
        for observation in [*(t.observation for t in rollout.transitions), rollout.final]:
            if observation.first[worker]:
                cell, hidden = 0 * cell, 0 * hidden
            dense, lstm = p["torso"]["Dense_0"], p["Lstm_0"]
            x = np.maximum(
                dense["kernel"] @ (observation.pixels[worker].ravel() / 255) + dense["bias"], 0
            )
            i, j, f, o = np.split(lstm["kernel"] @ x + lstm["recurrent"] @ hidden + lstm["bias"], 4)
            cell = cell * sigmoid(f + 1) + sigmoid(i) * np.tanh(j)
            hidden = np.tanh(cell) * sigmoid(o)
            pi = np.exp(p["policy_0"]["kernel"] @ hidden + p["policy_0"]["bias"])
            yield pi / pi.sum(), (p["value"]["kernel"] @ hidden + p["value"]["bias"])[0]

    params = jax.tree.map(lambda x: np.array(x, np.float64), params)
    values = [v for _, v in unroll(params)]
    targets = [values[-1]]
    for t in reversed(rollout.transitions):
        reward = np.clip(t.outcome.rewards[worker].sum(), -1, 1)
        targets.insert(0, reward + gamma * targets[0] * (not t.outcome.game_over[worker]))

    def loss():
        return sum(
            -np.log(pi[t.decision.output[worker]]) * (r - fixed)
            + 0.01 * (pi * np.log(pi)).sum()
            + 0.25 * (r - v) ** 2
            for t, (pi, v), r, fixed in zip(
                rollout.transitions, unroll(params), targets, values, strict=False
            )
        )

    def differences(leaf):
        gradient = np.zeros_like(leaf)
        for index in np.ndindex(leaf.shape):
            for sign in (1, -1):
                leaf[index] += sign * 1e-6
                gradient[index] += sign * loss() / 2e-6
                leaf[index] -= sign * 1e-6
        return gradient

    return jax.tree.map(differences, params)


def test_workers_update_in_turn_as_a_numpy_transcription_does(monkeypatch):
    settings = A3cSettings(
        **SMALL | dict(hidden_units=3), lstm_units=2, learning_rate=0.1, max_grad_norm=1.0
    )
    trainer = trainer_for(toy(settings, Dice(life_is_terminal=False, limit_ticks=999), num_envs=2))
    next_rollout(trainer, monkeypatch)
    params, rollout = next_rollout(trainer, monkeypatch)
    assert any(t.outcome.game_over.any() for t in rollout.transitions)
    w = [np.array(x, np.float64) for x in jax.tree.leaves(params)]
    squares, clipped = [np.ones_like(x) for x in w], 0
    for worker in range(2):
        for i, g in enumerate(jax.tree.leaves(numpy_worker_gradient(params, rollout, worker, 0.9))):
            clipped += np.linalg.norm(g) > 1
            g = g / max(np.linalg.norm(g), 1)
            squares[i] = 0.99 * squares[i] + 0.01 * g**2
            w[i] -= 0.1 * (1 - 400 / 1600) * g / np.sqrt(squares[i] + 0.1)
    state, batches = trainer.agent.prepare(trainer.state, rollout)
    fit, _ = jax.jit(trainer.agent.learn)(state, batches.data, clock(400, 400 / 1600))
    assert fit.updates == 2 and clipped
    for ours, theirs in zip(jax.tree.leaves(fit.params), w, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("progress", [0.0, 0.5])
def test_figar_with_one_repeat_gives_a3cs_gradients(progress, monkeypatch):
    shared = SMALL | dict(repeats=(4,), lstm_units=8)
    figar = trainer_for(toy(FigarSettings(**shared), Dice()))
    params, rollout = next_rollout(figar, monkeypatch)
    a3c, fewer = (
        toy(A3cSettings(**shared), Dice()).build(),
        {k: v for k, v in params.items() if k != "policy_1"},
    )
    ours, theirs = (
        jax.jit(
            lambda p, a=agent: jax.grad(a.loss, has_aux=True)(
                p, a.prepare(a.settings.descent.init(p), rollout)[1].data, progress
            )[0]
        )(p)
        for agent, p in ((figar.agent, params), (a3c, fewer))
    )
    assert not any(np.any(x) for x in ours.pop("policy_1").values())
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), ours, theirs)


def test_figar_keeps_the_shortest_repeat_for_the_first_fifth():
    trainer = trainer_for(toy(FigarSettings(**SMALL), num_envs=64))
    repeats = [
        set(
            np.asarray(
                trainer.player.choose(functools.partial(trainer.driver.act, clock(0, share))).repeat
            ).tolist()
        )
        for share in (0.199, 0.201)
    ]
    assert repeats == [{4}, {4, 20}]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recall(EnvSettings):
    """A cue shows once. At the fifth decision, when it has left the stack, naming it pays 1."""

    def shapes(self):
        return 2, (1, 2)

    def make(self, repeats, seeds, training):
        return RepeatEnv(RecallEmulator(seeds), repeats, False)


class RecallEmulator:
    num_actions, tick_frames = 2, 4

    def __init__(self, seeds):
        self.num_envs, self.rng = len(seeds), np.random.default_rng(seeds)
        self.cue, self.t = np.zeros((2, self.num_envs), int)

    def reset(self, ids):
        self.cue[ids], self.t[ids] = self.rng.integers(2, size=len(ids)), -1
        return self.step(0 * ids, ids)

    def step(self, action, ids):
        self.t[ids] += 1
        over = self.t[ids] == 5
        return Tick(1.0 * (over & (action == self.cue[ids])), 0 * ids, over, ids < 0, 0 * ids)

    def frames(self, ids):
        return (255 * np.eye(2)[self.cue[ids]] * (self.t[ids] == 0)[:, None])[:, None].astype(
            np.uint8
        )


def test_a3c_solves_a_toy_that_needs_memory():
    scores = []
    for units in (16, 0):
        settings = A3cSettings(**SMALL | FAST | dict(repeats=(4,), lstm_units=units))
        trainer = trained(toy(settings, Recall(), num_envs=64, total_decisions=48_000))
        scores.append(mean_score(trainer, at_once=64, games=256))
    assert scores[0] > 0.95 and scores[1] < 0.62
