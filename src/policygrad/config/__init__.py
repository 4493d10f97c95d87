"""The settings of each command, each declared once, and their files. Nothing here loads JAX."""
