import dataclasses

import jax
import numpy as np
import pytest

import dar_jax
from dar_jax.agents.ensemble import clear_rates
from dar_jax.agents.levels import LevelsSettings
from dar_jax.agents.multilevel import MultilevelSettings
from dar_jax.core import Game
from dar_jax.envs.repeat import RepeatEnv, Tick
from dar_jax.parts import clustering
from dar_jax.parts.networks import forward
from dar_jax.settings import EnvSettings
from tests.support import (
    TOY_REPLAY,
    clock,
    observation_of,
    observe,
    same,
    toy,
    trained,
    trainer_for,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stairs(EnvSettings):
    """Four levels of three stairs. Action `level % 2` climbs and pays 1; the other costs a life."""

    def shapes(self):
        return 2, (2, 4)

    def make(self, repeats, seeds, training):
        return RepeatEnv(StairsEmulator(len(seeds)), repeats, training)


class StairsEmulator:
    num_actions, tick_frames = 2, 4

    def __init__(self, num_envs):
        self.num_envs = num_envs
        self.stair, self.lives = np.zeros((2, num_envs), int)

    def reset(self, ids):
        self.stair[ids], self.lives[ids] = 0, 3
        return self.tick(ids, ids < 0)

    def step(self, action, ids):
        right = action == self.stair[ids] // 3 % 2
        self.stair[ids] += right
        self.lives[ids] -= ~right
        return self.tick(ids, right)

    def tick(self, ids, paid):
        over = (self.lives[ids] == 0) | (self.stair[ids] == 12)
        return Tick(1.0 * paid, self.lives[ids], over, ids < 0, np.minimum(self.stair[ids] // 3, 3))

    def frames(self, ids):
        level, stair = np.divmod(np.minimum(self.stair[ids], 11), 3)
        return np.stack([255 * np.eye(4)[level], 60 * np.eye(4)[stair]], 1).astype(np.uint8)


COMMON = TOY_REPLAY | dict(
    repeats=(4,),
    members=3,
    review_games=4,
    epsilon_decisions=500,
    final_epsilon=0.3,
    eval_epsilon=0.05,
    target_period_decisions=80,
)
LEVELS, FREEZE = LevelsSettings(**COMMON), LevelsSettings(**COMMON, freeze=True)
MULTILEVEL = MultilevelSettings(**COMMON, first_clustering_epoch=2, clustering_period_epochs=2)


def game(owners, lost_at=None, frames=4):
    n = len(owners)
    return Game(
        np.zeros(n),
        np.ones(n),
        np.full(n, frames),
        np.arange(n) == lost_at,
        *np.zeros((3, n)),
        np.array(owners),
    )


def having_made(state, updates):
    def counted(learner):
        return learner._replace(online=learner.online._replace(updates=np.int32(updates)))

    return state._replace(learners=tuple(map(counted, state.learners)))


def test_each_level_is_played_by_its_own_agent_and_later_ones_by_the_last():
    trainer, rng = trainer_for(toy(LEVELS, Stairs(), eval_epsilon=0)), np.random.default_rng(0)
    agent, policy = trainer.agent, trainer.policy()
    level, pixels = rng.integers(5, size=50), rng.integers(256, size=(50, 4, 2, 4), dtype=np.uint8)
    decision, _ = agent.act(
        policy,
        agent.initial_carry(50),
        observe(pixels, level=level),
        jax.random.PRNGKey(0),
    )
    each = [
        forward(agent.rule.network, x.online.params, pixels).argmax(1)
        for x in trainer.state.learners
    ]
    assert decision.output.tolist() == np.array(each)[np.minimum(level, 2), range(50)].tolist()
    assert not np.array_equal(each[0], each[1])


def test_a_member_learns_its_own_level_on_its_own_clock_and_its_level_ends_its_return():
    trainer = trained(toy(LEVELS, Stairs()), 12_000)
    team = trainer.state
    assert team.decisions.sum() == 12_000
    for m, learner in enumerate(team.learners):
        assert 0 <= (team.decisions[m] - 200) // 8 - learner.online.updates <= 1
    frames = [255 * np.eye(4)[[0, stair]] * [[1], [60 / 255]] for stair in range(3)]
    last_stair = observation_of(*np.round(frames).astype(np.uint8)).pixels
    q = forward(trainer.agent.rule.network, team.learners[0].online.params, last_stair)
    np.testing.assert_allclose(q[0], [1, 0], atol=0.1)


def test_a_new_levels_agent_starts_from_the_previous_agents_weights():
    trainer = trainer_for(toy(FREEZE, Stairs(), warmup_decisions=0))
    while not trainer.state.decisions[1]:
        trainer.advance()
    state = trainer.agent.regroup(trainer.state)
    first, second, third = state.learners
    assert state.started_at.tolist() == [0, trainer.history.decisions, -1]
    assert first.online.updates > 0 and second.online.updates == 0
    assert same(second.online.params, first.online.params) and not same(
        third.online.params, first.online.params
    )
    assert same(
        trainer.agent.policy(state, clock(), False).params["members"]["2"], second.online.params
    )


def test_a_lucky_clear_freezes_nothing():
    trainer, asked = trainer_for(toy(FREEZE, Stairs())), []

    def playing(*results):
        return lambda policy, games, probe: asked.append(policy.epsilon.tolist()) or list(results)

    clear, death = game([0, 0, 1]), game([0, 0, 0, 1], lost_at=1)
    assert not trainer.agent.adapt(
        trainer.state, clock(), 1, playing(clear, clear, death, death)
    ).frozen.any()
    assert trainer.agent.adapt(
        trainer.state, clock(), 1, playing(clear, clear, clear, death)
    ).frozen.tolist() == [True, False, False]
    assert asked == [[0, 0, 0]] * 2
    assert clear_rates([clear] * 3 + [game([0, 0])], 3).tolist() == [0.75, -1, -1]


def test_frozen_means_frozen_through_training_evaluation_and_resume(tmp_path):
    experiment = toy(
        FREEZE,
        Stairs(),
        average_copies=2,
        eval_decisions=400,
        eval_epsilon=0.9,
        extra_eval_epsilons=(0.9,),
    )
    epochs = []
    for total in (2000, 3200, 4400):
        epochs += dar_jax.epochs(experiment.override(total_decisions=total), tmp_path, quiet=True)
    since = next(i for i, epoch in enumerate(epochs) if epoch.row["member_frozen"][0])
    assert since < 4 and epochs[-1].row["member_frozen"] == [True, True, False]
    for row, policy in epochs[since + 1 :]:
        assert same(policy.params["members"]["0"], epochs[since].policy.params["members"]["0"])
        assert row["member_updates"][0] == epochs[since].row["member_updates"][0]
        assert row["member_epsilon"][0] == 0
        # The first level is never failed, unless an epsilon is asked for.
        assert min(row["eval_scores"]) >= 3 and row["eval_score_epsilon_0.9"] < row["eval_score"]
    assert epochs[-1].row["highest_level"] == 3


def test_algorithm_1_from_one_agent_to_clusters(tmp_path):
    experiment = toy(
        MULTILEVEL, Stairs(), epoch_decisions=1000, total_decisions=3000, freeze_clear_rate=1
    )
    dar_jax.train(experiment, tmp_path, quiet=True)
    rows = dar_jax.train(experiment.override(total_decisions=6000), tmp_path, quiet=True).rows()
    assert [row["clusterings"] for row in rows] == [0, 0, 1, 1, 2, 2, 3]
    assert rows[2]["member_decisions"] == [2000, 0, 0]
    # From the split on, and with no second warm-up, each learns from all that it plays.
    for decisions, updates in list(
        zip(rows[3]["member_decisions"], rows[3]["member_updates"], strict=True)
    )[1:]:
        assert updates > 0 and 0 <= decisions // 8 - updates <= 1
    assert not any(rows[2]["member_frozen"][1:])
    assert rows[-1]["future_updates"] == pytest.approx(4000 / 8, abs=1)
    assert any(any(row["member_frozen"]) for row in rows) and rows[-1]["eval_score"] > 8
    assert dar_jax.Run(tmp_path).policy("last").params["centroids"].shape == (3, 64)


def test_clusters_keep_their_agents_and_states_go_to_the_nearest_centroid():
    trainer, rng = trainer_for(toy(MULTILEVEL, Stairs())), np.random.default_rng(0)
    agent, old = trainer.agent, np.repeat([2, 0, 1], 20)
    points = (5 * np.eye(64)[old] + 0.1 * rng.normal(size=(60, 64))).astype("f")
    for seed in range(4):
        state = agent.cluster(
            trainer.state,
            clock(),
            seed,
            lambda *_, **__: [game(old)._replace(probed=(points, old))],
        )
        assert state.router.centroids.argmax(1).tolist() == [0, 1, 2]
    assert same(state.router.current, state.learners[-1].online.params)
    pixels = rng.integers(256, size=(8, 4, 2, 4), dtype=np.uint8)
    activations = np.asarray(agent.activations(state.router.current, pixels))
    policy = agent.policy(
        state._replace(router=state.router._replace(centroids=activations[:3])), clock(), False
    )
    observation = observe(pixels)
    owner = agent.act(policy, agent.initial_carry(8), observation, jax.random.PRNGKey(0))[0].extras[
        1
    ]
    assert owner.tolist() == [
        np.linalg.norm(activations[:3] - a, axis=1).argmin() for a in activations
    ]
    assert owner.tolist() == clustering.nearest(activations, activations[:3]).tolist()


@pytest.mark.parametrize("stagnation", [0, 2])
def test_members_freeze_thaw_and_are_revived_when_a_later_one_stagnates(stagnation):
    trainer = trainer_for(
        toy(MULTILEVEL, Stairs(), stagnation_epochs=stagnation, revival_epsilon=0.7)
    )
    agent, state, seen = trainer.agent, having_made(trainer.state, 100), []
    state = state._replace(clock=np.full(3, 10_000))
    for lost_at in (3, 3, 3, 3, 0):
        state = agent.judge(state, [game([2, 2, 0, 0, 1], lost_at, frames=400)] * 4)
        seen.append(round(float(agent.policy(state, clock(), True).epsilon[2]), 2))
    assert seen == ([0, 0, 0.7, 0, 0.7] if stagnation else [0, 0, 0, 0, 0.3])


def test_a_budget_that_ends_before_the_first_clustering_is_refused(tmp_path):
    with pytest.raises(dar_jax.UserError, match=r"--total_decisions=500.*--first_clustering_epoch"):
        dar_jax.train(toy(MULTILEVEL, Stairs(), total_decisions=500), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_member_is_frozen_only_for_skill_that_it_has_shown():
    trainer = trainer_for(toy(MULTILEVEL, Stairs()))

    def frozen(owners, lost_at=None, updates=100):
        state = trainer.agent.judge(
            having_made(trainer.state, updates), [game(owners, lost_at)] * 4
        )
        return bool(state.frozen[1])

    long_visit = [1] * 100 + [0] * 200
    assert frozen(long_visit) and frozen(long_visit, lost_at=250)
    assert not frozen(long_visit, updates=99), "It has hardly learned."
    assert not frozen([1] * 20 + [0] * 280), "It only passed through."
    assert not frozen(long_visit, lost_at=130), "The game counted its death after it had left."
