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
    """The result of `train`: the policy, its score, and the log of how it learned."""

    env: str
    steps: int
    """How many environment steps it has trained for, in all."""
    stopped_by: Ending
    """Why it ended: `total_steps`, `target_return` or `callback`."""
    resumed_from: int
    """The steps that it already had when it was resumed, or 0."""
    restarted_episodes: int
    """How many episodes could not be played back to where they were. At 0, a resume was exact."""
    evaluation: Evaluation = field(repr=False)
    """The final score of the greedy policy."""
    training_return: float | None
    """The mean return of the latest training episodes, whose actions were sampled."""
    compile_seconds: float
    train_seconds: float
    compiled: bool
    """Whether the environment ran inside the compiled program."""
    device: str
    """Where it learned, in words."""
    path: Path | None
    """The run's folder, if it has one."""
    policy: Policy = field(repr=False)
    """The policy after the last update."""
    best_policy: Policy | None = field(repr=False)
    """The policy that scored best in an evaluation during training, if there was any."""
    best_steps: int | None
    best_return: float | None
    critic: ScaledCritic | None = field(repr=False)
    algorithm: Algorithm = field(repr=False)
    task: Task = field(repr=False)
    metrics: Columns = field(repr=False)
    """One entry for each update, by column name."""
    evaluations: Columns = field(repr=False)
    """One entry for each evaluation during training, by column name."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Plain `pickle` cannot hold a lambda, and no pickle can hold a live simulator."""
        return _unpickled, (cloudpickle.dumps(vars(self) | {"task": self.task.portable()}),)

    @property
    def return_mean(self) -> float:
        """The mean return of the final evaluation."""
        return self.evaluation.mean

    @property
    def return_std(self) -> float:
        return self.evaluation.std

    @property
    def unfinished_episodes(self) -> int:
        """How many episodes of the final evaluation were cut, because they seemed never to end."""
        return self.evaluation.unfinished

    @property
    def steps_per_second(self) -> float:
        """The speed of training, without compiling or evaluating."""
        return (self.steps - self.resumed_from) / self.train_seconds if self.train_seconds else 0.0


def _unpickled(fields: bytes) -> Run:
    return Run(**cloudpickle.loads(fields))
