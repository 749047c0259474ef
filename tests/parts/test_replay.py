import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import dar_jax
from dar_jax.core import Transition
from dar_jax.parts.replay import ANYONE, Entry, Replay, Sample
from dar_jax.training import capacity, evaluation
from dar_jax.training.player import Player
from experiments import dqn
from tests.support import Dice, spec, toy, trainer_for


@pytest.mark.parametrize("owner", [ANYONE, 1])
@pytest.mark.parametrize("num_envs, rows", [(1, 150), (3, 9), (3, 150)])
def test_samples_are_uniform_and_are_what_the_actor_saw(num_envs, rows, owner):
    """Over wrap-around, lost lives, game overs, time limits, changes of owner and resumes."""
    experiment = toy(
        env=Dice(), num_envs=num_envs, replay_capacity=60 * num_envs, warmup_decisions=0
    )
    trainer = trainer_for(experiment)
    q, key = dataclasses.replace(trainer.agent.q, owners=2), jax.random.PRNGKey(0)
    policy, ring, log = evaluation.actor(trainer.stack, trainer.policy(True)), q.replay.init(), []
    add = jax.jit(
        lambda ring, t, owner: q.replay.add(ring, t.observation.pixels[:, -1], q.entry(t, owner))
    )
    for row in range(rows):
        if row % 25 == 0:  # A resume: new games, on the same ring.
            player = Player(
                trainer.stack, Dice().make((4, 20), range(row, row + num_envs), True), key
            )
        observation, decision = player.observation, player.choose(policy)
        log.append(jax.device_get(Transition(observation, decision, player.play())))
        ring = add(ring, log[-1], (observation.level + row // 4) % 2)

    def owner_of(t, g):
        return (log[t].observation.level[g] + t // 4) % 2

    def terminal(t, g):
        return log[t].outcome.game_over[g] or log[t].outcome.life_lost[g]

    def learnable(t, g):
        return t < rows - 1 and (
            terminal(t, g) or not (log[t].outcome.truncated[g] or t % 25 == 24)
        )

    def read(key):
        batch = q.replay.sample(ring, key, 4000, owner)
        window = batch.window(3)
        return (
            batch.rows,
            batch.games,
            batch.found,
            batch.pixels(),
            window,
            batch.pixels(window.length),
        )

    drawn = jax.device_get(jax.jit(read)(key))
    places, where, counts = np.unique(
        np.stack(drawn[:2], 1), axis=0, return_index=True, return_counts=True
    )
    expected = [
        [t, g]
        for t in range(max(0, rows - 61), rows)
        for g in range(num_envs)
        if learnable(t, g) and owner in (ANYONE, owner_of(t, g))
    ]
    assert places.tolist() == expected
    assert stats.chisquare(counts).pvalue > 1e-3
    for i in where:
        t, g, found, s_tm1, window, s_t = jax.tree.map(lambda x, i=i: x[i], drawn)
        n = 1
        while (
            n < 3
            and not terminal(t + n - 1, g)
            and learnable(t + n, g)
            and owner in (ANYONE, owner_of(t + n, g))
        ):
            n += 1
        assert found and window.length == n
        assert window.handed_over == (owner not in (ANYONE, owner_of(t + n, g)))
        np.testing.assert_array_equal(s_tm1, log[t].observation.pixels[g])
        for k in range(n):
            assert window.entries.output[k] == log[t + k].decision.output[g]
            assert window.entries.reward[k] == np.clip(log[t + k].outcome.rewards[g].sum(), -1, 1)
            assert (window.entries.discount[k] == 0) == terminal(t + k, g)
        if not terminal(t + n - 1, g):
            np.testing.assert_array_equal(s_t, log[t + n].observation.pixels[g])


def test_a_ring_past_two_to_the_31_elements_is_written_in_place_and_read_right():
    replay, rng = Replay(340_000, spec(64, frame_shape=(84, 84))), np.random.default_rng(0)
    ring = jax.jit(replay.init)()._replace(written=jnp.int32(replay.num_rows - 3))
    assert ring.rows.frames.size > 2**31
    entry, frames = (
        Entry(*np.zeros((7, 64), np.int32)),
        rng.integers(256, size=(5, 64, 84, 84), dtype=np.uint8),
    )
    insert = jax.jit(replay.add, donate_argnums=0)
    # An insert that copied the ring, or even its small arrays, would need scratch space to match.
    assert (
        insert.lower(ring, frames[0], entry).compile().memory_analysis().temp_size_in_bytes
        < 64 * 84 * 84 + 10_000
    )
    addresses = [x.unsafe_buffer_pointer() for x in jax.tree.leaves(ring.rows)]
    for frame in frames:
        ring = insert(ring, frame, entry)
    assert [x.unsafe_buffer_pointer() for x in jax.tree.leaves(ring.rows)] == addresses
    stacks = jax.jit(
        lambda r, games: jax.vmap(lambda g: Sample(r, r.written - 1, g, ANYONE, 4).pixels())(games)
    )
    np.testing.assert_array_equal(
        stacks(ring, np.array([0, 63])), frames[1:, [0, 63]].swapaxes(0, 1)
    )


def test_a_replay_that_cannot_fit_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(capacity, "device_limit", lambda: 4e9)
    with pytest.raises(
        dar_jax.UserError, match=r"--replay_capacity=1000000 needs 7.1 GB.*at most 33\d{4}"
    ):
        dar_jax.train(dqn.EXPERIMENT, tmp_path / "run")
    with pytest.raises(
        dar_jax.UserError, match=r"--replay_capacity=200000 needs 2.8 GB for 2 runs"
    ):
        dar_jax.train_together(
            [dqn.EXPERIMENT.override(replay_capacity=2e5, seed=s) for s in (0, 1)], tmp_path
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "line, file",
    [
        ("0::/slurm/job/task", "slurm/job/memory.max"),
        ("4:memory:/job", "memory/job/memory.limit_in_bytes"),
    ],
)
def test_a_jobs_memory_limit_counts(tmp_path, line, file):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("1234567\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "own").write_text(line + "\n")
    assert capacity.host_limit(tmp_path, tmp_path / "own") == 1234567
