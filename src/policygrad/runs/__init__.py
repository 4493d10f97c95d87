"""The run folder. Nothing in it is code, and only `saved` loads JAX."""
