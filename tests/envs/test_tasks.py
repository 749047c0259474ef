"""Tasks other than Atari, against Gymnasium's own environments and known values."""

import json

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
from gymnasium import spaces as gym

import dar_jax
from dar_jax.analysis import report, runs, video
from dar_jax.envs import spaces
from dar_jax.envs.atari import Atari
from dar_jax.envs.tasks import Task
from experiments import dfdqn, dfppo, dqn, pacer, pqn
from tests.support import trained

SMALL = dict(hidden_units=8, num_envs=2, total_frames=400, final_eval_games=2)


class Steady(gymnasium.Env):
    """Pays 1 at every step and never ends, so its one state is worth 1 / (1 - gamma)."""

    observation_space, action_space = gym.Discrete(1), gym.Discrete(2, start=5)

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        assert action in (5, 6)
        return 0, 1.0, False, False, {}


class Knobs(Steady):
    action_space = gym.MultiDiscrete([2, 2])


gymnasium.register("Steady-v0", Steady, max_episode_steps=3)
gymnasium.register("Knobs-v0", Knobs)


def test_a_repeat_is_that_many_steps_of_gymnasiums_own_loop():
    env, rng = Task(game="gymnasium:Pendulum-v1").make((1, 7), [3], True), np.random.default_rng(0)
    plain = gymnasium.make("Pendulum-v1")
    np.testing.assert_array_equal(env.reset().frame[0], plain.reset(seed=3)[0])
    frames, late = 0, False
    while not late:
        action, repeat = np.float32(rng.uniform(-1.5, 1.5, (1, 1))), rng.choice([1, 7], 1)
        outcome, screen = env.step(action, repeat)
        steps = [plain.step(2 * action[0]) for _ in range(min(repeat[0], 200 - frames))]
        frames, late = frames + outcome.frames[0], outcome.truncated[0]
        assert outcome.rewards.sum() == pytest.approx(sum(x[1] for x in steps), rel=1e-4)
        assert late or np.allclose(screen.frame[0], steps[-1][0], atol=1e-4)
    assert frames == 200 and not outcome.game_over[0] and screen.first[0]


@pytest.mark.parametrize(
    "name,actions,size,shape",
    [
        (" cartpole", 2, 0, (4,)),
        ("FrozenLake-v1", 4, 0, (16,)),
        ("hopper-V4", 1, 3, (11,)),
        ("CarRacing-v3", 1, 3, (84, 84)),
        ("Gymnasium:Blackjack-v1", 2, 0, (45,)),
    ],
)
def test_observations_and_actions_take_their_form(name, actions, size, shape):
    experiment = dfppo.EXPERIMENT.override("quick", game=name, frame_size=84)
    experiment.check()
    spec = experiment.spec(to_train=False)
    assert (spec.num_actions, spec.action_size, spec.frame_shape) == (actions, size, shape)
    assert spec.stack == (4 if spec.images else 1) and spec.tick_frames == 1
    assert experiment.agent.repeats == (1, 4, 16) and not experiment.changes().keys() - {
        "frame_size"
    }


def test_spaces_flatten_as_gymnasium_flattens_them():
    space = gym.Dict(
        a=gym.Discrete(3, start=2), b=gym.Tuple([gym.Box(0, 9, (2, 2)), gym.Discrete(2)])
    )
    space.seed(0)
    for value in (space.sample() for _ in range(20)):
        np.testing.assert_allclose(spaces.vectors(space, value), gym.flatten(space, value))


@pytest.mark.parametrize("limit,frames", [(None, 200), (30, 30), (300, 300)])
def test_the_time_limit_is_the_tasks_or_the_users(limit, frames):
    env = Task(game="MountainCar-v0", max_episode_frames=limit).make((400,), [0], True)
    env.reset()
    outcome, _ = env.step(np.ones(1, int), np.array([400]))
    assert outcome.frames[0] == frames and outcome.truncated[0] and not outcome.game_over[0]


def test_what_the_user_chose_outlives_a_change_of_game():
    there = dfdqn.EXPERIMENT.override("quick", gamma=0.5).override(game="Acrobot-v1", seed=3)
    assert (there.agent.gamma, there.agent.torso, there.agent.rewards) == (0.5, "mlp", "raw")
    back = there.override(game="alien")
    assert back == dfdqn.EXPERIMENT.override("quick", gamma=0.5, seed=3, game="Alien")
    assert isinstance(dqn.EXPERIMENT.override(game="Blackjack").env, Atari)
    assert there.override("paper").run.total_frames > there.run.total_frames


@pytest.mark.parametrize(
    "values,cause",
    [
        (dict(game="Pendulum-v1"), "continuous actions"),
        (dict(game="gymnasium:Knobs-v0"), "MultiDiscrete"),
        (dict(game="gymnasium:Nowhere-v0"), "Nowhere"),
        (dict(game="CartPol"), "CartPole-v1"),
        (dict(game="CartPole-v1", torso="nature"), "--torso=mlp"),
        (dict(game="CartPole-v1", sticky_actions=0.25), "not a setting"),
    ],
)
def test_what_cannot_be_played_is_refused_in_one_line(values, cause):
    with pytest.raises(dar_jax.UserError, match=cause) as error:
        dqn.EXPERIMENT.override(**values).check()
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    "binary,metric,own",
    [
        (dfppo, "value_mean", dict(repeats=1, rollout_decisions=8)),
        (pqn, "q_mean", dict(rollout_decisions=2, passes=8)),
        (
            pacer,
            "q_mean",
            dict(repeats=1, warmup_decisions=64, update_period_decisions=16, sequence_ticks=2),
        ),
    ],
)
def test_a_time_limit_does_not_end_the_return(binary, metric, own):
    """A limit of 3 steps that was taken for an end would give values under 2."""
    sizes = dict(hidden_units=8, num_envs=8, total_decisions=4000, learning_rate=0.01)
    experiment = binary.EXPERIMENT.override(
        "quick", game="gymnasium:Steady-v0", gamma=0.75, **sizes, **own
    )
    trainer = trained(experiment, 3500)
    while not trainer.driver.steps:
        trainer.advance()
    assert np.mean(trainer.driver.steps[-1].metrics[metric]) == pytest.approx(4, abs=0.3)


def test_seeds_train_resume_evaluate_film_and_report(tmp_path):
    base = dfppo.EXPERIMENT.override("quick", game="pendulum", rollout_decisions=8, **SMALL)
    base = base.override(max_episode_frames=20)
    run, _ = dar_jax.train_together([base.override(seed=s) for s in (0, 1)], tmp_path, quiet=True)
    # The stored game holds when none is typed, and another is refused.
    dar_jax.train(dfppo.EXPERIMENT.override(total_frames=800), run.path, quiet=True)
    assert run.rows()[-1]["frames"] >= 800 and run.config.experiment.env == base.env
    with pytest.raises(dar_jax.UserError, match="--game was Pendulum-v1, not Alien"):
        dar_jax.train(dfppo.EXPERIMENT.override(game="Alien"), run.path)
    scorer = dar_jax.Scorer(run, games=2, force_repeat=5)
    games = scorer.play()
    assert [game.frames.tolist() for game in games] == [[5] * 4] * 2
    assert json.dumps(scorer.summary(games)) and video.film(scorer, tmp_path / "a.mp4") < 0
    assert imageio_ffmpeg.count_frames_and_secs(tmp_path / "a.mp4")[0] == 20
    assert "Pendulum-v1" in report.write(runs.load(run.path), tmp_path / "report").read_text()


@pytest.mark.parametrize("game", ["FrozenLake-v1", "gymnasium:Steady-v0"])
def test_a_task_with_no_picture_is_not_filmed(game):
    with pytest.raises(dar_jax.UserError, match="cannot be drawn here"):
        video.require_camera(Task(game=game))
