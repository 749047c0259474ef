"""Trains one network to play as another run does, an ensemble included.

python -m experiments.distil --teacher=runs/qbert_freeze-Qbert-quick-seed0
"""

import argparse
import sys

from dar_jax import Experiment
from dar_jax.envs.atari import Atari
from dar_jax.training import cli
from dar_jax.training.distillation import DistilSettings, student_of


def main() -> None:
    # The teacher decides what the other flags are, so it is read first.
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--teacher")
    teacher = parser.parse_known_args()[0].teacher
    cli.train(student_of(teacher) if teacher else Experiment("distil", DistilSettings(), Atari()))


if __name__ == "__main__":
    sys.exit(cli.guarded(main))
