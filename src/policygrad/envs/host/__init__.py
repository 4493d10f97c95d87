"""Steps Gymnasium environments: in this process, in workers, or as a ready-made vector.

Nothing here loads JAX, so that a worker starts quickly and stays small.
"""
