"""Pacer: it learns every length of repeat from every tick, and pays a price for each decision.

Q(s, a, k) is the value of holding action a for k ticks, and then choosing again. A tick costs
`gamma`, and a new choice costs `decision_gamma` as well, so a short repeat must earn its price.
"""

import dataclasses
import functools
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from dar_jax.agents.base import Agent
from dar_jax.agents.q_learner import Loss, QLearner, ReplaySettings, next_values, td_metrics
from dar_jax.agents.replay_agent import ReplayAgent
from dar_jax.core import Array, Decision, Observation, Policy, Spec, Tree, UserError
from dar_jax.parts import kernels
from dar_jax.parts.commitment import Commitment, next_tick, uncommitted
from dar_jax.parts.exploration import Explorer
from dar_jax.parts.histogram import Histogram
from dar_jax.parts.networks import Dense, forward
from dar_jax.parts.repeats import RepeatSpace
from dar_jax.parts.replay import Batch, Entry
from dar_jax.settings import EnvSettings, RunSettings, setting

FEWEST_BINS = 16
"""With fewer, the lowest bin lies so near to zero that it cuts off losses."""

LENGTH_GAIN = 0.3
"""Scales the terms that depend on the length, so that all lengths start from what they share."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class PacerSettings(ReplaySettings):
    scored_by: ClassVar[str] = "last"
    looks_every_tick: ClassVar[bool] = True

    decision_gamma: float = setting(0.99, "The discount of a new choice: its price.", low=0, high=1)
    sequence_ticks: int = setting(12, "Ticks in each of a batch's sequences.", low=1, high=256)
    q_lambda: float = setting(0.75, "The lambda of the returns.", low=0, high=1)
    value_bins: int = setting(
        0, "Learn each value as a histogram of this many bins; 0 is off.", low=0, high=512
    )

    @property
    def histogram(self) -> Histogram | None:
        reach = (-3, 12) if self.rewards == "clipped" else (-4, 26)
        return Histogram(self.value_bins, *reach) if self.value_bins else None

    def check(self, run: RunSettings, env: EnvSettings) -> None:
        super().check(run, env)
        if self.value_bins and self.rewards == "raw":
            raise UserError(
                f"--rewards=raw gives values past the ends of --value_bins={self.value_bins}; "
                "use --rewards=root, or --value_bins=0."
            )
        if 0 < self.value_bins < FEWEST_BINS:
            raise UserError(
                f"--value_bins={self.value_bins} is too coarse; use 0, or at least {FEWEST_BINS}."
            )

    def for_task(self, family: str, quick: bool) -> dict[str, Any]:
        own = dict(decision_gamma=0.999, value_bins=0, batch_size=8, sequence_ticks=8)
        return super().for_task(family, quick) | own

    def make_rule(self, spec: Spec) -> "Pacer":
        return Pacer(self, spec)

    def build(self, spec: Spec) -> Agent:
        return ReplayAgent(QLearner(self, spec, self.make_rule(spec)))


class HoldNetwork(nn.Module):
    """A duelling head, v(s) + A(s, a) + L(s, k) + B(s, a, k), as [batch, ticks, actions, bins]."""

    torso: nn.Module
    ticks: int
    actions: int
    histogram: Histogram | None

    @nn.compact
    def __call__(self, pixels: jax.Array) -> jax.Array:
        ticks, actions, bins = (
            self.ticks,
            self.actions,
            self.histogram.bins if self.histogram else 1,
        )
        y = Dense((1 + actions + ticks) * bins + ticks * actions)(self.torso(pixels))
        terms, b = y[:, : -ticks * actions], y[:, -ticks * actions :]
        v, a, k = jnp.split(terms.reshape(len(y), -1, bins), [1, 1 + actions], axis=1)
        b, start = b.reshape(-1, ticks, actions, 1), jnp.zeros(())
        if self.histogram:
            # One number per pair tilts its histogram, which starts near a value of 0.
            centres = self.histogram.centres
            b, start = b * centres, -jnp.abs(centres) * 2
        by_length = LENGTH_GAIN * (k[:, :, None] + b)
        return start + (v + a - a.mean(1, keepdims=True))[:, None] + by_length


class Step(NamedTuple):
    """One tick of a sequence, and what is known of the state after it."""

    entry: Entry
    learnable: jax.Array
    next_action: Array
    next_learnable: jax.Array
    q_t: jax.Array  # [ticks, actions], by the target network
    choices_t: jax.Array  # [repeats, actions], by the online network, which picks among them


@dataclasses.dataclass(frozen=True)
class Pacer:
    settings: PacerSettings
    spec: Spec

    @property
    def space(self) -> RepeatSpace:
        return RepeatSpace(self.spec.num_actions, self.settings.repeats)

    @property
    def offered(self) -> np.ndarray:
        """The rows of Q that a new choice may take."""
        return np.array(self.settings.repeats) // self.spec.tick_frames - 1

    @property
    def network(self) -> HoldNetwork:
        torso, ticks = self.settings.network.make_torso(self.spec), int(self.offered[-1]) + 1
        return HoldNetwork(torso, ticks, self.spec.num_actions, self.settings.histogram)

    def values(self, outputs: jax.Array) -> jax.Array:
        histogram = self.settings.histogram
        return histogram.value(outputs) if histogram else outputs[..., 0]

    def choice_values(self, params: Tree, pixels: Array) -> jax.Array:
        q = self.values(forward(self.network, params, pixels)[:, self.offered])
        return q.reshape(len(q), -1)

    def initial_carry(self, num_envs: int) -> Commitment:
        return uncommitted(num_envs)

    def choosing(self, carry: Commitment, new_life: Array) -> jax.Array:
        return jnp.logical_or(carry.ticks == 0, new_life)

    def choose(
        self, policy: Policy, carry: Commitment, observation: Observation, key: jax.Array
    ) -> tuple[Decision, Commitment]:
        # Only the games that are at a decision go through the network.
        owner = jnp.where(self.choosing(carry, observation.new_life), 0, -1)
        network = functools.partial(self.choice_values, policy.params)
        greedy = kernels.routed([network], owner, observation.pixels).argmax(-1)
        return self.explore(greedy, policy, carry, observation.new_life, key)

    def explore(
        self, greedy: Array, policy: Policy, carry: Commitment, new_life: Array, key: jax.Array
    ) -> tuple[Decision, Commitment]:
        tick = self.spec.tick_frames
        explorer = Explorer(self.space, self.settings.explorer.exploration, tick)
        output, hold = explorer.batch(key, greedy, carry.hold, new_life, policy)
        new = Commitment(output, self.space.repeat(output) // tick, output == greedy, hold)
        return next_tick(self.space, tick, self.choosing(carry, new_life), new, carry)

    def targets(self, steps: Step) -> jax.Array:
        """[sequence, ticks]: for each tick played, the return of holding its action for every k."""
        s, ticks = self.settings, steps.q_t.shape[1]

        def ahead(step: Step) -> tuple[jax.Array, ...]:
            """What no later return changes: the best value, the held ones, and two masks."""
            entry, _, action_t, known, q_t, choices_t = step
            best = q_t[self.offered].ravel()[choices_t.argmax()]
            length = jnp.asarray(self.offered)[choices_t[:, action_t].argmax()]
            kept = known & (action_t == entry.output)
            return best, q_t[:, entry.output], known & (jnp.arange(ticks) == length), kept

        def earlier(g_t: jax.Array, x: Tree) -> tuple[jax.Array, jax.Array]:
            entry, (best, held, played, kept) = x
            choosing = best + s.q_lambda * jnp.where(played, g_t - best, 0).sum()
            choosing -= (1 - s.decision_gamma) * jnp.abs(choosing)  # A cost at either sign.
            # While the game really held the action, its own return is exact.
            after = jnp.append(choosing, jnp.where(kept, g_t, held)[:-1])
            g_tm1 = jnp.where(entry.terminal, 0, entry.discount * after) + entry.reward
            return g_tm1, g_tm1

        inputs = steps.entry, jax.vmap(ahead)(steps)
        return kernels.backwards(earlier, jnp.zeros(ticks), inputs)

    def losses(self, params: Tree, target: Tree, batch: Batch, key: jax.Array) -> Loss:
        s = self.settings
        pixels, entries, learnable, foreign = batch.sequence(s.sequence_ticks)

        def outputs(params: Tree, pixels: jax.Array) -> jax.Array:
            y = forward(self.network, params, jax.lax.collapse(pixels, 0, 2))
            return y.reshape(*pixels.shape[:2], *y.shape[1:])

        online = outputs(params, pixels)
        steps = Step(
            jax.tree.map(lambda x: x[:, :-1], entries),
            learnable[:, :-1],
            entries.output[:, 1:],
            learnable[:, 1:].at[:, -1].set(False),
            next_values(
                lambda each: self.values(outputs(each, pixels[:, 1:])),
                target,
                foreign[:, 1:, None, None],
            ),
            self.values(jax.lax.stop_gradient(online)[:, 1:, self.offered]),
        )
        returns = jax.vmap(self.targets)(steps)
        taken = jax.nn.one_hot(steps.entry.output, self.spec.num_actions)[:, :, None, :, None]
        chosen, used = (online[:, :-1] * taken).sum(3), steps.learnable[..., None]
        returns, q_tm1 = jnp.where(used, returns, 0), self.values(chosen)
        error = jnp.where(used, returns - q_tm1, 0)
        losses = s.histogram.loss(chosen, returns) if s.histogram else s.penalty(error)
        return Loss(jnp.where(used, losses, 0).mean((1, 2)), td_metrics(q_tm1, error))
