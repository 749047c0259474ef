import itertools

import numpy as np
import pytest

from dar_jax.envs.repeat import RepeatEnv, Tick
from dar_jax.parts import returns
from dar_jax.settings import AgentSettings
from tests.support import Dice, spec, toy, trainer_for


class Scripted:
    """Tick t of game g pays 100 g + t and shows (g, t). Env 0's first game has the events."""

    num_envs, num_actions, tick_frames = 2, 2, 4

    def __init__(self, at, life, over, late):
        self.at, self.events = at, (life, over, late)
        self.game, self.t = np.full(2, -1), np.zeros(2, int)

    def reset(self, ids):
        self.game[ids] += 1
        self.t[ids] = 0
        return self.tick(ids)

    def step(self, action, ids):
        self.t[ids] += 1
        return self.tick(ids)

    def tick(self, ids):
        now = (ids == 0) & (self.game[ids] == 0) & (self.t[ids] >= self.at)
        life, over, late = (now & event for event in self.events)
        return Tick(100.0 * self.game[ids] + self.t[ids], 3 - life, over, late, 0 * ids)

    def frames(self, ids):
        return np.stack([self.game[ids], self.t[ids]], -1)[:, None].astype(np.uint8)


@pytest.mark.parametrize("life_is_terminal", [False, True])
def test_every_ending_at_every_tick_of_a_repeat(life_is_terminal):
    for at, life, over, late in itertools.product(range(1, 6), *[[False, True]] * 3):
        env = RepeatEnv(Scripted(at, life, over, late), (4, 20), life_is_terminal)
        env.reset()
        outcome, screen = env.step(np.array([1, 1]), np.array([20, 20]))
        terminal, ended = over or (life and life_is_terminal), over or late
        ticks = at if terminal or late else 5
        assert outcome.rewards.tolist() == [
            [*range(1, ticks + 1)] + [0] * (5 - ticks),
            [1, 2, 3, 4, 5],
        ]
        assert outcome.frames.tolist() == [4 * ticks, 20]
        assert (outcome.life_lost[0], outcome.game_over[0]) == (life, over)
        assert outcome.truncated[0] == (late and not over)
        assert screen.first.tolist() == [ended, False]
        assert screen.new_life.tolist() == [terminal or late, False]
        assert screen.frame[0, 0].tolist() == ([1, 0] if ended else [0, ticks])
        assert {k: v.tolist() for k, v in env.final_frames.items()} == (
            {0: [[0, at]]} if ended else {}
        )
        f = returns.feedback(outcome, AgentSettings(), spec(life_is_terminal=life_is_terminal))
        assert f.discount[0] == pytest.approx(0 if terminal else 0.99)
        assert f.truncated[0] == (late and not terminal)
        after, _ = env.step(np.array([0, 0]), np.array([4, 0]))
        assert after.rewards.sum(1).tolist() == [101 if ended else ticks + 1, 0]
        assert not after.life_lost.any()


@pytest.mark.parametrize(
    "action, repeat", [([3], [4]), ([-1], [4]), ([0], [6]), ([0], [24]), ([0, 0], [4, 4])]
)
def test_impossible_choices_never_reach_the_emulator(action, repeat):
    env = Dice().make((4, 20), [0], True)
    env.reset()
    with pytest.raises(ValueError):
        env.step(np.array(action), np.array(repeat))


def test_logged_and_in_flight_scores_add_up_to_the_raw_rewards():
    trainer = trainer_for(toy(env=Dice(), warmup_decisions=10_000))
    for _ in range(100):
        trainer.advance()
    logged = trainer.history.train_scores
    assert len(logged) > 100
    assert sum(logged) + trainer.scores_in_flight.sum() == trainer.player._env.emulator.paid


def test_arrays_given_to_jax_are_never_written_again():
    """On CPU, JAX aliases a NumPy buffer, so a reused one would change a dispatched input."""
    env = Dice().make((4, 20), range(3), True)
    given = [*env.reset()]
    copies = [x.copy() for x in given]
    for _ in range(20):
        outcome, screen = env.step(np.zeros(3, int), np.array([4, 20, 20]))
        given += [*outcome, *screen]
        copies += [x.copy() for x in (*outcome, *screen)]
    assert all(np.array_equal(a, b) for a, b in zip(given, copies, strict=True))
