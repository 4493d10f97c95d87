"""The record of experience, and what else both collectors share."""

import math
from collections.abc import Callable, Mapping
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
    """One array, or a tuple with one for each leaf of the space."""
    action: Array
    """As sampled: a vector, before clipping, bounds and offsets."""
    log_prob: Array
    reward: Array
    terminated: Array
    truncated: Array
    next_observation: Array
    """The true successor, before any reset."""
    step: Array
    """Steps since the episode began."""
    valid: Array
    mask: Array = None
    next_mask: Array = None
    memory: Array = None
    """The policy's, before the step."""
    next_memory: Array = None
    """After the step, and not cleared by an ending."""
    report: Array = None
    """At an ending on the host, the return and length that a wrapper recorded."""

    @property
    def seen(self) -> tuple[Array, Array, Array]:
        """The arguments of `Policy.inputs`."""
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


class Learner(Protocol):
    """What a collector gathers experience for. It is a pytree."""

    metric_count: ClassVar[int]

    @property
    def policy(self) -> Policy: ...
    @property
    def steps(self) -> Array: ...
    @property
    def finite(self) -> Array: ...

    def learn(self, experience: Experience, *, full: bool) -> tuple[Self, Array]:
        """The learner after one update, and a row of metrics. `full` says that all is valid."""


AnyLearner = TypeVar("AnyLearner", bound=Learner)


class Collector(Protocol):
    def centred(self, policy: Policy) -> Policy:
        """The untrained policy with its origins at the first observation, where it needs any."""

    def collect(self, policy: Policy) -> Experience:
        """The next batch."""

    def prepare(self, learner: Learner) -> None:
        """Compile what `advance` will run."""

    def advance(self, learner: AnyLearner, until: int) -> tuple[AnyLearner, np.ndarray]:
        """Collect and learn some batches, starting none once `until` steps are reached."""

    def snapshot(self) -> Callable[[], dict[str, np.ndarray]]:
        """Where it stands now. Cheap, until the function is called for the arrays."""

    def restore(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        """Go back there. Returns a flag for each copy that had to begin a new episode instead."""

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
    # Once a column runs on past its episode's end, `step` stays behind the row number.
    valid = (index == wanted) & flat.valid[index] & (flat.step[index] == row)

    def gather(field: Any) -> Any:
        mask = valid.reshape(rows, episodes, *[1] * (field.ndim - 1))
        return xp.where(mask, field[index], xp.zeros((), dtype=field.dtype))

    return flat.map(gather)
