"""Plays a policy on a batch of games. Training and evaluation both collect through it."""

import contextlib
import functools
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Executor

import jax
import jax.numpy as jnp
import numpy as np

from dar_jax.agents.base import Agent
from dar_jax.core import Array, Decision, Env, Observation, Outcome, Screen, Transition, Tree
from dar_jax.training.stack import Stack


class Phases:
    """Names the parts of the loop in a profile, and sums the host's time in each."""

    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()
        self.serial = False
        """Wait for the device after each phase, so that it is charged with its own work."""

    @contextlib.contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        with jax.profiler.TraceAnnotation(name):
            yield
            if self.serial:
                jax.block_until_ready(jax.live_arrays())
        self.seconds.update({name: time.perf_counter() - start})


Actor = Callable[[Tree, Observation, jax.Array], tuple[Decision, Tree]]
"""From the carry, the observation and a key to the decision and the next carry."""


def _start(agent: Agent, ids: Array) -> Tree:
    return agent.initial_carry(len(ids))


def _push(_: Agent, pixels: Array, frame: Array, first: Array, key: Array) -> tuple[jax.Array, ...]:
    older = jnp.where(first.reshape(-1, *[1] * frame.ndim), 0, pixels[:, 1:])
    return jnp.concatenate([older, frame[:, None]], axis=1), *jax.random.split(key)


@jax.jit
def _take(tree: Tree, rows: Array) -> Tree:
    return jax.tree.map(lambda x: x[rows], tree)


class Player:
    """Keeps each game's stack and carry on the device: one frame goes up, one choice comes back."""

    observation: Observation

    def __init__(self, stack: Stack, env: Env, key: Array, phases: Phases | None = None):
        self._stack, self._env, self._key = stack, env, key
        self._phase = phases or Phases()
        self._result: Callable[[], tuple[Outcome, Screen]] | None = None
        self.ids = np.arange(env.num_envs).reshape(*stack.shape, -1)
        """The env's game in each row of each run's batch."""
        screen, self.carry = env.reset(), stack.call(_start, self.ids, once=True)
        shape = (*self.ids.shape, stack.spec.stack, *screen.frame.shape[1:])
        self._look(jax.device_put(np.zeros(shape, screen.frame.dtype)), screen)

    @property
    def playing(self) -> bool:
        return self._result is not None

    def choose(self, actor: Actor) -> Decision:
        with self._phase("acting"):
            self._decision, self.carry = actor(self.carry, self.observation, self._act_key)
            self._buttons = jax.device_get((self._decision.action, self._decision.repeat))
        return self._decision

    def start(self, live: np.ndarray | slice = slice(None), thread: Executor | None = None) -> None:
        """Plays the latest choice where `live` selects along the leading axis.

        With no `thread`, the games wait for `finish`.
        """
        action, repeat = (
            np.zeros((self._env.num_envs, *x.shape[self.ids.ndim :]), x.dtype)
            for x in self._buttons
        )
        action[self.ids[live]], repeat[self.ids[live]] = (x[live] for x in self._buttons)
        step = functools.partial(self._step, action, repeat)
        self._result = thread.submit(step).result if thread else step

    def finish(self) -> Transition:
        assert self._result
        (outcome, screen), seen, self._result = self._result(), self.observation, None
        with self._phase("transfer"):
            self._look(seen.pixels, screen)
        return Transition(seen, self._decision, Outcome(*(x[self.ids] for x in outcome)))

    def play(self, live: np.ndarray | slice = slice(None)) -> Outcome:
        self.start(live)
        return self.finish().outcome

    def _step(self, action: np.ndarray, repeat: np.ndarray) -> tuple[Outcome, Screen]:
        with self._phase("emulator"):
            return self._env.step(action, repeat)

    def keep(self, rows: np.ndarray) -> None:
        """Shrinks a single run's batch to `rows`."""
        pixels, self.carry = _take((self.observation.pixels, self.carry), rows)
        self.observation = Observation(pixels, *(x[rows] for x in self.observation[1:]))
        self.ids = self.ids[rows]

    def _look(self, pixels: Array, screen: Screen) -> None:
        frame, first, *facts = (x[self.ids] for x in screen)
        pixels, self._key, self._act_key = self._stack.call(_push, pixels, frame, first, self._key)
        self.observation = Observation(pixels, first, *facts)
