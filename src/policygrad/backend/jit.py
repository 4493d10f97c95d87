"""Compiles the programs that hold an environment or an algorithm, and lets old ones go."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from policygrad.backend import compiler, program_cache
from policygrad.backend.compiler import on_cpu
from policygrad.machine import cores

Function = TypeVar("Function", bound=Callable[..., Any])

_KEPT = 8
_WORTH_AN_ACCELERATOR = 2**18  # weights


def jit(function: Function) -> Function:
    """`jax.jit`, keeping only the programs for the latest few argument structures.

    JAX keeps thousands, and a long sweep would run out of memory maps before it dropped one.
    Given arrays that several devices hold, it runs on them all, and `collectives` divides the work.
    """

    @lru_cache(_KEPT)
    def compiled_for(structure: object, mesh: Mesh | None, for_cpu: bool) -> Any:
        # JAX frees a program with the function that it was made from, so each gets its own.
        own: Callable[..., Any] = partial(function)
        options = compiler.options(spare_core=(mesh.size if mesh else 1) < cores())
        if mesh is not None:
            own = jax.shard_map(own, mesh=mesh, in_specs=P(), out_specs=P(), check_vma=False)
        kept = for_cpu and program_cache.cached(own, options, mesh, (function, structure))
        return kept or jax.jit(own, compiler_options=options)

    def run(*inputs: Any) -> Any:
        leaves, structure = jax.tree.flatten(inputs)
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):  # inside a user's program
            return function(*inputs)
        meshes = (getattr(getattr(leaf, "sharding", None), "mesh", None) for leaf in leaves)
        with jax.enable_x64(False):  # the rest of the user's program may have it on
            return compiled_for(structure, next(filter(None, meshes), None), on_cpu())(*inputs)

    return cast(Function, run)


def unrolling(steps: int) -> int:
    """For a scan. An accelerator pays for each launch, and steps side by side share them."""
    return 1 if on_cpu() else steps


def bound(function: Callable[..., Any], first: Any) -> Callable[..., Any]:
    """The function compiled, with its first argument given, for calling many times.

    Taking a policy apart costs more than running it, so that is done once.
    """
    leaves, structure = jax.tree.flatten(first)
    if on_cpu() or sum(map(np.size, leaves)) < _WORTH_AN_ACCELERATOR:
        leaves = jax.device_put(list(map(np.asarray, leaves)), compiler.blocking_cpu_device())
    else:
        leaves = [jax.device_put(leaf).addressable_data(0) for leaf in leaves]
    return partial(_on_leaves(function, structure), leaves)


@lru_cache(2 * _KEPT)
def _on_leaves(function: Callable[..., Any], structure: Any) -> Callable[..., Any]:
    return jax.jit(lambda leaves, *rest: function(structure.unflatten(leaves), *rest))
