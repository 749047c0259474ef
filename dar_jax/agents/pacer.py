"""Pacer: it learns every length of repeat from every tick, and pays a price for each decision.

Q(s, a, k) is the value of holding action a for k ticks, and then choosing again. A tick costs
`gamma`, and a new choice costs `decision_gamma` as well, so a short repeat must earn its price.
"""

import dataclasses
import functools
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dar_jax.agents.base import Agent, fewest_minibatches
from dar_jax.agents.q_learner import Loss, next_values, td_metrics
from dar_jax.agents.replay_agent import ReplayAgent
from dar_jax.agents.shuffled_learner import ShuffledLearner, ShuffledSettings
from dar_jax.core import Array, Decision, Observation, Policy, Spec, Tree, UserError
from dar_jax.parts import kernels
from dar_jax.parts.commitment import Commitment, next_tick, uncommitted
from dar_jax.parts.exploration import Explorer
from dar_jax.parts.histogram import Histogram
from dar_jax.parts.hold_network import HoldNetwork
from dar_jax.parts.networks import forward
from dar_jax.parts.repeats import RepeatSpace
from dar_jax.parts.replay import Batch, Entry
from dar_jax.settings import EnvSettings, RunSettings, setting

FEWEST_BINS = 16
"""With fewer, the lowest bin lies so near to zero that it cuts off losses."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class PacerSettings(ShuffledSettings):
    scored_by: ClassVar[str] = "last"
    looks_every_tick: ClassVar[bool] = True

    decision_gamma: float = setting(0.99, "The discount of a new choice: its price.", low=0, high=1)
    greedy_share: float = setting(
        1.0, "The best action's share in a state's value, beside the one played.", low=0, high=1
    )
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
        own = dict(
            decision_gamma=0.999,
            value_bins=0,
            batch_size=32,
            sequence_ticks=8,
            minibatch_ticks=64,
            update_period_decisions=64,
            target_period_decisions=64,
            average_copies=4,
            greedy_share=1,
        )
        return super().for_task(family, quick) | own

    def make_rule(self, spec: Spec) -> "Pacer":
        return Pacer(self, spec)

    def make_learner(self, spec: Spec, owners: int = 1) -> ShuffledLearner:
        return ShuffledLearner(self, spec, self.make_rule(spec), owners)

    def build(self, spec: Spec) -> Agent:
        return ReplayAgent(self.make_learner(spec))


class Step(NamedTuple):
    """One tick of a sequence, and what is known of the state after it."""

    entry: Entry
    next_action: Array
    next_learnable: jax.Array
    q_t: jax.Array  # [ticks, actions], by the target network


class Examples(NamedTuple):
    pixels: jax.Array
    action: Array
    returns: jax.Array  # For every length.
    learnable: jax.Array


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

    def values(self, params: Tree, pixels: Array) -> jax.Array:
        """[batch, ticks, actions]"""
        return self.network.values(*forward(self.network, params, pixels))

    def choice_values(self, params: Tree, pixels: Array) -> jax.Array:
        return self.values(params, pixels)[:, self.offered].reshape(len(pixels), -1)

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
            """What no later return changes: the value of choosing, the held ones, and two masks."""
            entry, action_t, known, q_t = step
            length = jnp.asarray(self.offered)[q_t[self.offered, action_t].argmax()]
            value = q_t[length, action_t]
            value += s.greedy_share * (q_t[self.offered].max() - value)
            kept = known & (action_t == entry.output)
            return value, q_t[:, entry.output], known & (jnp.arange(ticks) == length), kept

        def earlier(g_t: jax.Array, x: Tree) -> tuple[jax.Array, jax.Array]:
            entry, (value, held, played, kept) = x
            choosing = value + s.q_lambda * jnp.where(played, g_t - value, 0).sum()
            choosing -= (1 - s.decision_gamma) * jnp.abs(choosing)  # A cost at either sign.
            # While the game really held the action, its own return is exact.
            after = jnp.append(choosing, jnp.where(kept, g_t, held)[:-1])
            g_tm1 = jnp.where(entry.terminal, 0, entry.discount * after) + entry.reward
            return g_tm1, g_tm1

        inputs = steps.entry, jax.vmap(ahead)(steps)
        return kernels.backwards(earlier, jnp.zeros(ticks), inputs)

    def examples(self, target: Tree, batch: Batch) -> Examples:
        s = self.settings
        pixels, entries, learnable, foreign = batch.sequence(s.sequence_ticks)
        following = jax.lax.collapse(pixels[:, 1:], 0, 2)
        parts = fewest_minibatches(len(following), s.minibatch_ticks)

        def values(params: Tree) -> jax.Array:
            q = kernels.in_parts(functools.partial(self.values, params), following, parts)
            return q.reshape(len(pixels), -1, *q.shape[1:])

        steps = Step(
            jax.tree.map(lambda x: x[:, :-1], entries),
            entries.output[:, 1:],
            learnable[:, 1:].at[:, -1].set(False),
            next_values(values, target, foreign[:, 1:, None, None]),
        )
        used = learnable[:, :-1]
        returns = jnp.where(used[..., None], jax.vmap(self.targets)(steps), 0)
        return Examples(pixels[:, :-1], steps.entry.output, returns, used)

    def losses(self, params: Tree, target: Tree, batch: Examples, key: jax.Array) -> Loss:
        s, used = self.settings, batch.learnable[:, None]
        state, tilts = forward(self.network, params, batch.pixels)
        taken = (tilts * jax.nn.one_hot(batch.action, self.spec.num_actions)[:, None]).sum(-1)
        q_tm1 = self.network.values(state, taken)
        error = jnp.where(used, batch.returns - q_tm1, 0)
        if s.histogram:
            losses = s.histogram.loss(self.network.tilted(state, taken), batch.returns)
        else:
            losses = s.penalty(error)
        return Loss(jnp.where(used, losses, 0).mean(1), td_metrics(q_tm1, error))
