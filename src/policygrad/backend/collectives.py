"""How the devices that run one program share its work. On one device, these do nothing.

Every device holds all of the state and runs the same code, except between these calls.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import jax
import jax.extend.core
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

Tree = TypeVar("Tree")
Other = TypeVar("Other")

SHARDS, PAIR = "shards", "pair"
"""Names for a mesh's axis. A pair never shares out a minibatch, and may leave a rollout whole."""

MESSAGE_COST = 2**23
"""The work, in rows times weights, that repays one message between devices."""


def shards() -> int:
    return int(jax.sharding.get_abstract_mesh().shape.get(SHARDS, 1))


def devices() -> int:
    return max(int(jax.sharding.get_abstract_mesh().size), 1)


def devices_for(rows: int, network: Any) -> int:
    """How many devices share the work of passing that many rows through the network."""
    work = rows * sum(leaf.size for leaf in jax.tree.leaves(network))
    return devices() if work >= MESSAGE_COST else 1


def shard_number() -> Any:
    return jax.lax.axis_index(_axis_name())


def shard(tree: Tree, axis: int, devices: int) -> Tree:
    """This device's part of each array, where `devices` is either all of them or 1."""

    def part(array: Any) -> Any:
        size = array.shape[axis] // devices
        return jax.lax.dynamic_slice_in_dim(array, shard_number() * size, size, axis)

    return tree if devices == 1 else jax.tree.map(part, tree)


def all_gather(tree: Tree, axis: int, devices: int) -> Tree:
    """The inverse of `shard`. A message costs about 50 µs, so the arrays share one if they can."""
    if devices == 1:
        return tree
    leaves, structure = jax.tree.flatten(tree)
    vector, unpack = _packed([leaf if _fits_a_float(leaf) else None for leaf in leaves])
    stacks = jax.vmap(unpack)(jax.lax.all_gather(vector, _axis_name()))
    wholes = (
        jax.lax.all_gather(leaf, _axis_name(), axis=axis, tiled=True)
        if stack is None
        else jax.lax.collapse(jnp.moveaxis(stack, 0, axis), axis, axis + 2)
        for leaf, stack in zip(leaves, stacks, strict=True)
    )
    return cast(Tree, jax.tree.unflatten(structure, wholes))


def psum(tree: Tree) -> Tree:
    """The sum over devices, in one message."""
    vector, unflatten = ravel_pytree(tree)
    total: Tree = unflatten(jax.lax.psum(vector, _axis_name()))
    return total


def side_by_side(first: Callable[[], Tree], second: Callable[[], Other]) -> tuple[Tree, Other]:
    """Both results, from a device each."""
    if devices() < 2:
        return first(), second()
    unpacks: list[Callable[[Array], Any]] = []

    def flat(task: Callable[[], Any]) -> Array:
        vector, unpack = _packed(task())
        unpacks.append(unpack)
        return vector

    # Each is traced beforehand, since the branches of a switch must agree on a size.
    traced = [jax.make_jaxpr(partial(flat, task))() for task in (first, second)]
    sizes, axis = [each.out_avals[0].size for each in traced], _axis_name()

    def message(task: Any, size: int) -> Array:
        return jnp.pad(jax.extend.core.jaxpr_as_fun(task)()[0], (0, max(sizes) - size))

    tasks = [partial(message, *each) for each in zip(traced, sizes, strict=True)]
    tasks += [partial(jnp.zeros, max(sizes), "float32")] * (devices() > 2)
    rows = jax.lax.all_gather(jax.lax.switch(jax.lax.axis_index(axis), tasks), axis)
    return unpacks[0](rows[0, : sizes[0]]), unpacks[1](rows[1, : sizes[1]])


def _axis_name() -> Any:
    return jax.sharding.get_abstract_mesh().axis_names[0]


def _fits_a_float(array: Array) -> bool:
    return array.dtype in (jnp.float32, jnp.int32, jnp.uint32, jnp.bool_)


def _packed(tree: Any) -> tuple[Array, Callable[[Array], Any]]:
    """As one vector of floats, in which whole numbers keep their bits, and the way back."""
    types = jax.tree.map(lambda array: array.dtype, tree)

    def to_floats(array: Array) -> Array:
        return array.view(jnp.float32) if array.dtype.itemsize == 4 else array.astype(jnp.float32)

    def from_floats(array: Array, dtype: Any) -> Array:
        return array.view(dtype) if dtype.itemsize == 4 else array.astype(dtype)

    vector, unravel = ravel_pytree(jax.tree.map(to_floats, tree))
    return vector, lambda packed: jax.tree.map(from_floats, unravel(packed), types)
