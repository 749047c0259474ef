"""A training binary on the corridor, for tests that need a process to kill."""

from dar_jax.training import cli
from tests.support import toy

if __name__ == "__main__":
    cli.train(toy().variant("toy"))
