"""Chooses the devices for a job."""

import threading
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from policygrad.backend import collectives, trees
from policygrad.backend.collectives import PAIR, SHARDS
from policygrad.backend.compiler import cpu_devices
from policygrad.backend.processes import ProcessGroup
from policygrad.config.algorithm import Algorithm, most_steps
from policygrad.config.train import TrainConfig
from policygrad.envs.task import Task
from policygrad.errors import UsageError
from policygrad.machine import cores

Tree = TypeVar("Tree")

# Work is counted in rows times weights.
_WORTH_A_GPU = 2**22, 2**37  # a minibatch's must repay the launches, and the run's the compiling
_MOST_FOR_A_PAIR = 2**34  # a few seconds, since XLA aborts if one waits a minute for the other
_TYPICAL_EPISODE = 200
_MOST_SEEDS_AT_ONCE = 256


@dataclass(frozen=True)
class Placement:
    home: Any
    """The device for whatever only this process does."""
    mesh: Mesh | None
    process_group: ProcessGroup
    seeds_at_once: int
    """How many seeds share one program."""

    @property
    def devices(self) -> int:
        """That copies and minibatches are sharded over, in all processes."""
        return self.mesh.shape.get(SHARDS, 1) if self.mesh else 1

    def __str__(self) -> str:
        name = "CPU" if self.home.platform == "cpu" else self.home.device_kind
        many = f"{self.devices} × " * (self.devices > 1)
        return (
            many
            + name
            + f", in {self.process_group.size} processes" * (self.process_group.size > 1)
        )

    def at_home(self) -> AbstractContextManager[None]:
        context: AbstractContextManager[None] = jax.default_device(self.home)
        return context

    def put(self, tree: Tree) -> Tree:
        return trees.moved(tree, NamedSharding(self.mesh, P())) if self.mesh else tree


def place(
    job: TrainConfig, algorithm: Algorithm, task: Task, process_group: ProcessGroup
) -> Placement:
    count, weights = job.devices or 1, _weights(algorithm, task)
    steps = most = algorithm.n_envs * algorithm.n_steps
    if episodes := algorithm.episodes:
        steps, most = episodes * _TYPICAL_EPISODE, episodes * task.longest_episode(episodes)
    several, at_once = count * process_group.size > 1, 1
    if (
        job.seeds
        and task.compiled
        and not (several or algorithm.own_networks or algorithm.extra_loss)
    ):
        room = most_steps(task.spaces.observations.nbytes) // most
        at_once = max(min(job.seeds, _MOST_SEEDS_AT_ONCE, room), 1)

    rows = min(algorithm.batch_size or steps, steps), algorithm.n_epochs * job.total_steps
    worth_it = count > 1 or all(at_once * weights * np.array(rows, float) >= _WORTH_A_GPU)
    platform = job.device or (jax.default_backend() if worth_it else "cpu")
    home, mesh = _local_devices(platform, 1)[0], None
    if several:
        _require_even_shares(
            algorithm,
            count * process_group.size if task.compiled else process_group.size,
            process_group,
        )
        mesh = Mesh(np.array(_all_devices(platform, count, process_group)), (SHARDS,))
    elif platform == "cpu" and job.devices is None and _has_a_spare_core(job, task):
        work = algorithm.n_epochs * weights  # for each step, and unknown in a user's network
        is_suited = work * steps >= collectives.MESSAGE_COST
        # Two devices that share each minibatch never wait long for each other.
        is_suited &= work * most <= _MOST_FOR_A_PAIR or algorithm.share_encoder
        if is_suited and algorithm.estimator.critic and not algorithm.own_networks:
            mesh = Mesh(np.array(pair), (PAIR,)) if (pair := cpu_devices(2)) else None
    return Placement(home, mesh, process_group, 1 if platform == "cpu" else at_once)


def _has_a_spare_core(job: TrainConfig, task: Task) -> bool:
    # Runs in several threads would take turns on the same two devices.
    in_threads = task.compiled and (job.seeds or 1) > 1
    return cores() > 1 and threading.current_thread() is threading.main_thread() and not in_threads


def _weights(algorithm: Algorithm, task: Task) -> int:
    """About as many as a network has."""
    inputs: int = sum(sum(leaf.sizes) or leaf.size for leaf in task.spaces.observations.leaves)
    widths: list[int] = [inputs, *algorithm.net_arch, task.spaces.actions.outputs]
    memory = 3 * algorithm.memory_size * (inputs + algorithm.memory_size)
    return int(sum(a * b for a, b in pairwise(widths)) + memory * (algorithm.network == "gru"))


def _all_devices(platform: str, count: int, process_group: ProcessGroup) -> list[Any]:
    if platform == "cpu" and process_group.size == 1 and cpu_devices(count):
        return cpu_devices(count)
    return [
        each for rank in range(process_group.size) for each in _local_devices(platform, count, rank)
    ]


def _local_devices(platform: str, count: int, process: int | None = None) -> list[Any]:
    try:
        devices: list[Any] = jax.local_devices(process, platform)
    except RuntimeError:
        advice = 'Install it with CUDA, as in: pip install "jax[cuda13]"'
        raise UsageError(
            f"JAX finds no {platform.upper()} here. "
            + ("Add cpu to JAX_PLATFORMS." if platform == "cpu" else advice)
        ) from None
    if len(devices) < count:
        raise UsageError(
            f"devices is {count}, but JAX finds {len(devices)} × {devices[0].device_kind}. "
            f"Lower it, or set {'JAX_NUM_CPU_DEVICES' if platform == 'cpu' else 'device to cpu'}."
        )
    return devices[:count]


def _require_even_shares(algorithm: Algorithm, parts: int, process_group: ProcessGroup) -> None:
    for name, among in [("n_envs", parts), ("episodes", process_group.size)]:
        if (number := getattr(algorithm, name) or 0) % among:
            raise UsageError(f"{name} is {number}, and must be a multiple of {among} to be shared.")
