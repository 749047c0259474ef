"""Pytrees in a zip file of `.npy` arrays, which `numpy.load` also opens.

The replay ring passes through in blocks, so that saving or restoring it takes little memory beside
the ring itself. Zip's checksums reveal damage.
"""

import contextlib
import functools
import json
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import jax
import numpy as np
from flax import traverse_util

from dar_jax.core import Policy, Tree, UserError
from dar_jax.parts.replay import Ring

BLOCK_BYTES = 16_000_000


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Reports a failed write as the user's to mend."""
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror or error}. What was saved before is intact; "
            "make room or fix the permissions, or choose another --workdir."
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


def _is_ring(node: Any) -> bool:
    return isinstance(node, Ring)


@functools.partial(jax.jit, static_argnums=2)
def _read_block(array: jax.Array, start: int, size: int) -> jax.Array:
    return jax.lax.dynamic_slice_in_dim(array, start, size)


@functools.partial(jax.jit, donate_argnums=0)
def _write_block(array: jax.Array, start: int, block: np.ndarray) -> jax.Array:
    return jax.lax.dynamic_update_slice_in_dim(array, block, start, 0)


class Writer:
    def __init__(self, archive: zipfile.ZipFile):
        self._archive = archive

    def json(self, name: str, value: Any) -> None:
        self._archive.writestr(f"{name}.json", json.dumps(value, allow_nan=False))

    def tree(self, prefix: str, tree: Tree) -> None:
        for path, leaf in jax.tree.leaves_with_path(tree, is_leaf=_is_ring):
            (self._ring if _is_ring(leaf) else self._array)(_name(prefix, path), leaf)

    def _array(self, name: str, array: Any) -> None:
        with self._archive.open(f"{name}.npy", "w", force_zip64=True) as file:
            np.save(file, np.asarray(array), allow_pickle=False)

    def _ring(self, prefix: str, ring: Ring) -> None:
        """Saves the rows that were written, each block named by its first row."""
        self.tree(prefix, ring._replace(rows=())._asdict())  # type: ignore[arg-type]
        for path, array in jax.tree.leaves_with_path(ring.rows):
            filled = min(int(ring.written), len(array))
            size = min(max(BLOCK_BYTES * len(array) // array.nbytes, 1), len(array))
            # One block even of an empty ring, so that its reader compiles at the first save.
            for start in range(0, max(filled, 1), size):
                first = min(start, len(array) - size)
                block = np.asarray(_read_block(array, first, size))[start - first : filled - first]
                self._array(f"{_name(f'{prefix}/rows', path)}/{start}", block)


class Reader:
    def __init__(self, archive: zipfile.ZipFile):
        self._archive = archive

    def json(self, name: str) -> Any:
        return json.loads(self._archive.read(f"{name}.json"))

    def tree(self, prefix: str, template: Tree) -> Tree:
        """Restores every part of `template` on the template's device, and consumes its ring."""

        def restore(path: Any, like: Any) -> Any:
            name = _name(prefix, path)
            if _is_ring(like):
                return self._ring(name, like)
            array = self._array(name)
            if array.shape != np.shape(like):
                raise ValueError(f"{name} has shape {array.shape}, not {np.shape(like)}")
            if isinstance(like, jax.Array):
                return jax.numpy.array(array, like.dtype)
            return array if isinstance(like, np.ndarray) else array.item()

        return jax.tree.map_with_path(restore, template, is_leaf=_is_ring)

    def policy(self, prefix: str) -> Policy:
        """Needs no template, as a policy's parameters are nested dicts."""
        names = [n[:-4] for n in self._archive.namelist() if n.startswith(f"{prefix}/")]
        arrays = {name.removeprefix(f"{prefix}/"): self._array(name) for name in names}
        return Policy(**traverse_util.unflatten_dict(arrays, sep="/"))

    def _array(self, name: str) -> np.ndarray:
        with self._archive.open(f"{name}.npy") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
            if file.read():  # Reaching the end is what tests the checksum.
                raise ValueError(f"{name} is longer than its header says")
        return array

    def _ring(self, prefix: str, template: Ring) -> Ring:
        ring = Ring(**self.tree(prefix, template._replace(rows=())._asdict()))  # type: ignore[arg-type]

        def fill(path: Any, array: jax.Array) -> jax.Array:
            start = 0
            while start < min(int(ring.written), len(array)):
                block = self._array(f"{_name(f'{prefix}/rows', path)}/{start}")
                array = _write_block(array, start, block).block_until_ready()
                start += len(block)
            return array

        return ring._replace(rows=jax.tree.map_with_path(fill, template.rows))


@contextlib.contextmanager
def write(path: Path) -> Iterator[Writer]:
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        yield Writer(archive)


@contextlib.contextmanager
def read(path: Path) -> Iterator[Reader]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield Reader(archive)
    except MemoryError:
        raise
    except Exception as error:  # Damaged bytes raise almost anything in zipfile and NumPy.
        state = f"is damaged ({str(error)[:200]})" if path.exists() else "is missing"
        raise UserError(
            f"The checkpoint {path} {state}. Nothing was changed; restore it from a copy, "
            "or start again in another --workdir."
        ) from error
