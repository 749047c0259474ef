"""The memory of an agent that looks at every tick of its repeats."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from dar_jax.core import Array, Decision
from dar_jax.parts.exploration import Hold, no_hold
from dar_jax.parts.repeats import RepeatSpace
from dar_jax.parts.replay import Kept


class Commitment(NamedTuple):
    output: Array
    ticks: Array  # Still to run.
    greedy: Array
    hold: Hold


def uncommitted(num_envs: int) -> Commitment:
    zeros = jnp.zeros(num_envs, jnp.int32)
    return Commitment(zeros, zeros, zeros > 0, no_hold(num_envs))


def next_tick(
    space: RepeatSpace, tick_frames: int, choosing: jax.Array, new: Commitment, old: Commitment
) -> tuple[Decision, Commitment]:
    """Runs one tick of `new` where a game is `choosing`, and of `old` elsewhere.

    Replay keeps the action, and as its extra the ticks that were left, this one included.
    """
    now = jax.tree.map(lambda a, b: jnp.where(choosing, a, b), new, old)
    action, output = space.action(now.output), jnp.where(choosing, now.output, -1)
    decision = Decision(action, jnp.full_like(action, tick_frames), output, Kept(action, now.ticks))
    return decision, now._replace(ticks=now.ticks - 1)
