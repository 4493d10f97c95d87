"""The training loop, and the update that it repeats."""
