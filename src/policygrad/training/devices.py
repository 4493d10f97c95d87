"""Divides an update's work among chunks and devices, from outside its mathematics."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jax import Array

from policygrad.algorithms.executor import Executor, First, Second
from policygrad.algorithms.experience import Experience
from policygrad.algorithms.rows import Rows, map_rows
from policygrad.algorithms.state import AgentState
from policygrad.backend import collectives
from policygrad.backend.compiler import on_cpu
from policygrad.policies.policy import Policy

_CHUNK, _IMAGE_CHUNK = 256, 16  # more would fall out of the processor's cache
_ACCELERATOR_CHUNK, _ACCELERATOR_IMAGE_CHUNK = 2**17, 2048


@dataclass(frozen=True)
class DeviceExecutor(Executor):
    shards: int = 1
    """How many devices share each minibatch. At 1, the policy and the critic get a device each."""
    mappers: int = 1
    """How many devices share a pass over the whole batch."""

    def sum_rows(self, function: Callable[[Rows], Any], rows: Rows) -> Any:
        if self.shards == 1:
            return super().sum_rows(function, rows)
        own = rows.dealt(collectives.shard_number(), self.shards)
        return collectives.psum(super().sum_rows(function, own))

    def map_rows(self, function: Callable[[Rows], Array], rows: Rows) -> Array:
        if self.mappers == 1:
            return super().map_rows(function, rows)
        own = map_rows(rows, function, self.chunk, collectives.shard_number(), self.mappers)
        return collectives.psum(own)

    def both(
        self, first: Callable[[], First], second: Callable[[], Second]
    ) -> tuple[First, Second]:
        return (first(), second()) if self.shards > 1 else collectives.side_by_side(first, second)


def executor_for(state: AgentState, batch: Experience, *, full: bool) -> DeviceExecutor:
    """The executor for the devices that the program is being traced for."""
    steps, algorithm = batch.valid.size, state.algorithm
    minibatch = min(algorithm.batch_size or steps, steps)
    is_large = collectives.devices_for(minibatch, state.policy.actor) > 1
    shards = collectives.shards() if state.critic is None or is_large else 1
    if algorithm.share_encoder:  # there is only one descent, so even a pair has to share it
        shards = collectives.devices()
    critic = state.scaled_critic()
    mappers = collectives.devices_for(steps, critic and critic.critic)
    return DeviceExecutor(chunk_size(state.policy), full, shards, mappers)


def chunk_size(policy: Policy) -> int:
    """How many rows go through a network at once."""
    if not on_cpu():
        return _ACCELERATOR_IMAGE_CHUNK if policy.grouping.images else _ACCELERATOR_CHUNK
    return _IMAGE_CHUNK if policy.grouping.images else _CHUNK
