"""The record of experience, and what else both collectors share."""

from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeVar

import jax
import numpy as np
from array_api_compat import array_namespace

from policygrad.estimators.arrays import Array
from policygrad.policies.policy import Policy

SEGMENT = 16
"""Whole episodes are collected this many rows at a time."""


class Experience(NamedTuple):
    """NumPy or JAX arrays of shape [T, N, ...]. A column is a copy, or a whole episode."""

    observation: Array
    action: Array
    """As sampled: before clipping, bounds and offsets."""
    log_prob: Array
    reward: Array
    terminated: Array
    truncated: Array
    next_observation: Array
    """The true successor, before any reset."""
    step: Array
    """Steps since the episode began."""
    valid: Array

    @property
    def ended(self) -> Array:
        return self.terminated | self.truncated

    def flat(self) -> "Experience":
        return Experience(*(field.reshape(-1, *field.shape[2:]) for field in self))


class Learner(Protocol):
    """What a collector gathers experience for. It is a pytree."""

    metric_count: ClassVar[int]

    @property
    def policy(self) -> Policy: ...
    @property
    def steps(self) -> Array: ...
    @property
    def finite(self) -> Array: ...

    def learn(self, experience: Experience) -> tuple[Self, Array]:
        """The learner after one update, and a row of metrics."""


AnyLearner = TypeVar("AnyLearner", bound=Learner)


class Collector(Protocol):
    def collect(self, policy: Policy) -> Experience:
        """The next batch."""

    def prepare(self, learner: Learner) -> None:
        """Compile what `advance` will run."""

    def advance(self, learner: AnyLearner, until: int) -> tuple[AnyLearner, np.ndarray]:
        """Collect and learn some batches, starting none once `until` steps are reached."""

    def close(self) -> None: ...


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
    # Once a column runs on into its copy's next episode, `step` stays behind the row number.
    valid = (index == wanted) & flat.valid[index] & (flat.step[index] == row)

    def gather(field: Any) -> Any:
        mask = valid.reshape(rows, episodes, *[1] * (field.ndim - 1))
        return xp.where(mask, field[index], xp.zeros((), dtype=field.dtype))

    return Experience(*map(gather, flat))
