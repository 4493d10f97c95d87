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
"""Names for a mesh's axis. A pair shares out only the policy and the critic."""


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
    (axis,), (ours, theirs) = mesh.axis_names, (_bits(part)[0].size for part in like)
    tasks = [
        lambda: jnp.pad(_bits(first())[0], (0, theirs)),
        lambda: jnp.pad(_bits(second())[0], (ours, 0)),
        lambda: jnp.zeros(ours + theirs, jnp.uint32),
    ]
    bits = jax.lax.psum(jax.lax.switch(jax.lax.axis_index(axis), tasks[: mesh.size]), axis)
    both: tuple[Tree, Other] = jax.tree.map(
        lambda array, model: array.view(model.dtype), _bits(like)[1](bits), like
    )
    return both


def _bits(tree: Any) -> Any:
    """As bits, whole numbers and floats go in one message, and adding zeros changes neither."""
    return ravel_pytree(jax.tree.map(lambda array: array.view(jnp.uint32), tree))
