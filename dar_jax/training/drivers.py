"""Drivers hold the agents' state on the device, and dispatch the learning that is owed."""

import abc
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from dar_jax.agents.base import Agent, Minibatches, RolloutAgent
from dar_jax.agents.q_learner import Learner
from dar_jax.agents.replay_agent import OffPolicyAgent
from dar_jax.core import Array, Clock, Decision, Policy, Rollout, Transition, Tree
from dar_jax.parts.replay import Ring
from dar_jax.training.stack import Stack, Steps


def _init(agent: Agent, key: jax.Array) -> Tree:
    return agent.init(key)


def _copy(_: Agent, state: Tree) -> Tree:
    return jax.tree.map(jnp.copy, state)


def _policy(agent: Agent, state: Tree, clock: Clock) -> Policy:
    return agent.policy(state, clock, training=False)


def _act(agent: Agent, state: Tree, clock: Clock, *inputs: Any) -> tuple[Decision, Tree]:
    return agent.act(agent.policy(state, clock, training=True), *inputs)


def _joined(groups: tuple[Tree, ...]) -> Tree:
    return jax.tree.map(lambda *x: jnp.concatenate(x), *groups)


class Driver(abc.ABC):
    rollout_decisions = 1
    acts_ahead = False
    """Whether a choice may be made before the rollout that precedes it is taken in."""
    ring: Ring | None = None

    def __init__(self, stack: Stack, keys: Array):
        self.stack, self.state = stack, stack.call(_init, keys, once=True)
        self.steps: list[Steps] = []
        """The metrics of the updates since this was last emptied."""

    def state_of(self, run: int) -> Tree:
        """Valid until training goes on."""
        return self.stack.take(self.state, run)

    def set_state(self, run: int, state: Tree) -> None:
        state = jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), state, self.state)
        if self.stack.shape:
            state = jax.tree.map(lambda all_, one: all_.at[run].set(one), self.state, state)
        # Parts that share memory could not be donated.
        self.state = self.stack.call(_copy, state, once=True)

    def policy(self, run: int, clock: Clock) -> Policy:
        """The evaluation policy, copied to the host."""
        policies = self.stack.call(_policy, self.state, clock, once=True)
        return jax.tree.map(np.array, self.stack.take(policies, run))

    def act(self, clock: Clock, *inputs: Any) -> tuple[Decision, Tree]:
        return self.stack.call(_act, self.state, clock, *inputs)

    def while_playing(self, clock: Clock, live: np.ndarray) -> None:  # noqa: B027
        """Dispatches work that can run while the emulators step."""

    @abc.abstractmethod
    def take_in(self, rollouts: tuple[Rollout, ...], clock: Clock) -> None: ...


def _prepare(
    agent: RolloutAgent, state: Tree, rollouts: tuple[Rollout, ...]
) -> tuple[Tree, Minibatches]:
    return agent.prepare(state, _joined(rollouts))


def _learn(
    agent: RolloutAgent, state: Tree, index: Array, batches: Minibatches, clock: Clock
) -> Tree:
    return agent.learn(state, batches.get(index), clock)


def _refresh(agent: RolloutAgent, state: Tree) -> Tree:
    return agent.refresh(state)


class RolloutDriver(Driver):
    def __init__(self, stack: Stack, keys: Array, agent: RolloutAgent):
        super().__init__(stack, keys)
        self.rollout_decisions = agent.rollout_decisions

    def take_in(self, rollouts: tuple[Rollout, ...], clock: Clock) -> None:
        if not self.stack.spec.images:
            # A long rollout of small arrays is quicker to join here than to pass one by one.
            join = functools.partial(np.stack, axis=len(self.stack.shape) + 1)
            rollouts = tuple(
                x._replace(transitions=jax.tree.map(lambda *each: join(each), *x.transitions))
                for x in rollouts
            )
        state, batches = self.stack.call(_prepare, self.state, rollouts, donate=True)
        counts = np.full(self.stack.shape, batches.size)
        state, steps = self.stack.repeat(_learn, state, counts, batches, clock)
        self.state = self.stack.call(_refresh, state, donate=True)
        self.steps += steps


def _ring_without_frames(agent: OffPolicyAgent) -> Ring:
    ring = agent.q.replay.init()
    return ring._replace(rows=ring.rows._replace(frames=jnp.zeros(0)))


def _act_and_count(agent: OffPolicyAgent, state: Tree, clock: Clock, *inputs: Any) -> Tree:
    done = jnp.stack([learner.online.updates for learner in state.learners])
    return _act(agent, state, clock, *inputs), (done, *agent.duties(state, clock))


def _update(
    agent: OffPolicyAgent,
    learner: Learner,
    _: Array,
    ring: Ring,
    clock: Clock,
    owner: Array,
    successor: Tree,
) -> Tree:
    return agent.q.learn(learner, agent.q.sample(learner, ring, owner), clock, successor)


def _refresh_target(agent: OffPolicyAgent, learner: Learner, due: jax.Array) -> Learner:
    return optax.tree.where(due, agent.q.refresh(learner), learner)


def _regroup(agent: OffPolicyAgent, state: Tree) -> Tree:
    return agent.regroup(state)


def _remember(
    agent: OffPolicyAgent, both: tuple[Tree, Ring], groups: tuple[Transition, ...]
) -> Tree:
    transition = _joined(groups)
    state, entry = agent.observe(both[0], transition)
    return state, agent.q.replay.add(both[1], transition.observation.pixels[:, -1], entry)


class ReplayDriver(Driver):
    acts_ahead = True

    def __init__(self, stack: Stack, keys: Array, agent: OffPolicyAgent):
        super().__init__(stack, keys)
        self._agent, ring = agent, stack.call(_ring_without_frames, once=True)
        like = jax.eval_shape(agent.q.replay.init).rows.frames
        frames = stack.allocate(like.shape, like.dtype)
        self.ring = ring._replace(rows=ring.rows._replace(frames=frames))

    def act(self, clock: Clock, *inputs: Any) -> tuple[Decision, Tree]:
        """The counts come back with the actions, so reading them costs no further wait."""
        acted, self._counts = self.stack.call(_act_and_count, self.state, clock, *inputs)
        return acted

    def while_playing(self, clock: Clock, live: np.ndarray) -> None:
        # A run that has ended copies one that has not, so that the stack's work stays even.
        rows = np.where(live, np.arange(len(live)), live.argmax())
        done, due, regroup = (
            np.reshape(x, (len(live), -1))[rows] for x in jax.device_get(self._counts)
        )
        if regroup.any():
            self.state = self.stack.call(_regroup, self.state, donate=True, once=True)
        for index in np.flatnonzero((due > done).any(0)).tolist():
            self.catch_up(index, done[:, index].astype(np.int64), due[:, index], clock)

    def catch_up(self, index: int, done: np.ndarray, due: np.ndarray, clock: Clock) -> None:
        """Makes one learner's updates, and the target copies that fall among them."""
        stack, learners = self.stack, list(self.state.learners)
        owner, successor = self._agent.sources(self.state, index)
        rest = self.ring, clock, np.full(stack.shape, owner, np.int32), successor
        while (done < due).any():
            refresh = self._agent.q.next_refresh(done)
            stop = np.clip(due, done, refresh)
            counts = (stop - done).reshape(stack.shape)
            learners[index], steps = stack.repeat(_update, learners[index], counts, *rest)
            if (copying := (stop == refresh).reshape(stack.shape)).any():
                learners[index] = stack.call(_refresh_target, learners[index], copying, donate=True)
            self.steps, done = self.steps + steps, stop
        self.state = self.state._replace(learners=tuple(learners))

    def take_in(self, rollouts: tuple[Rollout, ...], clock: Clock) -> None:
        both, groups = (self.state, self.ring), tuple(x.transitions[0] for x in rollouts)
        self.state, self.ring = self.stack.call(_remember, both, groups, donate=True)


def make_driver(stack: Stack, keys: Array) -> Driver:
    agent = stack.agents[0]
    if isinstance(agent, OffPolicyAgent):
        return ReplayDriver(stack, keys, agent)
    if isinstance(agent, RolloutAgent):
        return RolloutDriver(stack, keys, agent)
    raise TypeError(f"{type(agent).__name__} must subclass RolloutAgent or OffPolicyAgent.")
