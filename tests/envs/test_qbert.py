import numpy as np
import pytest

from dar_jax import UserError
from dar_jax.envs import pyramid, qbert
from dar_jax.envs.atari import NativeEmulator

SPRITE_COLOURS = {(181, 83, 40), (146, 70, 192), (50, 132, 50)}  # Q*bert, Coily, the green ones


@pytest.fixture(scope="module")
def replayed():
    """Each tick of the recorded game: level, RAM, grey screen, recoloured screen, colour screen."""
    settings = qbert.Qbert(max_noop_frames=1, recolor=True)
    env, ids, ticks = settings.make((4,), [0], False), np.array([0], np.int32), []
    env.reset()
    for action in qbert.recorded_game()[0]:
        outcome, screen = env.step(np.array([action]), np.array([4]))
        assert not outcome.life_lost[0]
        emulator = env.emulator
        plain, painted = NativeEmulator.native(emulator, ids), emulator.native(ids)
        colour = emulator.pool.render()[0] if len(ticks) % 5 == 0 else None
        ticks.append(
            (screen.level[0], emulator.ram[0].copy(), plain.ravel(), painted.ravel(), colour)
        )
    return ticks


def test_the_level_is_right_at_every_tick(replayed):
    changes = [change["tick"] for change in qbert.recorded_game()[1]]
    expected = np.searchsorted(changes, np.arange(1, len(replayed) + 1), side="right")
    assert [tick[0] for tick in replayed] == expected.tolist()


def test_later_rounds_look_like_the_first_and_sprites_are_untouched(replayed):
    bare = replayed[5][2]
    tiles, sides = qbert.TILE_PIXELS, np.flatnonzero(bare == 151)
    assert sorted(tiles.ravel()) == np.flatnonzero(bare == 85).tolist()
    target = max(tick[2][tiles[0]].min() for tick in replayed[100:600])
    checked, sprite_pixels = set(), 0
    for level, ram, plain, painted, colour in replayed:
        palette = qbert.ROUND_COLOURS[level]
        if level == 0:
            assert np.array_equal(plain, painted)
        if level in (0, 5) or colour is None or ram[21] not in palette:
            continue
        sprite = np.zeros(len(plain), bool)
        for rgb in SPRITE_COLOURS:
            sprite |= (colour.reshape(-1, 3) == rgb).all(1)
        # Pooling can hide a moving sprite's edge behind a brighter surface.
        showing = sprite & np.isin(plain, (107, 98))
        assert np.array_equal(painted[showing], plain[showing])
        sprite_pixels += showing.sum()
        clear = ~sprite & ~np.isin(plain, (107, 98))
        assert (painted[sides[clear[sides]]] == 151).all()
        for pixels, value in zip(tiles, ram[qbert.TILE_ADDRESSES], strict=True):
            wanted = {palette[0]: 85, palette[-1]: target}.get(value, 139)
            assert (painted[pixels[clear[pixels]]] == wanted).all()
            checked.add((level, wanted))
    assert checked == {(level, grey) for level in range(1, 5) for grey in (85, 193)} | {(4, 139)}
    assert sprite_pixels > 10_000


def test_the_papers_risk_follows_from_the_pyramid():
    assert np.bincount(pyramid.fatal_hops().sum(1)).tolist() == [8, 6, 5, 2]
    assert pyramid.fatal_hops().mean() == pytest.approx(0.1746, abs=1e-4)
    assert pyramid.fatal_hops(discs=()).sum() == 24


def test_the_emulator_agrees_on_every_hop():
    np.testing.assert_array_equal(pyramid.fatal_hops_in_emulator(), pyramid.fatal_hops())


def test_other_games_are_refused():
    with pytest.raises(UserError, match="multilevel"):
        qbert.Qbert(game="Alien")
