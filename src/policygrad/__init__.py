"""Policy gradients, from REINFORCE to PPO."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from policygrad.algorithms.experience import Experience
    from policygrad.algorithms.losses import LossInputs
    from policygrad.algorithms.state import AgentState
    from policygrad.cli.display import ProgressDisplay
    from policygrad.config.algorithm import Algorithm
    from policygrad.config.presets import a2c, ppo, reinforce, trpo
    from policygrad.deploy.export import export
    from policygrad.deploy.scoring import evaluate
    from policygrad.envs import CompiledEnv, FiniteMDP
    from policygrad.errors import UsageError, WorkerError
    from policygrad.lm.loop import Finetuned, finetune
    from policygrad.measuring.measure import measure
    from policygrad.measuring.measurement import Measurement
    from policygrad.policies.evaluation import Evaluation
    from policygrad.policies.policy import Policy
    from policygrad.progress import Progress
    from policygrad.runs.report.page import report
    from policygrad.runs.saved import load
    from policygrad.training.agent import Agent
    from policygrad.training.entry import train
    from policygrad.training.run import Run
    from policygrad.training.seeds import Runs
    from policygrad.training.tuning.loop import Tuned, tune

__all__ = [
    "Agent",
    "AgentState",
    "Algorithm",
    "CompiledEnv",
    "Evaluation",
    "Experience",
    "Finetuned",
    "FiniteMDP",
    "LossInputs",
    "Measurement",
    "Policy",
    "Progress",
    "ProgressDisplay",
    "Run",
    "Runs",
    "Tuned",
    "UsageError",
    "WorkerError",
    "a2c",
    "evaluate",
    "export",
    "finetune",
    "load",
    "measure",
    "ppo",
    "reinforce",
    "report",
    "train",
    "trpo",
    "tune",
]

# Imported on first use, so that `--help` and the estimators do not wait for JAX.
_HOMES = {
    "config.algorithm": ("Algorithm",),
    "config.presets": ("a2c", "ppo", "reinforce", "trpo"),
    "algorithms.experience": ("Experience",),
    "algorithms.losses": ("LossInputs",),
    "algorithms.state": ("AgentState",),
    "training.agent": ("Agent",),
    "deploy.export": ("export",),
    "deploy.scoring": ("evaluate",),
    "cli.display": ("ProgressDisplay",),
    "envs": ("CompiledEnv", "FiniteMDP"),
    "errors": ("UsageError", "WorkerError"),
    "policies.evaluation": ("Evaluation",),
    "measuring.measure": ("measure",),
    "measuring.measurement": ("Measurement",),
    "policies.policy": ("Policy",),
    "progress": ("Progress",),
    "runs.report.page": ("report",),
    "runs.saved": ("load",),
    "training.tuning.loop": ("Tuned", "tune"),
    "lm.loop": ("Finetuned", "finetune"),
    "training.entry": ("train",),
    "training.run": ("Run",),
    "training.seeds": ("Runs",),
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
