"""The one training loop: collect, learn, report, and at the end evaluate."""

import dataclasses
import json
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from policygrad import runs
from policygrad.algorithms import PRESETS, Algorithm, most_steps
from policygrad.collect import make_collector
from policygrad.envs.task import EnvLike, Task, find_task
from policygrad.errors import DivergedError, UsageError
from policygrad.evaluation import Evaluation, evaluate
from policygrad.jobs import Job, plan
from policygrad.policies.critics import ScaledCritic
from policygrad.policies.policy import Policy, make_policy
from policygrad.settings import declared
from policygrad.training.history import History, Progress
from policygrad.training.learner import make_learner

_SECONDS_BETWEEN_REPORTS = 0.1


@dataclass(frozen=True)
class Run:
    env: str
    steps: int
    evaluation: Evaluation = field(repr=False)
    training_return: float | None
    compile_seconds: float
    train_seconds: float
    compiled: bool
    """Whether the environment ran inside the compiled program."""
    path: Path | None
    policy: Policy = field(repr=False)
    critic: ScaledCritic | None = field(repr=False)
    algorithm: Algorithm = field(repr=False)
    task: Task = field(repr=False)
    metrics: dict[str, np.ndarray] = field(repr=False)
    """One entry for each update, by column name."""

    @property
    def return_mean(self) -> float:
        return self.evaluation.mean

    @property
    def return_std(self) -> float:
        return self.evaluation.std

    @property
    def steps_per_second(self) -> float:
        return self.steps / self.train_seconds


def train(
    env: EnvLike,
    algorithm: Algorithm | str | None = None,
    *,
    progress: Callable[[Progress], object] | None = None,
    **settings: Any,
) -> Run:
    """Train a policy, then score its greedy actions on the real environment.

    `env` is a Gymnasium id, `module:Id`, `file.py:factory`, an MDP file, an environment, a vector
    environment, a `CompiledEnv`, or a function that makes one of those. `algorithm` comes from
    `ppo()`, `a2c()` or `reinforce()`, or is one of their names. `settings` are the run's, such as
    `total_steps`, `seed`, `out` and `workers`, and, unless `algorithm` is already made, the
    algorithm's. Nothing is written without `out`.
    """
    job, algorithm = plan(algorithm, settings)
    total_steps = job.total_steps
    task = find_task(env, job.env_kwargs, job.max_episode_steps)
    task = task.staffed(job.workers, job.worker_timeout, total_steps)
    algorithm = _fitted(algorithm, task)

    network_seed, collector_seed = np.random.SeedSequence(job.seed).spawn(2)
    rng, history = np.random.default_rng(network_seed), History()
    policy = make_policy(task.spaces, algorithm, rng)

    def report(seconds: float) -> None:
        if progress:
            progress(Progress(history.steps, total_steps, seconds, history.recent_return()))

    with ExitStack() as stack:
        if job.out:
            stack.enter_context(runs.claim(job.out, policy, _describe(env, job, algorithm)))
        started = time.perf_counter()
        collector = stack.enter_context(closing(make_collector(task, algorithm, collector_seed)))
        report(0.0)
        learner = make_learner(policy, algorithm, total_steps, rng)
        collector.prepare(learner)
        prepared, stride = time.perf_counter(), 1
        try:
            while history.steps < total_steps:
                learner, rows = collector.advance(learner, min(history.steps + stride, total_steps))
                if not learner.finite:
                    raise DivergedError(
                        f"Training diverged after step {history.steps:,}: the weights are no "
                        "longer finite. Lower learning_rate, or scale the rewards down."
                    )
                policy, critic = learner.policy, learner.scaled_critic()
                history.add(rows)
                seconds = time.perf_counter() - prepared
                stride = 1 + int(history.steps / seconds * _SECONDS_BETWEEN_REPORTS)
                report(seconds)
        finally:
            # A run that is interrupted, or fails, keeps its last good policy.
            if job.out and history.steps:
                runs.save(job.out, policy, critic, history.columns())

    return Run(
        env=task.name,
        steps=history.steps,
        evaluation=evaluate(policy, task.briefly(), job.eval_episodes, job.seed),
        training_return=history.recent_return(),
        compile_seconds=prepared - started,
        train_seconds=seconds,
        compiled=task.compiled is not None,
        path=job.out,
        policy=policy,
        critic=critic,
        algorithm=algorithm,
        task=task,
        metrics=history.columns(),
    )


def _fitted(algorithm: Algorithm, task: Task) -> Algorithm:
    """With the task's own number of copies, where it has one, and about the same batch."""
    copies, steps = task.source.copies, algorithm.n_envs * algorithm.n_steps
    if copies and copies != algorithm.n_envs:
        if algorithm.n_envs != min(Algorithm.n_envs, algorithm.episodes or Algorithm.n_envs):
            raise UsageError(f"{task.name} comes with n_envs = {copies}. Leave n_envs out.")
        n_steps = algorithm.n_steps
        if n_steps == PRESETS[algorithm.name].n_steps:
            n_steps = max(steps // copies, n_steps)
        algorithm = dataclasses.replace(algorithm, n_envs=copies, n_steps=n_steps)
    most = most_steps(task.spaces.observations.nbytes)
    if not algorithm.episodes and algorithm.n_envs * algorithm.n_steps > most:
        raise UsageError(
            f"A batch can hold {most:,} of these observations. Lower n_envs or n_steps."
        )
    return algorithm


def _describe(env: EnvLike, job: Job, algorithm: Algorithm) -> dict[str, Any]:
    settings = {name: getattr(algorithm, name) for name in declared(Algorithm)}
    network = "file.py:name" if callable(algorithm.network) else algorithm.network
    description = {
        "env": str(env) if isinstance(env, str | Path) else None,
        **{name: value for name, value in vars(job).items() if name != "out"},
        "algo": algorithm.name,
        "critic": algorithm.estimator.critic,
        "settings": settings | {"estimator": algorithm.estimator.name, "network": network},
    }
    try:
        json.dumps(job.env_kwargs)
    except TypeError:  # the folder cannot say how to make this environment, so its user must
        description |= {"env": None, "env_kwargs": None}
    return description
