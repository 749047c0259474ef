"""Starts a run from another run's policy."""

import re
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from dar_jax.core import Tree, UserError
from dar_jax.experiment import Experiment
from dar_jax.storage.folder import Run

# A weight in a state: its learner's number, if it has one, and its path within the network.
_WEIGHT = re.compile(r"(?:learners/(\d+)/)?(?:online/)?(?:params|target|average)/(.+)")
_OUTPUTS = ("repeats", "full_action_space")


def carry_over(experiment: Experiment, state: Tree) -> tuple[Tree, str]:
    """`state` with every weight that fits, and a sentence on what did not."""
    source = Run(experiment.run.init_from or "")
    if not source.has_checkpoint():
        raise UserError(f"--init_from={source.path} is not a run folder with a checkpoint.")
    record, ours, params = source.config.record, experiment.settings(), source.policy().params
    members = params.get("members", {"0": params})
    networks = {name: traverse_util.flatten_dict(x, sep="/") for name, x in members.items()}
    # A head of the right shape is still wrong if its outputs mean something else.
    same_outputs = record["game"] == ours["game"] and all(
        np.array_equal(record.get(name, False), ours.get(name, False)) for name in _OUTPUTS
    )
    taken, left = set[str](), set[str]()

    def weight(path: Any, own: jax.Array) -> Any:
        found = _WEIGHT.fullmatch(jax.tree_util.keystr(path, simple=True, separator="/"))
        if not found:
            return own
        theirs = networks.get(found[1], networks["0"]).get(name := found[2])
        fits = np.shape(theirs) == own.shape and (same_outputs or name.startswith("torso/"))
        (taken if fits else left).add(name.rpartition("/")[0] or name)
        return theirs if fits else own

    state = jax.tree.map_with_path(weight, state)
    if not taken - left - {"torso"}:
        raise UserError(
            f"--init_from={source.path}: none of its layers fits this network. "
            "Use its --torso, --hidden_units and --frame_size."
        )
    lost = [*sorted(left), "the optimiser", "any replay", "the schedules, exploration's included"]
    if len(networks) > len(getattr(state, "learners", [state])):
        lost.insert(0, "its later members")
    return state, f"Starting from {source.path}. Not carried over: {'; '.join(lost)}."
