import resource

import pytest

import dar_jax
from dar_jax.analysis import video
from dar_jax.training.scoring import Scorer
from tests.support import tiny


def test_a_video_that_cannot_be_written_whole_is_an_error_and_replaces_nothing(tmp_path):
    scorer, path = (
        Scorer(dar_jax.train(tiny("dfpqn"), tmp_path / "run", quiet=True)),
        tmp_path / "a.mp4",
    )
    video.film(scorer, path)
    good, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(good) - 100, limits[1]))
    try:
        with pytest.raises(dar_jax.UserError, match=r"Cannot write.*a\.mp4"):
            video.film(scorer, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == good and not list(tmp_path.glob("*.partial"))
