"""A replay ring that stores each frame once, and samples uniformly from any owner's decisions.

Row t holds every game's newest frame before decision t, and that decision. Stacks are rebuilt from
the rows before it. A decision can be learned from if it was terminal or if the next row goes on
with the same game, which leaves out those cut by the time limit and those in flight at a resume.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from dar_jax.core import Array, Spec, Tree
from dar_jax.parts import kernels

ANYONE = -1
"""As an owner to sample from: all of them."""


class Kept(NamedTuple):
    """The two integers that a decision leaves in replay."""

    output: Array
    extra: Array  # For the agent's own use.


class Entry(NamedTuple):
    """One decision, without its frame."""

    first: Array
    output: Array
    reward: Array
    discount: Array
    terminal: Array
    owner: Array  # The member of an ensemble that decided; 0 for a single learner.
    extra: Array


class Rows(NamedTuple):
    frames: jax.Array  # [rows, games, *frame]
    entries: Entry  # [rows, games]
    counts: jax.Array  # [rows, owners + 1]: learnable decisions in all the rows before, ever


class Ring(NamedTuple):
    rows: Rows  # Those not yet written hold anything.
    written: jax.Array
    # Copies from the newest row: XLA would copy a whole array to both read and write it.
    newest: Entry
    newest_counts: jax.Array


def size_in_bytes(decisions: int, spec: Spec) -> int:
    return decisions * (
        math.prod(spec.frame_shape) * spec.frame_dtype.itemsize + 4 * len(Entry._fields)
    )


def _learnable(entry: Entry, next_first: Array) -> jax.Array:
    return jnp.logical_or(entry.terminal, ~next_first)


class Window(NamedTuple):
    """Consecutive decisions of one game, of which only the first `length` may be used."""

    entries: Entry
    length: jax.Array
    handed_over: jax.Array  # Another owner decides next.


class Sequence(NamedTuple):
    pixels: jax.Array
    entries: Entry
    learnable: jax.Array
    foreign: jax.Array  # Another owner's, and so not learnable.


@dataclasses.dataclass(frozen=True)
class Sample:
    """Where one sampled decision lies. Meant to be made and read under `vmap`."""

    ring: Ring
    row: jax.Array
    game: jax.Array
    owner: Array | int
    stack: int

    def _at(self, offsets: Array | int) -> tuple[jax.Array, jax.Array]:
        return (self.row + offsets) % len(self.ring.rows.frames), self.game

    def entry(self, ahead: Array | int = 0) -> Entry:
        return Entry(*(x[self._at(ahead)] for x in self.ring.rows.entries))

    def pixels(self, ahead: Array | int = 0) -> jax.Array:
        """The stack that the actor saw, `ahead` decisions later."""
        offsets = ahead + jnp.arange(1 - self.stack, 1)
        first = self.entry(offsets).first
        later_start = jnp.cumsum(first[::-1])[::-1] > first
        frames = self.ring.rows.frames[self._at(offsets)]
        return jnp.where(later_start.reshape(-1, *[1] * (frames.ndim - 1)), 0, frames)

    def window(self, size: int) -> Window:
        """Ends at a terminal decision, a change of owner, or before one that cannot be learned."""
        offsets = jnp.arange(size)
        now, after = self.entry(offsets), self.entry(offsets + 1)
        usable = _learnable(now, after.first) & (self.row + offsets < self.ring.written - 1)
        leaves = (after.owner != now.owner) & (self.owner != ANYONE)
        ends = now.terminal | leaves
        length = jnp.cumprod(usable & (jnp.cumsum(ends) == ends), dtype=jnp.int32).sum()
        return Window(now, length, leaves[length - 1])

    def sequence(self, size: int) -> Sequence:
        """This decision and the `size` after it in its game's column, across the ends of games."""
        # Rows past the newest hold anything, so the newest stands in for them.
        offsets = jnp.minimum(jnp.arange(size + 1), self.ring.written - 1 - self.row)
        now, whole = self.entry(offsets), self.row + offsets < self.ring.written - 1
        foreign = jnp.logical_and(now.owner != self.owner, self.owner != ANYONE)
        learnable = whole & ~foreign & _learnable(now, self.entry(offsets + 1).first)
        return Sequence(jax.vmap(self.pixels)(offsets), now, learnable, foreign)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Batch:
    """Sampled decisions. Only what a loss reads of them is gathered from the ring."""

    ring: Ring
    rows: jax.Array
    games: jax.Array
    owner: Array | int
    found: jax.Array  # False if the owner has no decision to learn from.
    stack: int = dataclasses.field(metadata={"static": True})

    @jax.named_scope("replay")
    def __call__(self, read: Callable[..., Tree], *arrays: Array) -> Tree:
        """Maps `read(sample, *rows of arrays)` over the batch."""

        def one(row: jax.Array, game: jax.Array, *rest: Array) -> Tree:
            return read(Sample(self.ring, row, game, self.owner, self.stack), *rest)

        return kernels.materialise(jax.vmap(one)(self.rows, self.games, *arrays))

    def entries(self) -> Entry:
        return self(Sample.entry)

    def pixels(self, ahead: Array | int = 0) -> jax.Array:
        return self(Sample.pixels, jnp.broadcast_to(ahead, self.rows.shape))

    def window(self, size: int) -> Window:
        return self(lambda sample: sample.window(size))

    def sequence(self, size: int) -> Sequence:
        return self(lambda sample: sample.sequence(size))


@dataclasses.dataclass(frozen=True)
class Replay:
    capacity: int
    spec: Spec
    owners: int = 1

    @property
    def num_rows(self) -> int:
        # The oldest rows only serve as history, and the newest only as a next state.
        return math.ceil(self.capacity / self.spec.num_envs) + self.spec.stack

    def init(self) -> Ring:
        rows, games = self.num_rows, self.spec.num_envs
        kinds = (bool, jnp.int32, jnp.float32, jnp.float32, bool, jnp.int32, jnp.int32)
        return Ring(
            Rows(
                jax.lax.empty((rows, games, *self.spec.frame_shape), self.spec.frame_dtype),
                Entry(*(jnp.zeros((rows, games), kind) for kind in kinds)),
                jnp.zeros((rows, self.owners + 1), jnp.int32),
            ),
            written=jnp.zeros((), jnp.int32),
            newest=Entry(*(jnp.zeros(games, kind) for kind in kinds)),
            newest_counts=jnp.zeros(self.owners + 1, jnp.int32),
        )

    def add(self, ring: Ring, frames: Array, entry: Entry) -> Ring:
        """Adds a row. Call it from a function that donates `ring`."""
        entry = Entry(
            *(jnp.asarray(x, like.dtype) for x, like in zip(entry, ring.newest, strict=True))
        )
        learnable = _learnable(ring.newest, entry.first) & (ring.written > 0)
        owned = jnp.zeros(self.owners, jnp.int32).at[ring.newest.owner].add(learnable)
        counts = ring.newest_counts + jnp.append(owned, owned.sum())
        rows = jax.tree.map(
            lambda all_, one: jax.lax.dynamic_update_index_in_dim(
                all_, one, ring.written % self.num_rows, 0
            ),
            ring.rows,
            Rows(jnp.asarray(frames), entry, counts),
        )
        return Ring(rows, ring.written + 1, entry, counts)

    @jax.named_scope("replay")
    def sample(self, ring: Ring, key: jax.Array, size: int, owner: Array | int = ANYONE) -> Batch:
        keys = jax.random.split(key, size)
        rows, games, found = jax.vmap(self._draw, (None, 0, None))(ring, keys, owner)
        return Batch(ring, rows, games, owner, found, self.spec.stack)

    def _draw(
        self, ring: Ring, key: jax.Array, owner: Array | int
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The row and game of one of `owner`'s learnable decisions, and whether there is any."""

        def before(row: jax.Array) -> jax.Array:
            return ring.rows.counts[row % self.num_rows, owner]

        def halve(_: int, bounds: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            low, high = bounds
            middle = low + (high - low) // 2
            right = before(middle) <= rank
            return jnp.where(right, middle, low), jnp.where(right, high, middle)

        oldest, newest = (
            jnp.maximum(ring.written - self.num_rows + self.spec.stack - 1, 0),
            ring.written - 1,
        )
        rank = jax.random.randint(key, (), before(oldest), before(newest))
        row, _ = kernels.short_loop(self.num_rows.bit_length(), halve, (oldest, newest))
        entry = Entry(*(x[row % self.num_rows] for x in ring.rows.entries))
        learnable = _learnable(entry, ring.rows.entries.first[(row + 1) % self.num_rows])
        owned = learnable & ((entry.owner == owner) | (owner == ANYONE))
        return (
            row,
            jnp.argmax(jnp.cumsum(owned) > rank - before(row)),
            before(newest) > before(oldest),
        )
