"""Compiles the programs that hold an environment or an algorithm, and lets old ones go."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jaxlib import xla_client

Function = TypeVar("Function", bound=Callable[..., Any])

_KEPT = 8
_WORTH_AN_ACCELERATOR = 2**18  # weights
_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,  # XLA otherwise leaves half of an AVX-512 unit idle
    "xla_backend_optimization_level": 1,  # higher levels compile for longer, and run no faster
}


def program(function: Function) -> Function:
    """`jax.jit`, keeping only the programs for the latest few argument structures.

    JAX keeps thousands, and a long sweep would run out of memory maps before it dropped one.
    """

    @lru_cache(_KEPT)
    def compiled_for(structure: object) -> Any:
        # JAX frees a program with the function that it was made from, so each gets its own.
        return jax.jit(partial(function), compiler_options=_OPTIONS)

    return cast(Function, lambda *inputs: compiled_for(jax.tree.structure(inputs))(*inputs))


def bound(function: Callable[..., Any], first: Any) -> Callable[..., Any]:
    """The function compiled, with its first argument given, for calling many times.

    Taking a policy apart costs more than running it, so that is done once.
    """
    leaves, structure = jax.tree.flatten(first)
    if jax.default_backend() == "cpu" or sum(map(np.size, leaves)) < _WORTH_AN_ACCELERATOR:
        leaves = jax.device_put(list(map(np.asarray, leaves)), _this_thread())
    return partial(_on_leaves(function, structure), leaves)


@cache
def _this_thread() -> Any:
    """A CPU device that works in the caller's thread. JAX's own takes 60 µs to wake another."""
    client: Any = xla_client.make_cpu_client(asynchronous=False)
    return client.local_devices()[0]


@lru_cache(2 * _KEPT)
def _on_leaves(function: Callable[..., Any], structure: Any) -> Callable[..., Any]:
    return jax.jit(lambda leaves, *rest: function(structure.unflatten(leaves), *rest))
