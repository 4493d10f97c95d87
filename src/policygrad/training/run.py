"""The result of `train`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

import cloudpickle

from policygrad.config.algorithm import Algorithm
from policygrad.envs.task import Task
from policygrad.policies.critics import ScaledCritic
from policygrad.policies.evaluation import Evaluation
from policygrad.policies.policy import Policy
from policygrad.runs.logs import Columns

Ending: TypeAlias = Literal["total_steps", "target_return", "callback"]


@dataclass(frozen=True)
class Run:
    env: str
    steps: int
    stopped_by: Ending
    resumed_from: int
    """The steps that it had when this process took it up."""
    restarted_episodes: int
    """Those that could not be played back to where they were. At 0, the resume was exact."""
    evaluation: Evaluation = field(repr=False)
    training_return: float | None
    compile_seconds: float
    train_seconds: float
    compiled: bool
    """Whether the environment ran inside the compiled program."""
    device: str
    """Where it learned, in words."""
    path: Path | None
    policy: Policy = field(repr=False)
    best_policy: Policy | None = field(repr=False)
    """Of those evaluated during training."""
    best_steps: int | None
    best_return: float | None
    critic: ScaledCritic | None = field(repr=False)
    algorithm: Algorithm = field(repr=False)
    task: Task = field(repr=False)
    metrics: Columns = field(repr=False)
    """One entry for each update, by column name."""
    evaluations: Columns = field(repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """Plain `pickle` cannot hold a lambda, and no pickle can hold a live simulator."""
        return _unpickled, (cloudpickle.dumps(vars(self) | {"task": self.task.portable()}),)

    @property
    def return_mean(self) -> float:
        return self.evaluation.mean

    @property
    def return_std(self) -> float:
        return self.evaluation.std

    @property
    def unfinished_episodes(self) -> int:
        """Those of the final evaluation that were cut, because they seemed never to end."""
        return self.evaluation.unfinished

    @property
    def steps_per_second(self) -> float:
        return (self.steps - self.resumed_from) / self.train_seconds if self.train_seconds else 0.0


def _unpickled(fields: bytes) -> Run:
    return Run(**cloudpickle.loads(fields))
