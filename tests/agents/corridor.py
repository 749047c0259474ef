"""The corridor's optimal values by plain dynamic programming, and a policy's walk through it."""

import functools

import jax
import numpy as np

from dar_jax.envs.toy import Corridor
from tests.support import observation_of

GAME = Corridor()


def hold(cell, shut, action, ticks):
    """The cell, the door, the ticks run, and the reward if the game ended."""
    for tick in range(1, ticks + 1):
        if cell == GAME.door and shut:
            if action:
                return cell, shut, tick, 0
            shut = False
        cell += action
        if cell == GAME.cells:
            return cell, shut, tick, 1
    return cell, shut, ticks, None


def optimal_q(cell, shut, per, repeats=(4, 20), gamma=0.9):
    @functools.cache
    def q(cell, shut, depth):
        values = []
        for repeat in repeats:
            for action in (0, 1):
                *after, ticks, reward = hold(cell, shut, action, repeat // 4)
                span = ticks if per == "frame" else 1
                if reward is not None or not depth:
                    values.append((reward or 0) * gamma ** (span - 1))
                else:
                    values.append(gamma**span * max(q(*after, depth - 1)))
        return values

    return np.array(q(cell, shut, 15))


def walk(agent, policy):
    """Plays one game. Each decision as (cell, shut, observation, decision), and the reward."""
    cell, shut, frames, carry, steps = 0, True, [], agent.initial_carry(1), []
    act = jax.jit(agent.act)
    for index in range(30):
        frames.append(GAME.frame(cell, shut and cell == GAME.door))
        observation = observation_of(*frames)
        decision, carry = act(policy, carry, observation, jax.random.PRNGKey(index))
        steps.append((cell, shut, observation, jax.device_get(decision)))
        cell, shut, _, reward = hold(
            cell, shut, int(decision.action[0]), int(decision.repeat[0]) // 4
        )
        if reward is not None:
            return steps, reward
    return steps, 0


def assert_best_repeats(trainer, per="decision"):
    """The policy wins, and each of its choices is optimal where it is made."""
    steps, reward = walk(trainer.agent, trainer.policy())
    assert reward == 1
    for cell, shut, _, decision in steps:
        if decision.output[0] >= 0:
            q = optimal_q(cell, shut, per, trainer.experiment.agent.repeats)
            assert q[decision.output[0]] > q.max() - 1e-6
    return steps
