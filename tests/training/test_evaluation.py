import dataclasses

import jax
import numpy as np
import pytest

import dar_jax
from dar_jax.core import Decision, Policy
from dar_jax.envs.repeat import RepeatEnv, Tick
from dar_jax.training.evaluation import Evaluator, summarise
from dar_jax.training.scoring import Scorer
from tests.agents.test_on_policy import PQN
from tests.support import toy

POLICY = Policy({}, np.float32(0), np.array(False))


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


@dataclasses.dataclass(frozen=True)
class Counter:
    """Its carry counts each game's decisions, and its output shows that count."""

    def initial_carry(self, num_envs):
        return np.zeros(num_envs, np.int32)

    def act(self, policy, carry, observation, key):
        carry = np.where(observation.first, 0, np.asarray(carry) + 1)
        return Decision(0 * carry, 0 * carry + 4, carry), carry


def evaluator(num_envs):
    return Evaluator(
        Counter(), lambda: RepeatEnv(Uneven(num_envs), (4,), False), jax.random.PRNGKey(0), num_envs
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
    experiment = toy(
        PQN, total_decisions=10**6, epoch_decisions=10**6, final_eval_games=7
    ).override(**limit)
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
