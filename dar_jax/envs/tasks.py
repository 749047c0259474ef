"""Any task but Atari: one of EnvPool's, or any Gymnasium environment."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from dar_jax.core import BASE_FRAMES, STACK, Spec, UserError
from dar_jax.envs import games
from dar_jax.envs.repeat import RepeatEnv
from dar_jax.settings import LIMITS, AgentSettings, EnvSettings, setting, tick_frames

if TYPE_CHECKING:
    from dar_jax.envs.simulators import Simulator

LEARNED_REPEATS = (1, 4, 16)
"""For an agent that has a choice of two or three repeats on Atari."""

_VECTORS = dict(
    torso="mlp",
    hidden_units=64,
    stack=1,
    rewards="raw",
    discount_per="frame",
    gamma=0.99,
    num_envs=32,
    total_decisions=None,
    total_frames=250_000,
    epoch_decisions=50_000,
    eval_decisions=1,
    final_eval_games=32,
)
LONGER = 5
"""Any preset but `quick` has this many times its budget."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task(EnvSettings):
    """A frame is one step of the task."""

    base_frames: ClassVar[int] = 1

    game: str = setting(
        "CartPole-v1", "An EnvPool task, or gymnasium:ID.", clean=games.canonical_task
    )
    stack: int = setting(1, "Decision frames in one observation.", low=1, high=16)
    max_episode_frames: int | None = setting(
        None, "The time limit of a game; by default the task's own, or 10,000.", low=1, high=2**29
    )
    frame_size: int = setting(
        84, "Height and width of a frame, if it is an image.", low=8, high=160
    )

    def simulator(self, seeds: Sequence[int], filmed: bool = False) -> "Simulator":
        from dar_jax.envs import simulators

        name = self.game.removeprefix(games.GYMNASIUM)
        kind = simulators.PoolSimulator if name == self.game else simulators.GymnasiumSimulator
        return kind(name, seeds, self.frame_size, self.max_episode_frames, filmed)

    def make(self, repeats: Sequence[int], seeds: Sequence[int], training: bool) -> RepeatEnv:
        return RepeatEnv(self.simulator(seeds), repeats, stop_at_lost_life=False)

    def shapes(self) -> tuple[int, tuple[int, ...]]:
        num_actions, _, shape = _sizes(self.game, self.frame_size)
        return num_actions, shape

    def spec(self, num_envs: int = 1, repeats: Sequence[int] = ()) -> Spec:
        action_size = _sizes(self.game, self.frame_size)[1]
        return dataclasses.replace(super().spec(num_envs, repeats), action_size=action_size)

    @property
    def family(self) -> str:
        """`images`, `mujoco`, or `classic` for all other vectors. Each has one set of presets."""
        if self.spec().images:
            return "images"
        return "mujoco" if "mujoco" in games.known_tasks().get(self.game, "") else "classic"

    def preset(
        self, agent: AgentSettings, atari: Mapping[str, Mapping[str, Any]], name: str
    ) -> dict[str, Any]:
        """One of an agent's Atari presets, suited to this task."""
        repeats = atari[name]["repeats"]
        ticks = tuple(repeat // tick_frames(repeats) for repeat in repeats)
        values = {**atari[name], **self.values(), "frame_size": atari[name]["frame_size"]}
        values["repeats"] = LEARNED_REPEATS if 1 < len(ticks) <= 3 else ticks
        if self.family == "images":
            frames = values["total_frames"] and values["total_frames"] // BASE_FRAMES
            return values | {"stack": STACK, "total_frames": frames}
        values |= {**atari.get("quick", {}), **self.values(), "repeats": values["repeats"]}
        values |= dict.fromkeys(LIMITS) | _VECTORS | agent.for_task(self.family, name == "quick")
        if name != "quick":
            values |= {k: LONGER * values[k] for k in ("total_frames", "epoch_decisions")}
        return values


@functools.cache
def _sizes(game: str, frame_size: int) -> tuple[int, int, tuple[int, ...]]:
    """Found by starting a game, which also shows that it can be played."""
    try:
        simulator, first = (
            Task(game=game, frame_size=frame_size).simulator([0]),
            np.zeros(1, np.int32),
        )
        simulator.reset(first)
    except Exception as error:  # The user's own environment may raise anything.
        raise UserError(f"--game={game}: {' '.join(str(error).split()) or repr(error)}") from error
    return *simulator.sizes, simulator.frames(first).shape[1:]
