"""Fits an algorithm to its task, and to the saved run that it starts from."""

import dataclasses

from policygrad.algorithms import NETWORK_SETTINGS, PRESETS, Algorithm, most_steps
from policygrad.envs.task import Task
from policygrad.errors import UsageError
from policygrad.runs.saved import SavedRun


def fitted(algorithm: Algorithm, task: Task) -> Algorithm:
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


def shaped_like(saved: SavedRun, algorithm: Algorithm) -> Algorithm:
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
