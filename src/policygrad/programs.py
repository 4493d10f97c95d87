"""Compiles the programs that hold an environment or an algorithm, and lets old ones go."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, TypeVar, cast

import jax

Function = TypeVar("Function", bound=Callable[..., Any])

_KEPT = 8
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
