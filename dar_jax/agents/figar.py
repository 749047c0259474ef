"""FiGAR (Sharma et al. 2017): an actor-critic with separate action and repeat heads."""

import dataclasses

import jax
import jax.numpy as jnp

from dar_jax.agents.a3c import A3cSettings, Heads, categorical
from dar_jax.core import Array
from dar_jax.parts.repeats import RepeatSpace
from dar_jax.settings import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class FigarSettings(A3cSettings):
    fixed_repeat_share: float = setting(
        0.2, "Share of the budget for which the repeat is the shortest one.", low=0, high=1
    )

    def make_heads(self, space: RepeatSpace) -> Heads:
        return FactoredHeads(space, self.fixed_repeat_share)


@dataclasses.dataclass(frozen=True)
class FactoredHeads:
    """pi(a, x) = pi_a(a) pi_x(x), so log-probabilities and entropies add."""

    space: RepeatSpace
    fixed_until: float

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.space.num_actions, len(self.space.repeats)

    def sample(self, key: jax.Array, logits: tuple[jax.Array, ...], progress: Array) -> jax.Array:
        action, repeat = map(jax.random.categorical, jax.random.split(key), logits)
        return jnp.asarray(
            self.space.output(action, jnp.where(progress < self.fixed_until, 0, repeat))
        )

    def log_prob_and_entropy(
        self, logits: tuple[jax.Array, ...], output: Array, progress: Array
    ) -> tuple[jax.Array, jax.Array]:
        log_pi_a, entropy_a = categorical(logits[0], self.space.action(output))
        log_pi_x, entropy_x = categorical(logits[1], self.space.repeat_index(output))
        free = progress >= self.fixed_until
        fixed = jnp.log(self.space.repeat_index(output) == 0)
        return log_pi_a + jnp.where(free, log_pi_x, fixed), entropy_a + free * entropy_x
