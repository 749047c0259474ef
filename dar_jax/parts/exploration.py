"""Epsilon-greedy and ez-greedy choice, written for one game."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from dar_jax.core import Array, Clock, Policy, Tree
from dar_jax.parts.repeats import RepeatSpace
from dar_jax.settings import Settings, setting

LONGEST_HOLD_TICKS = 10_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExplorationSettings(Settings):
    """For an agent that acts greedily on values."""

    final_epsilon: float = setting(0.1, "Epsilon after its fall from 1.", low=0, high=1)
    eval_epsilon: float = setting(0.05, "Epsilon in evaluation.", low=0, high=1)
    exploration: str = setting(
        "epsilon",
        "`ez` holds a random action for a zeta(2) number of ticks in training.",
        choices=("epsilon", "ez"),
    )

    def epsilon(self, fallen: Array, training: bool) -> jax.Array:
        """`fallen` is the share of epsilon's fall that has passed."""
        falling = optax.linear_schedule(1.0, self.final_epsilon, 1)(fallen)
        return jnp.asarray(falling if training else self.eval_epsilon, jnp.float32)


def make_policy(params: Tree, epsilon: Array | float, training: bool, clock: Clock) -> Policy:
    return Policy(params, jnp.asarray(epsilon, jnp.float32), jnp.asarray(training), clock)


def with_epsilon(policy: Policy, epsilon: float) -> Policy:
    return policy._replace(epsilon=np.full_like(policy.epsilon, epsilon))


def epsilon_greedy(key: jax.Array, greedy: Array, size: int, epsilon: Array) -> jax.Array:
    """`greedy`, or with chance `epsilon` any of `size` outputs."""
    explore_key, output_key = jax.random.split(key)
    explore = jax.random.uniform(explore_key) < epsilon
    return jnp.where(explore, jax.random.randint(output_key, (), 0, size), greedy)


def zeta_ticks(key: jax.Array) -> jax.Array:
    """n with chance proportional to 1 / n**2 (Dabney et al. 2021)."""
    mass = np.cumsum(np.arange(1.0, LONGEST_HOLD_TICKS + 1) ** -2)
    return 1 + jnp.searchsorted(jnp.asarray(mass / mass[-1]), jax.random.uniform(key))


class Hold(NamedTuple):
    """An exploratory output and the frames that it is still owed."""

    output: Array
    frames: Array


def no_hold(num_envs: int) -> Hold:
    return Hold(jnp.zeros(num_envs, jnp.int32), jnp.zeros(num_envs, jnp.int32))


@dataclasses.dataclass(frozen=True)
class Explorer:
    """Chooses an output by the `exploration` setting."""

    space: RepeatSpace
    exploration: str
    tick_frames: int

    def __call__(
        self,
        key: jax.Array,
        greedy: Array,
        hold: Hold,
        new_life: Array,
        epsilon: Array,
        training: Array,
    ) -> tuple[jax.Array, Hold]:
        if self.exploration == "epsilon":
            return epsilon_greedy(key, greedy, self.space.size, epsilon), hold
        choice_key, hold_key = jax.random.split(key)
        random = epsilon_greedy(choice_key, jnp.asarray(-1), self.space.size, epsilon)
        holding = (hold.frames > 0) & ~new_life & training & (epsilon > 0)
        output = jnp.where(holding, hold.output, jnp.where(random < 0, greedy, random))
        drawn = jnp.where(random < 0, 0, zeta_ticks(hold_key) * self.tick_frames)
        owed = jnp.where(holding, hold.frames, drawn)
        return output, Hold(output, owed - self.space.repeat(output))

    def batch(
        self, key: jax.Array, greedy: Array, hold: Hold, new_life: Array, policy: Policy
    ) -> tuple[jax.Array, Hold]:
        """The choice of every game. The policy's epsilon is one number, or one per game."""
        keys, epsilon = jax.random.split(key, len(greedy)), policy.epsilon + jnp.zeros(len(greedy))
        each = jax.vmap(self, (0, 0, 0, 0, 0, None))
        return each(keys, greedy, hold, new_life, epsilon, policy.training)
