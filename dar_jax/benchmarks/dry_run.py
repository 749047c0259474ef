"""Compiles an experiment's programs for a GPU that is not there, and says what they would need.

XLA compiles from a description of the device. Its autotuning and cuDNN's workspace are not covered.
"""

import functools
import importlib.resources
import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies
from jax.typing import DTypeLike

from dar_jax.core import Metrics, Outcome, Screen, Spec, Tree, UserError
from dar_jax.experiment import Experiment
from dar_jax.storage.history import History
from dar_jax.training import evaluation, seeds
from dar_jax.training.drivers import ReplayDriver, make_driver
from dar_jax.training.player import Player
from dar_jax.training.stack import Stack
from dar_jax.training.trainer import game_groups, take_turn

DEVICES = {"h100": 84_942_979_072}
"""Each one's memory. Its description, from XLA's own list of targets, is beside this file."""

JAX_SHARE = 0.75
_LEARNING = ("learn", "update")


class _OnDevice(np.ndarray):
    """Stands for an array of zeros on the device, and takes no memory."""


def _stand_in(like: Any) -> np.ndarray:
    return np.broadcast_to(np.zeros((), like.dtype), like.shape).view(_OnDevice)


def _size(tree: Tree) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree))


class _DryStack(Stack):
    """Notes each call, and runs none."""

    def __init__(self, experiments: Sequence[Experiment]):
        super().__init__(
            [x.agent for x in experiments], experiments[0].spec(to_train=False), cpu=False
        )
        self.calls: list[tuple[Any, tuple[Any, ...]]] = []

    def dispatch(self, jitted: Any, *args: Any) -> Any:
        self.calls.append((jitted, args))
        return jax.tree.map(_stand_in, jitted.eval_shape(*args))

    def allocate(self, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        return _stand_in(jax.ShapeDtypeStruct(self.shape + shape, dtype))


class _StillGames:
    def __init__(self, spec: Spec, num_envs: int, longest: int):
        self.num_envs, flags = num_envs, np.zeros(num_envs, bool)
        frames, counts = (
            np.zeros((num_envs, *spec.frame_shape), spec.frame_dtype),
            flags.astype(np.int32),
        )
        rewards = np.zeros((num_envs, longest // spec.tick_frames), np.float32)
        self._both = (
            Outcome(rewards, counts, flags, flags, flags),
            Screen(frames, flags, counts, flags),
        )

    def reset(self, where: np.ndarray | None = None) -> Screen:
        return self._both[1]

    def step(self, action: np.ndarray, repeat: np.ndarray) -> tuple[Outcome, Screen]:
        return self._both


def _device(name: str) -> Any:
    text = (importlib.resources.files(__package__) / f"{name}.txtpb").read_text()
    try:
        return topologies.get_topology_desc(
            name, "cuda", topology="1x1x1", target_config=text
        ).devices[0]
    except (RuntimeError, NotImplementedError, AssertionError) as error:
        raise UserError(
            f'--compile_for={name} needs the cuda extra, though no GPU: pip install ".[cuda]"'
        ) from error


def calls(experiments: Sequence[Experiment]) -> tuple[list[Any], list[Any], Metrics]:
    """The calls of one steady turn, those made less often, and what the turn amounts to."""
    first, stack, alone = experiments[0], _DryStack(experiments), _DryStack(experiments[:1])
    spec, longest = first.spec(to_train=False), max(first.env_repeats)
    key, clock = seeds.key(0, seeds.Use.AGENT), History().clock(first.run.limits())
    keys, clock = stack.join([(key, clock)] * len(experiments))
    driver = make_driver(stack, keys)
    groups, none = game_groups(first.run, cpu=False), np.zeros(len(experiments), np.int64)
    games = _StillGames(spec, len(experiments) * spec.num_envs // groups, longest)
    players = [Player(stack, games, keys) for _ in range(groups)]

    def begin(player: Player) -> None:
        player.choose(functools.partial(driver.act, clock))
        player.start()

    def learn() -> None:
        if isinstance(driver, ReplayDriver):
            owed = -(-spec.num_envs // first.settings()["update_period_decisions"])
            driver.catch_up(0, none, none + owed, clock)

    for _ in range(2):  # In the first, no group is playing yet.
        start = len(stack.calls)
        driver.take_in(take_turn(driver, players, begin, learn), clock)
    turn = stack.calls[start:]
    sent = [x for _, args in turn for x in jax.tree.leaves(args) if not isinstance(x, _OnDevice)]
    decisions = len(experiments) * spec.num_envs * driver.rollout_decisions
    totals = {
        "state_bytes": _size((driver.state, driver.ring)),
        "replay_bytes": _size(driver.ring),
        "dispatches_per_decision": len(turn) / decisions,
        "transfers_to_device_per_decision": len(sent) / decisions,
        "bytes_to_device_per_decision": _size(sent) / decisions,
        "waits_for_device_per_decision": groups * driver.rollout_decisions / decisions,
    }
    if isinstance(driver, ReplayDriver):
        # The last update before a target copy, by the last learner.
        refresh = stack.agents[0].q.next_refresh(none)  # type: ignore[attr-defined]
        driver.catch_up(len(driver.state.learners) - 1, refresh - 1, refresh, clock)
    policy = driver.policy(0, clock)
    judge = Player(alone, _StillGames(spec, evaluation.LARGEST_BATCH, longest), key)
    judge.choose(evaluation.actor(alone, policy))
    return turn, stack.calls[:start] + stack.calls[start + len(turn) :] + alone.calls, totals


def describe(name: str, compiled: Any) -> Metrics:
    text, memory = compiled.as_text(), compiled.memory_analysis()
    loops = re.findall(r"(?m)^.* while\(.*$", text)
    return {
        "name": name,
        "temporary_bytes": memory.temp_size_in_bytes,
        "new_output_bytes": memory.output_size_in_bytes - memory.alias_size_in_bytes,
        # Those within a loop count once.
        "kernels": len(re.findall(r" (?:fusion|custom-call|sort)\(", text)),
        "loops": len(loops),
        # At each of these, the host waits for the device to say which way to go.
        "unknown_trip_counts": sum("known_trip_count" not in loop for loop in loops),
        "branches": text.count(" conditional("),
    }


def faults(results: Metrics) -> list[str]:
    found = []
    for program in results["programs"]:
        name, made = program["name"], program["temporary_bytes"] + program["new_output_bytes"]
        if program["reads_replay"] and made > results["replay_bytes"] / 2:
            found.append(f"{name} needs {made / 1e9:.1f} GB, as if it copied the replay.")
        if name in _LEARNING and program["unknown_trip_counts"] + program["branches"]:
            found.append(f"{name} waits for the device inside its loop.")
    if results["needed_bytes"] > results["available_bytes"]:
        found.append("It does not fit in the share of the device's memory that JAX takes.")
    return found


def compile_for(device: str, experiments: Sequence[Experiment]) -> Metrics:
    """`experiments` train together, as with `--seeds`."""
    there = jax.sharding.SingleDeviceSharding(_device(device))
    experiments[0].check()
    turn, others, results = calls(experiments)
    programs = {}
    for jitted, args in turn + others:
        shapes = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=there), args
        )
        if (key := (jitted, *jax.tree.leaves(shapes))) not in programs:
            programs[key] = describe(jitted.__name__, jitted.lower(*shapes).compile())
            programs[key]["reads_replay"] = 0 < results["replay_bytes"] <= _size(args)
    most = max(x["temporary_bytes"] + x["new_output_bytes"] for x in programs.values())
    results |= {
        "device": device,
        "programs": list(programs.values()),
        "needed_bytes": results["state_bytes"] + most,
        "available_bytes": int(JAX_SHARE * DEVICES[device]),
    }
    return results | {"faults": faults(results)}
