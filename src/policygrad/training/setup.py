"""Gets a job ready: its task, the algorithm fitted to that, and the devices."""

import dataclasses
from contextlib import ExitStack
from typing import NamedTuple

from policygrad.backend.processes import ProcessGroup
from policygrad.config.algorithm import (
    CRITIC_SETTINGS,
    NETWORK_SETTINGS,
    POLICY_CODE,
    Algorithm,
    most_steps,
)
from policygrad.config.train import TrainConfig, recorded
from policygrad.envs.copies import with_copies
from policygrad.envs.host.sources import Factory
from policygrad.envs.task import Task, find_task
from policygrad.errors import UsageError, logger
from policygrad.policies.evaluation import require_fit
from policygrad.runs.folder import with_checkpoint
from policygrad.runs.saved import SavedRun
from policygrad.training.placement import Placement, place

_OWN = ("workers", "worker_timeout", "checkpoint_seconds", "tensorboard")  # to each process


class Setup(NamedTuple):
    """What all the seeds of a job have in common."""

    task: Task
    algorithm: Algorithm
    origin: SavedRun | None
    """The run whose weights it starts from."""
    placement: Placement


def set_up(
    job: TrainConfig,
    algorithm: Algorithm,
    process_group: ProcessGroup,
    task: Task | None = None,
    *,
    steered: bool = False,
) -> Setup:
    """`task` is that of an earlier call. `steered` says that a callback will run beside it."""
    first = job.out / f"seed-{job.seed}" if job.out and job.seeds else job.out
    begun = with_checkpoint(first) if job.resume else None
    saved = SavedRun(begun) if begun else None
    # Once it has a checkpoint, a run no longer needs the one that it started from.
    origin = None
    if job.start_from:
        origin = saved if saved and not job.seeds else SavedRun(job.start_from)
    with ExitStack() as on_failure:
        if task is None:
            like = next((run.spaces for run in (saved, origin) if run), None)
            task = find_task(job.env, job.env_kwargs, job.max_episode_steps, like=like)
            on_failure.callback(task.close)
            # What a callback changes would not reach a worker, so none is started unasked.
            steps = 0 if steered and not task.stateless else job.total_steps
            task = _copied(
                task.with_workers(job.workers, job.worker_timeout, steps),
                algorithm,
                process_group,
                saved,
            )
        setup = _set_up(job, algorithm, process_group, task, origin)
        on_failure.pop_all()
    return setup


def _set_up(
    job: TrainConfig,
    algorithm: Algorithm,
    process_group: ProcessGroup,
    task: Task,
    origin: SavedRun | None,
) -> Setup:
    if origin:
        require_fit(origin.spaces, task)
        algorithm = _shaped_like(origin, algorithm)
    algorithm = _fitted(algorithm, task, process_group.size)
    shared = recorded(job, algorithm) | {"seeds": job.seeds, "devices": job.devices or 1}
    process_group.require_same({name: value for name, value in shared.items() if name not in _OWN})
    placement = place(job, algorithm, task, process_group)
    process_group.require_same({"device": placement.home.platform})
    return Setup(task, algorithm, origin, placement)


def _copied(
    task: Task, algorithm: Algorithm, process_group: ProcessGroup, saved: SavedRun | None
) -> Task:
    if task.spaces.skips_normalizer:
        logger.warning(
            f"The policy standardises observations itself, in place of {task.name}'s "
            "NormalizeObservation. Give `predict` raw observations, from inside that wrapper."
        )
    (earlier,) = process_group.broadcast_numbers(saved.settings.get("n_envs") or 0 if saved else 0)
    if "n_envs" in algorithm.given:
        return with_copies(task, max(algorithm.n_envs // process_group.size, 1))
    # A resumed run keeps its copies, whatever a trial would say today.
    if earlier == process_group.size and isinstance(task.source, Factory) and not task.stateless:
        return dataclasses.replace(task, source=dataclasses.replace(task.source, copies=1))
    keeps = earlier == algorithm.n_envs or algorithm.n_envs == process_group.size
    return with_copies(
        task, algorithm.n_envs // process_group.size if keeps else None, exactly=False
    )


def _fitted(algorithm: Algorithm, task: Task, processes: int) -> Algorithm:
    """With the task's own number of copies, where it has one, and about the same batch."""
    copies, steps = (task.source.copies or 0) * processes, algorithm.n_envs * algorithm.n_steps
    if copies and copies != algorithm.n_envs:
        if "n_envs" in algorithm.given:
            raise UsageError(f"{task.name} comes with n_envs = {copies}. Leave n_envs out.")
        n_steps = algorithm.given.get("n_steps", max(steps // copies, algorithm.n_steps))
        algorithm = dataclasses.replace(algorithm, n_envs=copies, n_steps=n_steps)
    if task.spaces.skips_normalizer:
        algorithm = dataclasses.replace(algorithm, normalize_observations=True)
    most = most_steps(task.spaces.step_bytes)
    if not algorithm.episodes and algorithm.n_envs * algorithm.n_steps > most:
        raise UsageError(
            f"A batch can hold {most:,} steps in these spaces. Lower n_envs or n_steps."
        )
    return algorithm


def _shaped_like(saved: SavedRun, algorithm: Algorithm) -> Algorithm:
    """With the saved run's networks. A setting that asks for others is refused."""
    names = (*POLICY_CODE, "critic_network")
    theirs = saved.networks(
        {name: algorithm.given.get(name) for name in names if saved.is_own(name)}
    )
    shape = {name: getattr(theirs, name) for name in NETWORK_SETTINGS}
    for name, value in shape.items():
        if algorithm.given.get(name, value) != value:
            raise UsageError(
                f"{name} does not apply: the networks come from {saved.path}, where it is "
                f"{value}. Leave it out."
            )
    if algorithm.estimator.critic:  # a critic of another shape can be asked for, and starts afresh
        unset = (name for name in CRITIC_SETTINGS if name not in algorithm.given)
        shape |= {name: getattr(theirs, name) for name in unset if name != "share_encoder"}
    return dataclasses.replace(algorithm, **shape)
