"""From the facts of play to learning targets. Written for one game; agents vmap them."""

from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from dar_jax.core import Array, Outcome, Rollout, Spec, Transition
from dar_jax.parts import kernels
from dar_jax.parts.histogram import squash
from dar_jax.settings import AgentSettings

_REWARDS: dict[str, Callable[[Array], jax.Array]] = {
    "clipped": lambda reward: jnp.clip(reward, -1, 1),
    "root": squash,
    "raw": jnp.asarray,
}


class Feedback(NamedTuple):
    """One decision as a learner sees it."""

    reward: jax.Array
    discount: jax.Array
    terminal: jax.Array
    # The time limit stopped the repeat part-way, so it is no sample of the chosen output.
    truncated: jax.Array


def feedback(outcome: Outcome, settings: AgentSettings, spec: Spec) -> Feedback:
    """Clips and discounts by the `discount_per` rule. Leading axes are free."""
    learned = _REWARDS[settings.rewards]
    if settings.discount_per == "decision":
        reward = learned(outcome.rewards.sum(-1))
        discount = jnp.full_like(reward, settings.gamma)
    else:
        elapsed = jnp.arange(outcome.rewards.shape[-1]) * spec.tick_frames / spec.base_frames
        reward = (learned(outcome.rewards) * settings.gamma**elapsed).sum(-1)
        discount = settings.gamma ** (jnp.asarray(outcome.frames) / spec.base_frames)
    terminal = jnp.logical_or(outcome.game_over, outcome.life_lost & spec.life_is_terminal)
    return Feedback(
        reward, jnp.where(terminal, 0, discount), terminal, ~terminal & outcome.truncated
    )


def lambda_returns(f: Feedback, values: jax.Array, lambda_: float) -> jax.Array:
    """G_t = r_t + d_t ((1 - lambda) v_{t+1} + lambda G_{t+1}); `lambda_=1` gives n-step returns.

    `values` has one more entry than `f`, for the state after the last decision. A truncated
    decision's return is the value of its own state, so that those before it bootstrap from there.
    """
    chex.assert_shape(values, (len(f.reward) + 1,))

    def earlier(
        g_t: jax.Array, x: tuple[Feedback, jax.Array, jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        f_t, v_tm1, v_t = x
        g_tm1 = f_t.reward + f_t.discount * ((1 - lambda_) * v_t + lambda_ * g_t)
        g_tm1 = jnp.where(f_t.truncated, v_tm1, g_tm1)
        return g_tm1, g_tm1

    return kernels.backwards(earlier, values[-1], (f, values[:-1], values[1:]))


def n_step(rewards: Array, discounts: Array, n: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The discounted sum of the first `n` rewards, and the discount of what follows them."""
    used = jnp.arange(len(rewards)) < n
    through = jnp.cumprod(jnp.where(used, discounts, 1))
    before = jnp.concatenate([jnp.ones(1), through[:-1]])
    return jnp.where(used, before * rewards, 0).sum(), through[-1]


def by_game(rollout: Rollout) -> Transition:
    """The rollout's transitions as arrays [games, decisions, ...]."""
    if isinstance(rollout.transitions, Transition):
        return rollout.transitions
    return jax.tree.map(lambda *leaves: jnp.stack(leaves, axis=1), *rollout.transitions)
