"""What is logged of each update."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from policygrad.algorithms.experience import Experience
from policygrad.backend.jit import unrolling

METRICS = (
    "batch_steps",
    "episodes",
    "episode_return",
    "episode_length",
    "learning_rate",
    "entropy",
    "approx_kl",
    "clip_fraction",
    "gradient_snr",
    "noise_scale",
    "value_loss",
    "explained_variance",
)
"""The columns of the training log. NaN stands for "none this time"."""


def running_returns(experience: Experience, carried: Array, gamma: float) -> tuple[Array, Array]:
    """What to carry into the next batch, [2, N], and each episode's sums so far, [T, 2, N].

    Sum 0 is the plain return, for the log. Sum 1 is x ← γx + r, whose size sets the return scale.
    """
    discounts = jnp.stack([1.0, gamma])[:, None]

    def add(so_far: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        reward, ended = row
        total = discounts * so_far + reward[None]
        return jnp.where(ended[None], 0.0, total), total

    return jax.lax.scan(add, carried, (experience.reward, experience.ended), unroll=unrolling(32))


def episode_metrics(experience: Experience, returns: Array) -> dict[str, Any]:
    finished, lengths = experience.valid & experience.ended, experience.step + 1.0
    if experience.report is not None:
        totals, recorded = experience.report[..., 0], experience.report[..., 1]
        finished &= recorded >= 0
        returns = jnp.where(recorded > 0, totals, returns)
        lengths = jnp.where(recorded > 0, recorded, lengths)
    return {
        "batch_steps": jnp.sum(experience.valid),
        "episodes": jnp.sum(finished),
        "episode_return": jnp.mean(returns, where=finished),
        "episode_length": jnp.mean(lengths, where=finished),
    }


def explained_variance(predictions: Array, targets: Array, valid: Array) -> Array:
    variance = jnp.var(targets, where=valid)
    explained = 1 - jnp.var(targets - predictions, where=valid) / variance
    return jnp.where(variance > 0, explained, jnp.nan)
