import gymnasium
import numpy as np
import pytest

from dar_jax.envs.atari import Atari
from dar_jax.envs.gym_view import RepeatVectorEnv
from dar_jax.envs.toy import Corridor


def test_a_walk_through_the_corridor():
    game = Corridor(max_episode_frames=60)
    env = RepeatVectorEnv(game, (4, 20), num_envs=2)
    observation, _ = env.reset(seed=0)
    assert observation in env.observation_space and env.single_action_space.n == 4
    steps = [env.step(np.array(pair)) for pair in ([3, 0], [1, 2], [1, 2], [0, 1], [3, 2])]
    assert [step[4]["frames"].tolist() for step in steps] == [
        [20, 4],
        [4, 20],
        [4, 20],
        [4, 4],
        [16, 12],
    ]
    observation, reward, terminated, truncated, info = steps[-1]
    assert (reward.tolist(), terminated.tolist(), truncated.tolist()) == (
        [1, 0],
        [True, False],
        [False, True],
    )
    seen = [game.frame(6, False), game.frame(7, True), game.frame(7, False), game.frame(11, False)]
    np.testing.assert_array_equal(info["final_obs"][0], seen)
    assert not observation[:, :3].any() and (observation[:, 3] == game.frame(0, False)).all()
    with pytest.raises(ValueError, match="from 0 to 3"):
        env.step(np.array([4, 0]))


def test_gymnasiums_own_wrapper_counts_its_atari_games_and_a_seed_repeats_them():
    env = gymnasium.wrappers.vector.RecordEpisodeStatistics(
        RepeatVectorEnv(Atari(game="Alien", max_episode_frames=200), num_envs=2)
    )
    played = []
    for _ in range(2):
        env.reset(seed=3)
        steps = [env.step(np.array([20, 21])) for _ in range(10)]
        played.append([step[0] for step in steps])
    assert steps[-1][4]["episode"]["l"].tolist() == [10, 10]
    assert steps[-1][4]["episode"]["r"].tolist() == sum(step[1] for step in steps).tolist()
    np.testing.assert_array_equal(*played)
