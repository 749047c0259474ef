import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import dar_jax
import experiments
from dar_jax.analysis import runs as run_tables
from dar_jax.core import Decision, Policy
from dar_jax.envs.repeat import RepeatEnv, Tick
from dar_jax.settings import AgentSettings
from dar_jax.storage.history import History
from dar_jax.training import display
from dar_jax.training.evaluation import Evaluator, summarise
from dar_jax.training.scoring import Scorer
from dar_jax.training.stack import Stack
from tests.agents.test_on_policy import PQN
from tests.support import Dice, clock, spec, tiny, toy

POLICY = Policy({}, np.float32(0), np.array(False), clock())


class Uneven:
    """A game lasts 2 or 40 ticks with equal chances, and pays 1 a tick: the mean score is 21."""

    num_actions, tick_frames = 2, 4

    def __init__(self, num_envs):
        self.num_envs, self.rng, self.left = (
            num_envs,
            np.random.default_rng(0),
            np.zeros(num_envs, int),
        )

    def reset(self, ids):
        self.left[ids] = self.rng.choice([3, 41], len(ids))
        return self.step(None, ids)

    def step(self, action, ids):
        self.left[ids] -= 1
        return Tick(np.ones(len(ids)), 0 * ids, self.left[ids] == 0, ids < 0, 0 * ids)

    def frames(self, ids):
        return self.left[ids].astype(np.uint8).reshape(-1, 1, 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Counter(AgentSettings):
    """Its carry counts each game's decisions, and its output shows that count."""

    def build(self, spec):
        return self

    def initial_carry(self, num_envs):
        return np.zeros(num_envs, np.int32)

    def act(self, policy, carry, observation, key):
        carry = jnp.where(observation.first, 0, carry + 1)
        return Decision(0 * carry, 0 * carry + 4, carry, ()), carry


def evaluator(num_envs):
    return Evaluator(
        Stack([Counter()], spec()),
        lambda: RepeatEnv(Uneven(num_envs), (4,), False),
        jax.random.PRNGKey(0),
        num_envs,
    )


@pytest.mark.parametrize("num_envs, decisions, times", [(1, 6000, 1), (64, 600, 5)])
def test_many_games_at_once_do_not_favour_short_ones(num_envs, decisions, times):
    play = evaluator(num_envs).play
    scores = [game.score for _ in range(times) for game in play(POLICY, decisions=decisions)]
    assert sum(scores) >= decisions * times
    assert np.mean(scores) == pytest.approx(21, abs=3 * 19 / len(scores) ** 0.5)


@pytest.mark.parametrize("count", [1, 13, 40])
def test_each_game_keeps_its_own_stack_and_carry_as_the_batch_shrinks(count):
    games = evaluator(16).play(POLICY, games=count, probe=lambda seen, _: seen.pixels[:, :, 0, 0])
    assert len(games) == count
    for game in games:
        length = len(game.output)
        assert game.score == length and length in (2, 40)
        assert game.output.tolist() == list(range(length))
        assert game.probed[:, -1].tolist() == list(range(length, 0, -1))
        assert game.probed[:, -2].tolist() == [0, *range(length, 1, -1)]


def test_the_long_fraction_counts_choices_above_the_shortest_repeat():
    game = evaluator(1).play(POLICY, games=1)[0]._replace(output=np.array([0, 3, -1, -1, 5, 1]))
    results = summarise([game], toy(repeats=(4, 8, 20)))
    assert results["long_fraction"] == 0.5 and results["choice_counts"] == [[1, 1], [0, 1], [0, 1]]


@pytest.mark.parametrize(
    "limit", [dict(total_frames=3000), dict(max_minutes=0.002), dict(total_decisions=100)]
)
def test_any_limit_ends_the_run_with_an_evaluation(limit, tmp_path):
    experiment = toy(PQN, epoch_decisions=10**6, final_eval_games=7, **limit)
    run = dar_jax.train(experiment, tmp_path, quiet=True)
    first, last = run.rows()
    assert first["decisions"] == 0 and 0 < last["decisions"] < 10**5 and last["eval_episodes"] == 7
    assert last["frames"] >= limit.get("total_frames", 0) and last[
        "train_seconds"
    ] >= 60 * limit.get("max_minutes", 0)
    assert Scorer(run).checkpoint == "last"


def test_evaluation_does_not_disturb_training(tmp_path):
    runs = [dar_jax.train(toy(eval_decisions=n), tmp_path / str(n), quiet=True) for n in (0, 50)]
    assert runs[0].rows()[-1]["loss"] == runs[1].rows()[-1]["loss"]
    assert runs[0].rows()[-1]["eval_score"] is None and Scorer(runs[0]).checkpoint == "last"
    with pytest.raises(dar_jax.UserError, match="--checkpoint=last"):
        runs[0].policy("best")


def test_a_replayed_game_never_narrows_the_interval():
    short, long = sorted({game.score: game for game in evaluator(4).play(POLICY, games=20)}.items())
    other = long[1]._replace(screen=long[1].screen + 1)  # The same score, by another way.
    games = [game._replace(output=0 * game.output) for game in (short[1], long[1], other)]
    once, often = (summarise(games * times, toy()) for times in (1, 10))
    assert (often["episodes"], often["distinct_episodes"]) == (30, 3)
    scores = [2, 40, 40]
    expected = stats.t.interval(0.95, 2, np.mean(scores), stats.sem(scores))
    assert once["interval"] == pytest.approx(expected) == often["interval"]
    assert summarise(games[:1] * 5, toy())["interval"] is None


def test_our_own_presets_leave_something_to_chance_and_end_stalled_games():
    for name in experiments.names():
        for preset in experiments.find(name).presets.keys() - {"paper", "dopamine"}:
            values = experiments.find(name).override(preset).settings()
            assert values["stall_frames"] and (
                values.get("eval_epsilon", 1) >= 0.01 or values["sticky_actions"]
            )


def test_a_run_is_scored_by_a_trained_policy_on_games_that_did_not_choose_it(tmp_path):
    """The dice pay the same to any policy, so the best epoch is only the luckiest."""
    experiment = toy(
        env=Dice(), learning_rate=0, epoch_decisions=40, eval_decisions=1, final_eval_games=400
    )
    run = dar_jax.train(experiment, tmp_path, quiet=True)
    rows, (scored,) = run.rows(), run_tables.load(tmp_path).runs.itertuples()
    truth = np.mean([score for row in rows for score in row["eval_scores"]])
    assert scored.score == rows[-1]["final_score"] == pytest.approx(truth, abs=1.5)
    assert scored.best_epoch_score == max(row["eval_score"] for row in rows) > truth + 4
    chosen = max((row for row in rows if row["updates"]), key=lambda row: row["eval_score"])
    assert (
        rows[-1]["final_epoch"] == chosen["epoch"]
        and run.policy().clock.decisions == chosen["decisions"]
    )


def test_an_untrained_policy_is_never_the_best(tmp_path):
    run = dar_jax.train(toy(total_decisions=160, epoch_decisions=40), tmp_path, quiet=True)
    assert run.scored_checkpoint() == "last" and not (tmp_path / "best.npz").exists()


def test_a_policy_that_never_fires_is_stopped_and_counted():
    def play(stall_frames):
        game = tiny("dqn", game="Breakout", max_episode_frames=2400).env
        make = lambda: game.make((4,), range(4), False)  # noqa: E731
        return Evaluator(
            Stack([Counter()], spec()), make, jax.random.PRNGKey(0), 4, stall_frames
        ).play(POLICY, games=5)

    assert [(game.frames.sum(), game.stalled.any()) for game in play(None)] == [(2400, False)] * 5
    games = play(2000)
    assert all(200 <= game.frames.sum() <= 240 and game.stalled[-1] for game in games)
    assert (
        summarise([game._replace(output=0 * game.output) for game in games], toy())[
            "stalled_episodes"
        ]
        == 5
    )


@pytest.mark.parametrize("reward, frames", [(0, 80), (1, 160)])
def test_a_game_with_new_screens_stalls_only_without_rewards(reward, frames):
    class Paying(Uneven):
        def step(self, action, ids):
            return super().step(action, ids)._replace(reward=np.full(len(ids), reward))

    judge = Evaluator(
        Stack([Counter()], spec()),
        lambda: RepeatEnv(Paying(8), (4,), False),
        jax.random.PRNGKey(0),
        8,
        80,
    )
    assert {int(game.frames.sum()) for game in judge.play(POLICY, games=30)} == {8, frames}


def test_a_long_evaluation_shows_progress_and_is_not_counted_as_training(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(display, "EVALUATION_SECONDS", 0)
    row = dar_jax.train(toy(total_decisions=400), tmp_path).rows()[0]
    assert "Evaluating: 0 of 4 games" in capsys.readouterr().out
    shown = display.Display(toy(), history := History(), quiet=True)
    shown.epoch(row, seconds=3600)
    history.decisions, history.train_seconds = 8, 1
    assert shown.seconds_left() == pytest.approx(199)
    shown.epoch(row | {"epoch": 1}, seconds=10)
    history.decisions, history.train_seconds = 400, 50
    assert shown.seconds_left() == pytest.approx(150 + 3 * 10)
