"""Plays a policy on a batch of games. Training and evaluation both collect through it."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from dar_jax.core import STACK, Agent, Array, Decision, Env, Observation, Outcome, Policy, Screen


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


@jax.jit
def _push(pixels: Array, frame: Array, first: Array, key: jax.Array) -> tuple[jax.Array, ...]:
    older = jnp.where(first[:, None, None, None], 0, pixels[:, 1:])
    return jnp.concatenate([older, frame[:, None]], axis=1), *jax.random.split(key)


@jax.jit
def _take(tree: tuple[Array, object], rows: Array) -> tuple[Array, object]:
    return jax.tree.map(lambda x: x[rows], tree)


class Player:
    """Keeps each game's stack and carry on the device: one frame goes up, one choice comes back."""

    observation: Observation

    def __init__(self, agent: Agent, env: Env, key: jax.Array, phases: Phases | None = None):
        self._agent, self._env, self._key = agent, env, key
        self._phase = phases or Phases()
        self.ids = np.arange(env.num_envs)
        """The env's game in each row of the batch."""
        self.carry = agent.initial_carry(env.num_envs)
        self.screen = env.reset()
        blank = np.zeros((env.num_envs, STACK, *self.screen.frame.shape[1:]), np.uint8)
        self._look(jax.device_put(blank), self.screen)

    def choose(self, policy: Policy) -> Decision:
        with self._phase("acting"):
            decision, self.carry = self._agent.act(
                policy, self.carry, self.observation, self._act_key
            )
            self._buttons = jax.device_get((decision.action, decision.repeat))
        return decision

    def play(self, live: np.ndarray | slice = slice(None)) -> Outcome:
        """Runs the latest choice in the rows that are `live`."""
        action, repeat = np.zeros((2, self._env.num_envs), np.int32)
        action[self.ids[live]], repeat[self.ids[live]] = (x[live] for x in self._buttons)
        with self._phase("emulator"):
            outcome, self.screen = self._env.step(action, repeat)
        with self._phase("transfer"):
            self._look(self.observation.pixels, Screen(*(x[self.ids] for x in self.screen)))
        return Outcome(*(x[self.ids] for x in outcome))

    def keep(self, rows: np.ndarray) -> None:
        """Shrinks the batch to `rows`."""
        pixels, self.carry = _take((self.observation.pixels, self.carry), rows)
        self.observation = Observation(pixels, *(x[rows] for x in self.observation[1:]))
        self.ids = self.ids[rows]

    def _look(self, pixels: Array, screen: Screen) -> None:
        pixels, self._key, self._act_key = _push(pixels, screen.frame, screen.first, self._key)
        self.observation = Observation(pixels, screen.first, screen.level)
