"""Policy gradients, from REINFORCE to PPO."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from policygrad.algorithms import Algorithm, a2c, ppo, reinforce
    from policygrad.display import ProgressDisplay
    from policygrad.envs import CompiledEnv, FiniteMDP
    from policygrad.errors import UsageError, WorkerError
    from policygrad.measuring.measure import measure
    from policygrad.measuring.measurement import Measurement
    from policygrad.policies.policy import Policy
    from policygrad.runs import load
    from policygrad.training.history import Progress
    from policygrad.training.loop import Run, train

__all__ = [
    "Algorithm",
    "CompiledEnv",
    "FiniteMDP",
    "Measurement",
    "Policy",
    "Progress",
    "ProgressDisplay",
    "Run",
    "UsageError",
    "WorkerError",
    "a2c",
    "load",
    "measure",
    "ppo",
    "reinforce",
    "train",
]

# Imported on first use, so that `--help` and the estimators do not wait for JAX.
_HOMES = {
    "algorithms": ("Algorithm", "a2c", "ppo", "reinforce"),
    "display": ("ProgressDisplay",),
    "envs": ("CompiledEnv", "FiniteMDP"),
    "errors": ("UsageError", "WorkerError"),
    "measuring.measure": ("measure",),
    "measuring.measurement": ("Measurement",),
    "policies.policy": ("Policy",),
    "runs": ("load",),
    "training.history": ("Progress",),
    "training.loop": ("Run", "train"),
}


def __getattr__(name: str) -> Any:
    if name in ("envs", "estimators", "stats"):
        return import_module(f"{__name__}.{name}")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
