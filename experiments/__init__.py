"""One binary per experiment or tool: `python -m experiments.NAME --help`."""
