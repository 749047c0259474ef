"""Pure building blocks that agents are made of."""
