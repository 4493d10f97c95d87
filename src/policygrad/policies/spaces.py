"""The one place that knows Gymnasium's spaces: observations to features, samples to actions."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from policygrad.errors import UsageError


@dataclass(frozen=True)
class DiscreteSpace:
    size: int
    start: int
    dtype: str

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    @property
    def sample_layout(self) -> tuple[Any, ...]:
        """The dtype of one sampled action, then its shape."""
        return (np.int32,)

    def features(self, observation: Array) -> Array:
        index = observation.astype(jnp.int32) - self.start
        return jax.nn.one_hot(index, self.size, dtype=jnp.float32)

    def noise(self, key: Array, batch_shape: tuple[int, ...]) -> Array:
        return jax.random.gumbel(key, (*batch_shape, self.size), jnp.float32)

    def action(self, sample: Array) -> Array:
        return sample + self.start


@dataclass(frozen=True)
class BoxSpace:
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    """Flat bounds, kept for actions only."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def sample_layout(self) -> tuple[Any, ...]:
        return np.float32, self.size

    def features(self, observation: Array) -> Array:
        batch_shape = observation.shape[: observation.ndim - len(self.shape)]
        return observation.reshape(*batch_shape, self.size).astype(jnp.float32)

    def noise(self, key: Array, batch_shape: tuple[int, ...]) -> Array:
        return jax.random.normal(key, (*batch_shape, self.size), jnp.float32)

    def action(self, sample: Array) -> Array:
        """Maps [−1, 1] to the bounds where both are finite, and clips."""
        shape = (1,) * (sample.ndim - 1) + (self.size,)
        low, high = np.reshape(self.low, shape), np.reshape(self.high, shape)
        # Some environments write "no bound" as the largest float.
        bounded = np.maximum(abs(low), abs(high)) < 1e30
        start, end = np.where(bounded, low, -1.0), np.where(bounded, high, 1.0)
        action = sample * np.float32((end - start) / 2) + np.float32((end + start) / 2)
        if not np.issubdtype(self.dtype, np.floating):
            action = jnp.round(action)
        action = jnp.clip(action, _inwards(low, high), _inwards(high, low))
        return action.reshape((*sample.shape[:-1], *self.shape))


Space: TypeAlias = DiscreteSpace | BoxSpace


def describe_spaces(observations: gym.Space[Any], actions: gym.Space[Any]) -> tuple[Space, Space]:
    """Hashable descriptions of an environment's two spaces."""
    return _describe(observations, "observation"), _describe(actions, "action")


def _describe(space: gym.Space[Any], role: str) -> Space:
    if isinstance(space, gym.spaces.Discrete):
        return DiscreteSpace(int(space.n), int(space.start), str(space.dtype))
    if not isinstance(space, gym.spaces.Box):
        advice = " Wrap it in gymnasium.wrappers.FlattenObservation." * (role == "observation")
        raise UsageError(
            f"The {role} space is a {type(space).__name__}, but must be a Box or Discrete.{advice}"
        )
    if role == "observation":
        return BoxSpace(space.shape, str(space.dtype))
    low, high = (tuple(map(float, bound.flat)) for bound in (space.low, space.high))
    return BoxSpace(space.shape, str(space.dtype), low, high)


def _inwards(bound: NDArray[np.float64], other: NDArray[np.float64]) -> NDArray[np.float32]:
    """The bound in float32, rounded towards the other so that clipped actions stay inside."""
    with np.errstate(over="ignore"):
        rounded = bound.astype(np.float32)
        outside = np.where(bound < other, rounded < bound, rounded > bound)
        return np.where(outside, np.nextafter(rounded, other.astype(np.float32)), rounded)
