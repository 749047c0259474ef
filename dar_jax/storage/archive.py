"""Pytrees in a zip file of `.npy` arrays, which `numpy.load` also opens.

The replay ring passes through in blocks, so that saving or restoring it takes little memory beside
the ring itself. Zip's checksums reveal damage.
"""

import contextlib
import functools
import json
import math
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import jax
import numpy as np
from flax import traverse_util

from dar_jax.core import Clock, Policy, Tree, UserError
from dar_jax.parts.replay import Ring
from dar_jax.storage import migrations

BLOCK_BYTES = 16_000_000

Lane = tuple[int, ...]
"""One run's index in arrays that stack several; () where there is no such axis."""


class Damaged(UserError):
    """A checkpoint that cannot be read."""


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Reports a failed write as the user's to mend."""
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror or error}. What was saved before is intact; "
            "make room or fix the permissions, or choose another place, such as another --workdir."
        ) from error


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Writes a file that takes the place of `path` whole or not at all."""
    partial = path.with_name(path.name + ".partial")
    with writing(path):
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def _name(prefix: str, path: Any) -> str:
    return f"{prefix}/{jax.tree_util.keystr(path, simple=True, separator='/')}"


@functools.partial(jax.jit, static_argnums=2)
def _read_block(array: jax.Array, at: Lane, size: int) -> jax.Array:
    row = array.shape[len(at) :]
    block = jax.lax.dynamic_slice(array, at + (0,) * len(row), (1,) * (len(at) - 1) + (size, *row))
    return block.reshape(size, *row)


@functools.partial(jax.jit, donate_argnums=0)
def _write_block(array: jax.Array, at: Lane, block: np.ndarray) -> jax.Array:
    stacked = block[(None,) * (len(at) - 1)]
    return jax.lax.dynamic_update_slice(array, stacked, at + (0,) * (block.ndim - 1))


def _head(ring: Ring, lane: Lane) -> Tree:
    """All but the rows."""
    return jax.tree.map(lambda x: np.asarray(x)[lane], ring._replace(rows=()))  # type: ignore[arg-type]


class Writer:
    def __init__(self, archive: zipfile.ZipFile):
        self._archive = archive
        self.json("format_version", migrations.FORMAT_VERSION)

    def json(self, name: str, value: Any) -> None:
        self._archive.writestr(f"{name}.json", json.dumps(value, allow_nan=False))

    def tree(self, prefix: str, tree: Tree) -> None:
        for path, leaf in jax.tree.leaves_with_path(tree):
            self._array(_name(prefix, path), leaf)

    def ring(self, ring: Ring, lane: Lane) -> None:
        """Saves the rows that were written, each block named by its first row."""
        self.tree("ring", head := _head(ring, lane))
        for path, array in jax.tree.leaves_with_path(ring.rows):
            rows, *row = array.shape[len(lane) :]
            filled = min(int(head.written), rows)
            size = min(max(BLOCK_BYTES // (math.prod(row) * array.itemsize), 1), rows)
            # One block even of an empty ring, so that its reader compiles at the first save.
            for start in range(0, max(filled, 1), size):
                first = min(start, rows - size)
                block = np.asarray(_read_block(array, (*lane, first), size))
                self._array(
                    f"{_name('ring/rows', path)}/{start}", block[start - first : filled - first]
                )

    def _array(self, name: str, array: Any) -> None:
        with self._archive.open(f"{name}.npy", "w", force_zip64=True) as file:
            np.save(file, np.asarray(array), allow_pickle=False)


class Reader:
    def __init__(self, archive: zipfile.ZipFile):
        self._archive, names = archive, archive.namelist()
        self.names = dict(zip(names, names, strict=True))
        self.format_version = self.json("format_version") if "format_version.json" in names else 1
        if self.format_version == 1:
            self.names = migrations.array_names(names)
        elif self.format_version > migrations.FORMAT_VERSION:
            raise UserError(
                f"{archive.filename} has format {self.format_version}; upgrade dar_jax."
            )

    def json(self, name: str) -> Any:
        return json.loads(self._archive.read(f"{name}.json"))

    def tree(self, prefix: str, template: Tree) -> Tree:
        """Every part of `template`, on the host."""

        def restore(path: Any, like: Any) -> np.ndarray:
            array = self.array(name := _name(prefix, path))
            if array.shape != like.shape:
                raise ValueError(f"{name} has shape {array.shape}, not {like.shape}")
            return array.astype(like.dtype)

        return jax.tree.map_with_path(restore, template)

    def policy(self, prefix: str, decisions: int = 0) -> Policy:
        """Needs no template, as a policy's parameters are nested dicts."""
        names = [name[:-4] for name in self.names if name.startswith(f"{prefix}/")]
        arrays = {name.removeprefix(f"{prefix}/"): self.array(name) for name in names}
        parts = traverse_util.unflatten_dict(arrays, sep="/")
        # Format 1 saved no clock with a policy.
        clock = {"decisions": np.int32(decisions), "progress": np.float32(1)} | parts.pop(
            "clock", {}
        )
        return Policy(**parts, clock=Clock(**clock))

    def array(self, name: str) -> np.ndarray:
        with self._archive.open(self.names[f"{name}.npy"]) as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
            if file.read():  # Reaching the end is what tests the checksum.
                raise ValueError(f"{name} is longer than its header says")
        return array

    def ring(self, ring: Ring, lane: Lane) -> Ring:
        """Consumes `ring`, and returns it with one run's saved replay."""
        head = self.tree("ring", _head(ring, lane))

        def fill(path: Any, array: jax.Array) -> jax.Array:
            start = 0
            while start < min(int(head.written), array.shape[len(lane)]):
                block = self.array(f"{_name('ring/rows', path)}/{start}")
                array = _write_block(array, (*lane, start), block).block_until_ready()
                start += len(block)
            return array

        heads = jax.tree.map(lambda x, one: x.at[lane].set(one), ring._replace(rows=()), head)  # type: ignore[arg-type]
        return heads._replace(rows=jax.tree.map_with_path(fill, ring.rows))


@contextlib.contextmanager
def write(path: Path) -> Iterator[Writer]:
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        yield Writer(archive)


@contextlib.contextmanager
def read(path: Path) -> Iterator[Reader]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield Reader(archive)
    except (MemoryError, UserError):
        raise
    except Exception as error:  # Damaged bytes raise almost anything in zipfile and NumPy.
        state = f"is damaged ({str(error)[:200]})" if path.exists() else "is missing"
        raise Damaged(
            f"The checkpoint {path} {state}. Nothing was changed; restore it from a copy, "
            "or start again in another --workdir."
        ) from error
