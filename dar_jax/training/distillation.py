"""Policy distillation (Rusu et al. 2015): one network learns to choose as another run does.

The teacher plays most games at first, and the student all of them in the end, so that it learns
to recover from its own mistakes (Ross et al. 2011). It is here, and not among the agents, because
it reads a run folder.
"""

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax

from dar_jax.agents.base import Agent, Minibatches, RolloutAgent
from dar_jax.core import (
    Clock,
    Decision,
    Metrics,
    Observation,
    Play,
    Policy,
    Rollout,
    Spec,
    Tree,
    UserError,
)
from dar_jax.experiment import Experiment
from dar_jax.parts import returns
from dar_jax.parts.commitment import Commitment, next_tick, uncommitted
from dar_jax.parts.exploration import epsilon_greedy, make_policy
from dar_jax.parts.networks import NetworkSettings, QNetwork, blank_pixels, forward
from dar_jax.parts.optimizers import ClippedAdam, Optimizer, TrainState
from dar_jax.parts.repeats import RepeatSpace
from dar_jax.settings import AgentSettings, EnvSettings, RunSettings, absolute, setting
from dar_jax.storage.folder import Run


@dataclasses.dataclass(frozen=True, kw_only=True)
class DistilSettings(AgentSettings):
    teacher: str | None = setting(None, "The run whose scored policy is learned.", clean=absolute)
    network: NetworkSettings = NetworkSettings()
    descent: Optimizer = ClippedAdam(learning_rate=1e-3, final_rate_share=0.05, max_grad_norm=10)
    temperature: float = setting(0.01, "Divides a teacher's values before their softmax.", low=1e-6)
    teacher_share: float = setting(
        0.5, "Share of the budget over which the student takes over the games.", low=1e-6, high=1
    )
    rollout_decisions: int = setting(16, "Decisions per game in a rollout.", low=1, high=1024)
    passes: int = setting(2, "Passes over each rollout.", low=1, high=100)
    batch_size: int = setting(64, "Most decisions in one of a rollout's equal minibatches.", low=1)
    eval_epsilon: float = setting(
        0, "The chance of a random choice, in training too.", low=0, high=1
    )
    sampled: bool = setting(False, "Sample each choice, as an actor-critic does.")

    def taught_by(self) -> Run:
        if not self.teacher or not (run := Run(self.teacher)).has_checkpoint():
            raise UserError(f"--teacher={self.teacher or ''}: name a run folder with a checkpoint.")
        return run

    def check(self, run: RunSettings, env: EnvSettings) -> None:
        super().check(run, env)
        theirs = self.taught_by().config.experiment
        same = theirs.agent.repeats == self.repeats and theirs.env.game == env.game
        if not same or theirs.env.spec() != env.spec():
            raise UserError(
                "A student keeps its teacher's game, frames, lives, actions and repeats."
            )

    def build(self, spec: Spec) -> "Student":
        return Student(self, spec)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TickDistilSettings(DistilSettings):
    """For a teacher whose stack holds ticks, since both must see the same."""

    looks_every_tick: ClassVar[bool] = True


def student_of(teacher: str) -> Experiment:
    """With the teacher's game and protocol, and a network of one member's size."""
    theirs = DistilSettings(teacher=teacher).taught_by().config.experiment
    names = ("repeats", "eval_epsilon", *NetworkSettings().fields())
    kind = TickDistilSettings if theirs.agent.looks_every_tick else DistilSettings
    agent = kind(
        sampled=theirs.agent.build(theirs.spec(to_train=False)).appraises_chances,
        **{name: value for name, value in theirs.settings().items() if name in names},
    )
    budget = dict(total_decisions=400_000, epoch_decisions=80_000, checkpoint_seconds=120)
    run = RunSettings(num_envs=32, eval_decisions=2_000, final_eval_games=32).replace(**budget)
    return Experiment("distil", agent, theirs.env, run, preset="quick").override(teacher=teacher)


class State(NamedTuple):
    online: TrainState
    teacher: Policy
    key: jax.Array


class Carry(NamedTuple):
    commitment: Commitment
    teacher: Tree  # None until the teacher is first asked, so that playing needs no teacher.


@dataclasses.dataclass(frozen=True)
class Student(RolloutAgent):
    appraises_chances = True

    settings: DistilSettings
    spec: Spec

    @property
    def rollout_decisions(self) -> int:
        return self.settings.rollout_decisions

    @property
    def space(self) -> RepeatSpace:
        return RepeatSpace(self.spec.num_actions, self.settings.repeats)

    @property
    def network(self) -> QNetwork:
        return self.settings.network.make_q_network(self.spec, self.space.size)

    @property
    def teacher(self) -> Agent:
        return self.settings.taught_by().config.experiment.agent.build(self.spec)

    def init(self, key: jax.Array) -> State:
        key, network_key = jax.random.split(key)
        params = self.network.init(network_key, blank_pixels(self.spec))["params"]
        blank = jax.tree.map(jnp.zeros_like, self.settings.taught_by().policy())
        return State(self.settings.descent.init(params), blank, key)

    def adapt(self, state: State, clock: Clock, epoch: int, play: Play) -> State:
        """The teacher's weights are read here, so that no compiled program holds them."""
        return state if epoch else state._replace(teacher=self.settings.taught_by().policy())

    def initial_carry(self, num_envs: int) -> Carry:
        return Carry(uncommitted(num_envs), None)

    def policy(self, state: State, clock: Clock, training: bool) -> Policy:
        params = state.online.params | ({"teacher": state.teacher} if training else {})
        return make_policy(params, self.settings.eval_epsilon, training, clock)

    def appraise(self, policy: Policy, carry: Carry, observation: Observation) -> jax.Array:
        return jax.nn.softmax(forward(self.network, policy.params, observation.pixels))

    def _ask(self, policy: Policy, carry: Tree, observation: Observation, key: jax.Array) -> Tree:
        """The teacher's probabilities, and its next carry."""
        teacher = self.teacher
        carry = teacher.initial_carry(len(observation.first)) if carry is None else carry
        advice = teacher.appraise(policy, carry, observation)
        if teacher.appraises_chances:  # Only such an agent's carry bears on its appraisal.
            return advice, teacher.act(policy, carry, observation, key)[1]
        return jax.nn.softmax(advice / self.settings.temperature), carry

    def act(
        self, policy: Policy, carry: Carry, observation: Observation, key: jax.Array
    ) -> tuple[Decision, Carry]:
        """In training, the decision's `extras` is the teacher's probabilities."""
        s, games, keys = self.settings, len(observation.first), jax.random.split(key, 3)
        chances, advice = self.appraise(policy, carry, observation), None
        if "teacher" in policy.params:
            advice, memory = self._ask(
                policy.params["teacher"], carry.teacher, observation, keys[0]
            )
            led = jnp.arange(games) / games >= policy.clock.progress / s.teacher_share
            chances, carry = (
                jnp.where(led[:, None], advice, chances),
                carry._replace(teacher=memory),
            )
        best = (
            jax.random.categorical(keys[1], jnp.log(chances)) if s.sampled else chances.argmax(-1)
        )
        explore = jax.vmap(epsilon_greedy, (0, 0, None, None))
        output = explore(jax.random.split(keys[2], games), best, self.space.size, policy.epsilon)
        if not s.looks_every_tick:
            return self.space.decision(output, advice), carry
        old, tick = carry.commitment, self.spec.tick_frames
        new = old._replace(output=output, ticks=self.space.repeat(output) // tick)
        choosing = jnp.logical_or(old.ticks == 0, observation.new_life)
        decision, commitment = next_tick(self.space, tick, choosing, new, old)
        return decision._replace(extras=advice), carry._replace(commitment=commitment)

    def prepare(self, state: State, rollout: Rollout) -> tuple[State, Minibatches]:
        observation, decision, _ = returns.by_game(rollout)
        keys = jax.random.split(state.key, 1 + self.settings.passes)
        data = observation.pixels, decision.extras
        return state._replace(key=keys[0]), Minibatches.shuffled(
            keys[1:], data, self.settings.batch_size
        )

    def learn(self, state: State, batch: Tree, clock: Clock) -> tuple[State, Metrics]:
        def loss(params: Tree) -> tuple[jax.Array, Metrics]:
            logits, advice = forward(self.network, params, batch[0]), batch[1]
            value = jnp.mean(optax.losses.kl_divergence(jax.nn.log_softmax(logits), advice))
            return value, {
                "loss": value,
                "agreement": (logits.argmax(-1) == advice.argmax(-1)).mean(),
            }

        grads, metrics = jax.grad(loss, has_aux=True)(state.online.params)
        online, more = self.settings.descent.descend(state.online, grads, clock)
        return state._replace(online=online), metrics | more
