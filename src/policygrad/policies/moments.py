"""Running mean and variance."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


class Moments(eqx.Module):
    count: Array
    mean: Array
    variance: Array

    @staticmethod
    def empty(*shape: int) -> "Moments":
        """Until it has seen data, it standardises nothing."""
        start = np.float32(0), np.zeros(shape, np.float32), np.ones(shape, np.float32)
        return Moments(*jax.device_put(start))

    @staticmethod
    def of(samples: Array, valid: Array) -> "Moments":
        """Of the valid entries along axis 0."""
        count = jnp.sum(valid, dtype=jnp.float32)
        valid = valid.reshape(-1, *[1] * (samples.ndim - 1))

        def average(terms: Array) -> Array:
            return jnp.sum(jnp.where(valid, terms, 0.0), axis=0) / jnp.maximum(count, 1)

        # Measured from a sample, a constant's mean is exact, and its variance exactly 0.
        origin = samples[jnp.argmax(valid.ravel())]
        mean = origin + average(samples - origin[None])
        return Moments(count, mean, average((samples - mean[None]) ** 2))

    def merge(self, other: "Moments") -> "Moments":
        count = self.count + other.count
        share = other.count / jnp.maximum(count, 1)
        shift = other.mean - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * other.variance
        return Moments(count, self.mean + share * shift, variance)

    def standardize(self, samples: Array, floor: float = 0.0) -> Array:
        """A cell that has never varied becomes 0, since nothing was learned about it."""
        variance = self.variance + floor
        return (samples - self.mean[None]) * jnp.where(variance > 0, jax.lax.rsqrt(variance), 0)[
            None
        ]

    def root_mean_square(self) -> Array:
        """1 while every sample is 0, so it is always safe to divide by."""
        square = self.variance + self.mean**2
        return jnp.sqrt(jnp.where(square > 0, square, 1.0))
