"""`train`: from what a user gives to one run, or to several seeds."""

from collections.abc import Callable
from contextlib import closing
from typing import Unpack, overload

from policygrad.config.algorithm import Algorithm
from policygrad.config.keywords import TrainSettings
from policygrad.config.signatures import takes
from policygrad.config.train import TrainConfig, plan
from policygrad.envs.host.generators import globals_kept
from policygrad.envs.task import EnvLike
from policygrad.progress import Progress
from policygrad.runs.writer import Callback
from policygrad.training.cluster import joined
from policygrad.training.loop import Trainer
from policygrad.training.run import Run
from policygrad.training.seeds import Runs, train_seeds
from policygrad.training.setup import set_up


@overload
def train(
    env: EnvLike | None = ...,
    algorithm: Algorithm | str | None = ...,
    *,
    seeds: int,
    callback: Callback | None = ...,
    progress: Callable[[Progress], object] | None = ...,
    **settings: Unpack[TrainSettings],
) -> Runs: ...
@overload
def train(
    env: EnvLike | None = ...,
    algorithm: Algorithm | str | None = ...,
    *,
    seeds: None = ...,
    callback: Callback | None = ...,
    progress: Callable[[Progress], object] | None = ...,
    **settings: Unpack[TrainSettings],
) -> Run: ...
@takes("TrainSettings")
def train(
    env: EnvLike | None = None,
    algorithm: Algorithm | str | None = None,
    *,
    seeds: int | None = None,
    callback: Callback | None = None,
    progress: Callable[[Progress], object] | None = None,
    **settings: Unpack[TrainSettings],
) -> Run | Runs:
    """Train a policy, then score its greedy actions on the real environment.

    `env` is a Gymnasium id, `module:Id`, `file.py:factory`, an MDP file, an environment, a vector
    environment, a `CompiledEnv`, or a function that makes one of those. `algorithm` comes from
    `ppo()`, `a2c()`, `reinforce()` or `trpo()`, or is one of their names. `settings` are the run's,
    such as `total_steps`, `seed`, `out`, `resume` and `config`, and, unless `algorithm` is already
    made, the algorithm's. Nothing is written without `out`.

    `callback` gets each update's metrics, and stops the run by returning False. With `seeds`, the
    result holds a run for each.
    """
    return carry_out(*plan(env, algorithm, {**settings, "seeds": seeds}), callback, progress)


def carry_out(
    job: TrainConfig,
    algorithm: Algorithm,
    callback: Callback | None = None,
    progress: Callable[[Progress], object] | None = None,
) -> Run | Runs:
    with joined(job) as process_group, globals_kept():
        setup = set_up(job, algorithm, process_group, steered=callback is not None)
        with closing(setup.task):
            if job.seeds:
                return train_seeds(job, setup, callback, progress)
            return Trainer(job, setup, callback, progress).train().result()
