"""A pytree as named NumPy arrays, and the way back."""

from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

Tree = TypeVar("Tree")


class MismatchError(ValueError):
    """The arrays are not those of this tree."""


def named(tree: Any) -> dict[str, NDArray[Any]]:
    """Each leaf by its place in the tree, as in `actor.network.weights.0`."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): np.asarray(
            jax.random.key_data(leaf) if _is_key(leaf) else leaf
        )
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def filled(blank: Tree, arrays: Mapping[str, NDArray[Any]]) -> Tree:
    """The tree with these arrays in place of its own."""
    wanted = named(blank)
    for name in sorted(wanted.keys() | arrays.keys()):
        if (ours := _form(wanted.get(name))) != (theirs := _form(arrays.get(name))):
            raise MismatchError(f"{name} is {theirs}, and should be {ours}")
    leaves, structure = jax.tree.flatten(blank)
    loaded = jax.device_put([arrays[name] for name in wanted])
    tree: Tree = jax.tree.unflatten(
        structure,
        [
            jax.random.wrap_key_data(array, impl=jax.random.key_impl(leaf))
            if _is_key(leaf)
            else array
            for leaf, array in zip(leaves, loaded, strict=True)
        ],
    )
    return tree


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _form(array: NDArray[Any] | None) -> str:
    return "absent" if array is None else f"{array.dtype}{list(array.shape)}"
