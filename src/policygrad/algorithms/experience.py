"""The record of experience, which both collectors return."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from array_api_compat import array_namespace

from policygrad.estimators.arrays import Array

SEGMENT = 16
"""Whole episodes are collected this many rows at a time."""


class Experience(NamedTuple):
    """One batch, as NumPy or JAX arrays of shape [steps, columns, ...].

    A column is one copy of the environment, or one whole episode. `batch._replace(reward=...)`
    gives a changed batch, and rows that are not `valid` are left out of the update.
    """

    observation: Array
    """What the policy saw: one array, or a tuple with one for each part of the space."""
    action: Array
    """The action as it was sampled: a vector, before any clipping, bounds and offsets."""
    log_prob: Array
    """The action's log-probability under the policy that took it."""
    reward: Array
    terminated: Array
    truncated: Array
    next_observation: Array
    """The true successor, before any reset."""
    step: Array
    """Steps since the episode began."""
    valid: Array
    """False on padding, and on a vector environment's resets."""
    mask: Array = None
    """Which actions were allowed, where the environment has masks."""
    next_mask: Array = None
    memory: Array = None
    """The policy's memory before the step, where it has one."""
    next_memory: Array = None
    """The policy's memory after the step. An ending does not clear it."""
    report: Array = None
    """At an ending on the host, the return and length that a wrapper recorded."""

    @property
    def seen(self) -> tuple[Array, Array, Array]:
        """The observation, the mask and the memory together."""
        return self.observation, self.mask, self.memory

    @property
    def seen_next(self) -> tuple[Array, Array, Array]:
        return self.next_observation, self.next_mask, self.next_memory

    def map(self, function: Callable[[Array], Array]) -> "Experience":
        mapped: Experience = jax.tree.map(function, self)
        return mapped

    @property
    def ended(self) -> Array:
        return self.terminated | self.truncated

    def flat(self) -> "Experience":
        return self.map(lambda field: field.reshape(math.prod(field.shape[:2]), *field.shape[2:]))


def segment_keys(key: Array, segment: int | Array) -> Array:
    """Keys for action noise, resets and dynamics. Both collectors draw the same noise."""
    return jax.random.split(jax.random.fold_in(key, segment), 3)


def by_episode(stream: Experience, episodes: int, rows: int) -> Experience:
    """The first episodes to start, one to a column, padded with zeros. For NumPy or JAX."""
    xp = array_namespace(stream.step)
    copies = stream.step.shape[1]
    flat = stream.flat()
    started = xp.cumulative_sum(xp.astype(flat.valid & (flat.step == 0), xp.int32))
    first = xp.searchsorted(started, xp.arange(1, episodes + 1))
    row = xp.arange(rows)[:, None]
    wanted = first[None] + row * copies
    index = xp.minimum(wanted, started.size - 1)
    # Once a column runs on past its episode's end, `step` stays behind the row number.
    valid = (index == wanted) & flat.valid[index] & (flat.step[index] == row)

    def gather(field: Any) -> Any:
        mask = valid.reshape(rows, episodes, *[1] * (field.ndim - 1))
        return xp.where(mask, field[index], xp.zeros((), dtype=field.dtype))

    return flat.map(gather)
