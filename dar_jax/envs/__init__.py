"""Games that take an action and a repeat."""
