"""The policies that ship with the package: each one's settings, metrics and weights."""

import shutil
from pathlib import Path

import jax
import numpy as np

from dar_jax.core import Policy, UserError
from dar_jax.envs.games import canonical_game
from dar_jax.parsing import parse
from dar_jax.storage import archive, config, logs
from dar_jax.storage.folder import Run

FOLDER = Path(__file__).parent.parent / "policies"
WEIGHTS = "policy.npz"


def _with_precision(policy: Policy, dtype: type) -> Policy:
    return policy._replace(params=jax.tree.map(lambda x: np.asarray(x, dtype), policy.params))


class Pretrained(Run):
    """A finished run that kept only its last policy, so it can be played but not resumed."""

    def __init__(self, game: str, folder: Path = FOLDER):
        super().__init__(folder / parse("pretrained", game, str, {"clean": canonical_game}))
        if not (self.path / WEIGHTS).exists():
            games = ", ".join(sorted(path.parent.name for path in folder.glob(f"*/{WEIGHTS}")))
            raise UserError(f"--pretrained={game}: there are policies only for {games}.")

    def policy(self, which: str | None = None) -> Policy:
        if which == "best":
            raise UserError("--checkpoint=best: a shipped policy is its run's last.")
        with archive.read(self.path / WEIGHTS) as saved:
            return _with_precision(saved.policy("last"), np.float32)


def ship(run: Run, folder: Path = FOLDER) -> None:
    """Stores a run's last policy in float16, which halves it."""
    (path := folder / run.config.record["game"]).mkdir(parents=True, exist_ok=True)
    with archive.write(path / WEIGHTS) as saved:
        saved.tree("last", _with_precision(run.policy("last"), np.float16))
    for name in (config.FILE, logs.FILE):
        shutil.copy(run.path / name, path)
