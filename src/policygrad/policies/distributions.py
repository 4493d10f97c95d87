"""Action distributions. Sampling takes its noise from outside, so it can be drawn in bulk."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Categorical(NamedTuple):
    logits: Array

    def sample(self, gumbel_noise: Array) -> Array:
        return jnp.argmax(self.logits + gumbel_noise, axis=-1)

    def mode(self) -> Array:
        return jnp.argmax(self.logits, axis=-1)

    def log_prob(self, action: Array) -> Array:
        return pick(jax.nn.log_softmax(self.logits), action)

    def entropy(self) -> Array:
        log_probs = jax.nn.log_softmax(self.logits)
        return -jnp.sum(jnp.exp(log_probs) * log_probs, axis=-1)


class Gaussian(NamedTuple):
    mean: Array
    log_std: Array

    def sample(self, normal_noise: Array) -> Array:
        return self.mean + jnp.exp(self.log_std) * normal_noise

    def mode(self) -> Array:
        return self.mean

    def log_prob(self, action: Array) -> Array:
        deviations = (action - self.mean) * jnp.exp(-self.log_std)
        return jnp.sum(-0.5 * deviations**2 - self.log_std - _LOG_ROOT_TWO_PI, axis=-1)

    def entropy(self) -> Array:
        return jnp.sum(self.log_std + 0.5 + _LOG_ROOT_TWO_PI, axis=-1)


def pick(table: Array, action: Array) -> Array:
    """Each row's entry for its action. A mask, since a gather's gradient is a slow scatter."""
    chosen = jax.nn.one_hot(action, table.shape[-1], dtype=bool)
    return jnp.sum(jnp.where(chosen, table, 0.0), axis=-1)
