"""Gets a job ready: its task, the algorithm fitted to that, and the devices."""

import dataclasses
from typing import NamedTuple

from policygrad.algorithms import NETWORK_SETTINGS, PRESETS, Algorithm, most_steps
from policygrad.crew import Crew
from policygrad.envs.task import Task, find_task
from policygrad.errors import UsageError
from policygrad.evaluation import require_fit
from policygrad.jobs import Job, recorded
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


def set_up(job: Job, algorithm: Algorithm, crew: Crew, task: Task | None = None) -> Setup:
    task = task or find_task(job.env, job.env_kwargs, job.max_episode_steps)
    task, origin = task.staffed(job.workers, job.worker_timeout, job.total_steps), None
    if job.start_from:
        # Once it has a checkpoint, a run no longer needs the one that it started from.
        own = with_checkpoint(job.out) if job.resume else None
        origin = SavedRun(own or job.start_from)
        require_fit(origin.spaces, task)
        algorithm = _shaped_like(origin, algorithm)
    algorithm = _fitted(algorithm, task, crew.size)
    shared = recorded(job, algorithm) | {"seeds": job.seeds, "devices": job.devices or 1}
    crew.require_same({name: value for name, value in shared.items() if name not in _OWN})
    placement = place(job, algorithm, task, crew)
    crew.require_same({"device": placement.home.platform})
    return Setup(task, algorithm, origin, placement)


def _fitted(algorithm: Algorithm, task: Task, processes: int) -> Algorithm:
    """With the task's own number of copies, where it has one, and about the same batch."""
    copies, steps = (task.source.copies or 0) * processes, algorithm.n_envs * algorithm.n_steps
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


def _shaped_like(saved: SavedRun, algorithm: Algorithm) -> Algorithm:
    """With the saved run's networks. A setting that asks for others is refused."""
    theirs = saved.networks(algorithm.network if algorithm.own_network else None)
    shape = {name: getattr(theirs, name) for name in NETWORK_SETTINGS}
    for name, value in shape.items():
        if getattr(algorithm, name) not in (value, getattr(PRESETS[algorithm.name], name)):
            raise UsageError(
                f"{name} does not apply: the networks come from {saved.path}, where it is "
                f"{value}. Leave it out."
            )
    return dataclasses.replace(algorithm, **shape)
