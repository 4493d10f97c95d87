"""What is logged of each update."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from policygrad.algorithms.experience import Experience
from policygrad.algorithms.noise import GradientNoise
from policygrad.backend.jit import unrolling


class Metrics(NamedTuple):
    """One row of the training log. NaN stands for "none this time"."""

    batch_steps: Any
    episodes: Any
    episode_return: Any
    episode_length: Any
    learning_rate: Any
    entropy: Any
    approx_kl: Any
    clip_fraction: Any
    gradient_snr: Any
    noise_scale: Any
    value_loss: Any = jnp.nan
    explained_variance: Any = jnp.nan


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


def summarize(
    experience: Experience,
    returns: Array,
    learning_rate: Array | float,
    diagnostics: Array,
    noise: GradientNoise,
) -> Metrics:
    finished, lengths = experience.valid & experience.ended, experience.step + 1.0
    if experience.report is not None:
        totals, recorded = experience.report[..., 0], experience.report[..., 1]
        finished &= recorded >= 0
        returns = jnp.where(recorded > 0, totals, returns)
        lengths = jnp.where(recorded > 0, recorded, lengths)
    entropy, approx_kl, clip_fraction = diagnostics
    gradient_snr, noise_scale = noise.figures()
    return Metrics(
        batch_steps=jnp.sum(experience.valid),
        episodes=jnp.sum(finished),
        episode_return=jnp.mean(returns, where=finished),
        episode_length=jnp.mean(lengths, where=finished),
        learning_rate=learning_rate,
        entropy=entropy,
        approx_kl=approx_kl,
        clip_fraction=clip_fraction,
        gradient_snr=gradient_snr,
        noise_scale=noise_scale,
    )


def explained_variance(predictions: Array, targets: Array, valid: Array) -> Array:
    variance = jnp.var(targets, where=valid)
    explained = 1 - jnp.var(targets - predictions, where=valid) / variance
    return jnp.where(variance > 0, explained, jnp.nan)
