"""Environments: their spaces, the compiled ones, and those that are stepped in Python."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from policygrad.envs.mdp import FiniteMDP
    from policygrad.envs.protocol import AsGymnasium, CompiledEnv

__all__ = ["AsGymnasium", "CompiledEnv", "FiniteMDP"]


def __getattr__(name: str) -> Any:
    # These load JAX, which a worker process must not wait for.
    if name in __all__:
        return getattr(
            import_module(f"{__name__}.{'mdp' if name == 'FiniteMDP' else 'protocol'}"), name
        )
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
