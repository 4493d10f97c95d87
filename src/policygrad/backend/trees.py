"""A pytree as named NumPy arrays, and the way back."""

from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding
from numpy.typing import NDArray

Tree = TypeVar("Tree")


class MismatchError(ValueError):
    """The arrays are not those of this tree."""


def named(tree: Any) -> dict[str, NDArray[Any]]:
    """Each leaf by its place in the tree, as in `actor.network.weights.0`."""
    return {name: numbers(leaf) for name, leaf in by_name(tree).items()}


def by_name(tree: Any) -> dict[str, Any]:
    return {name_of(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def name_of(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def filled(blank: Tree, arrays: Mapping[str, NDArray[Any]]) -> Tree:
    """The tree with these arrays in place of its own, on the same devices."""
    wanted = named(blank)
    for name in sorted(wanted.keys() | arrays.keys()):
        if (ours := _form(wanted.get(name))) != (theirs := _form(arrays.get(name))):
            raise MismatchError(f"{name} is {theirs}, and should be {ours}")
    leaves, structure = jax.tree.flatten(blank)
    tree: Tree = jax.tree.unflatten(structure, map(like, leaves, map(arrays.get, wanted)))
    return tree


def like(leaf: Any, values: Any) -> Any:
    """Those numbers, where the leaf is."""
    sharding = getattr(leaf, "sharding", None)
    return _placed(values, leaf, sharding if isinstance(sharding, NamedSharding) else None)


def moved(tree: Tree, everywhere: NamedSharding | None = None) -> Tree:
    """The tree on all of those devices, or on the default one."""
    result: Tree = jax.tree.map(lambda leaf: _placed(numbers(leaf), leaf, everywhere), tree)
    return result


def numbers(leaf: Any) -> NDArray[Any]:
    return np.asarray(unkeyed(leaf))


def unkeyed(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def keyed(array: Any, model: Any) -> Any:
    """The way back from `unkeyed`."""
    if not _is_key(model):
        return array
    return jax.random.wrap_key_data(array, impl=jax.random.key_impl(model))


def _placed(values: NDArray[Any], model: Any, everywhere: NamedSharding | None) -> Any:
    if everywhere is None:
        array = jax.device_put(values)
    else:  # `device_put` would send it to the other processes, to check that theirs is the same
        array = jax.make_array_from_callback(values.shape, everywhere, lambda _: values)
    return keyed(array, model)


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _form(array: NDArray[Any] | None) -> str:
    return "absent" if array is None else f"{array.dtype}{list(array.shape)}"
