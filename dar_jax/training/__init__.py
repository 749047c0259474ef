"""The loop, evaluation, the run folder and the command line."""
