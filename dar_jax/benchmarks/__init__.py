"""Timing the training loop, beside its ceilings and its peers, and reading profiles."""
