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


def test_next_step_autoreset_works_under_gymnasiums_normalisation():
    game = Corridor(max_episode_frames=20)
    plain = RepeatVectorEnv(game, num_envs=2, autoreset_mode="NextStep")
    env = gymnasium.wrappers.vector.NormalizeObservation(
        RepeatVectorEnv(game, num_envs=2, autoreset_mode="NextStep")
    )
    start, _ = plain.reset(seed=0)
    assert np.isfinite(env.reset(seed=0)[0]).all() and env.step(np.array([3, 1]))[3].tolist() == [
        True,
        False,
    ]
    last, _, _, truncated, info = plain.step(np.array([3, 1]))
    assert truncated[0] and (last[0, -1] == game.frame(5, False)).all() and "final_obs" not in info
    again, reward, _, truncated, info = plain.step(np.array([3, 1]))
    assert (again[0] == start[0]).all() and not truncated[0] and info["frames"].tolist() == [0, 4]
    assert (again[1, -1] == game.frame(2, False)).all() and not reward.any()


def test_a_mask_restarts_only_its_games_and_a_games_end_has_its_facts():
    env = RepeatVectorEnv(Corridor(max_episode_frames=24), num_envs=2)
    start, _ = env.reset(seed=[1, 2])
    before = env.step(np.array([3, 3]))[0]
    after, _ = env.reset(options={"reset_mask": np.array([True, False])})
    assert (after[0] == start[0]).all() and (after[1] == before[1]).all()
    final = env.step(np.array([3, 3]))[4]["final_info"]
    assert final["_frames"].tolist() == [False, True] and final["frames"][1] == 4
    with pytest.raises(ValueError, match="one for each of 2"):
        env.reset(seed=[1])


def test_each_seed_of_a_list_decides_its_own_game():
    env = RepeatVectorEnv(Atari(game="Seaquest", max_noop_frames=500), num_envs=2)
    first, swapped = env.reset(seed=[1, 2])[0], env.reset(seed=[2, 1])[0]
    assert (first == swapped[::-1]).all() and (first[0] != first[1]).any()
