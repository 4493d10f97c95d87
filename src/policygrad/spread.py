"""How the devices that run one program share its work. On one device, these do nothing.

Every device holds all of the state and runs the same code, except between these calls.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

Tree = TypeVar("Tree")
Other = TypeVar("Other")

SHARDS, PAIR = "shards", "pair"
"""Names for a mesh's axis. A pair only takes turns, so it gives one device's very numbers."""


def shards() -> int:
    return int(jax.sharding.get_abstract_mesh().shape.get(SHARDS, 1))


def shard_number() -> Any:
    return jax.lax.axis_index(SHARDS)


def own(tree: Tree, axis: int) -> Tree:
    """This device's part of each array."""

    def part(array: Any) -> Any:
        size = array.shape[axis] // shards()
        return jax.lax.dynamic_slice_in_dim(array, shard_number() * size, size, axis)

    return tree if shards() == 1 else jax.tree.map(part, tree)


def joined(tree: Tree, axis: int) -> Tree:
    """The way back from `own`."""
    return tree if shards() == 1 else jax.lax.all_gather(tree, SHARDS, axis=axis, tiled=True)


def added(tree: Tree) -> Tree:
    """The sum over devices, in one message."""
    vector, unflatten = ravel_pytree(tree)
    total: Tree = unflatten(jax.lax.psum(vector, SHARDS))
    return total


def side_by_side(
    first: Callable[[], Tree], second: Callable[[], Other], like: tuple[Tree, Other]
) -> tuple[Tree, Other]:
    """Both results, from a device each. `like` has their shapes, and only 32-bit numbers."""
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.size < 2:
        return first(), second()
    (axis,), blank = mesh.axis_names, jax.tree.map(jnp.zeros_like, like)
    tasks = [lambda: (first(), blank[1]), lambda: (blank[0], second()), lambda: blank]
    mine = jax.lax.switch(jax.lax.axis_index(axis), tasks[: mesh.size])
    # As bits, whole numbers and floats go in one message, and adding zeros changes neither.
    bits, unflatten = ravel_pytree(jax.tree.map(lambda array: array.view(jnp.uint32), mine))
    both: tuple[Tree, Other] = jax.tree.map(
        lambda array, model: array.view(model.dtype), unflatten(jax.lax.psum(bits, axis)), like
    )
    return both
