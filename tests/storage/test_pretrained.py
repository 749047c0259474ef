import json

import pytest

from dar_jax import Pretrained, UserError
from dar_jax.storage import pretrained
from experiments import evaluate

GAMES = ["Alien", "Enduro", "Qbert", "Seaquest", "SpaceInvaders"]


def test_the_five_policies_are_small_enough_to_ship():
    assert sorted(path.name for path in pretrained.FOLDER.iterdir()) == GAMES
    assert sum(path.stat().st_size for path in pretrained.FOLDER.glob("*/*")) < 25e6
    assert [Pretrained(game).config.experiment.env.game for game in GAMES] == GAMES


def test_a_shipped_policy_plays_better_than_chance(capsys):
    """In the same 20 seconds, random play scores about 150."""
    evaluate.main(evaluate.Options(pretrained="q*bert", episodes=2, max_episode_frames=1200))
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["score"] > 400


def test_a_game_with_no_policy_is_refused():
    with pytest.raises(UserError, match="only for Alien, Enduro"):
        Pretrained("Pong")
