"""How the devices that run one program share its work. On one device, these do nothing.

Every device holds all of the state and runs the same code, except between these calls.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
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
    (axis,), (models, unpacks) = mesh.axis_names, zip(*map(_packed, like), strict=True)
    width = max(model.size for model in models)

    def message(task: Callable[[], Any]) -> Array:
        vector = _packed(task())[0]
        return jnp.pad(vector, (0, width - vector.size))

    tasks = [
        partial(message, first),
        partial(message, second),
        partial(jnp.zeros, width, "float32"),
    ]
    rows = jax.lax.all_gather(jax.lax.switch(jax.lax.axis_index(axis), tasks[: mesh.size]), axis)
    return unpacks[0](rows[0, : models[0].size]), unpacks[1](rows[1, : models[1].size])


def _packed(tree: Any) -> tuple[Array, Callable[[Array], Any]]:
    """As one vector of floats, in which whole numbers keep their bits, and the way back."""
    vector, unravel = ravel_pytree(jax.tree.map(lambda array: array.view(jnp.float32), tree))
    return vector, lambda packed: jax.tree.map(
        lambda array, model: array.view(model.dtype), unravel(packed), tree
    )
