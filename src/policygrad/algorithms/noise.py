"""The policy gradient's signal and noise during training, from groups of environment copies."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from policygrad.algorithms.descent import Descent, Loss
from policygrad.algorithms.rows import Rows, Spans
from policygrad.backend.compiler import on_cpu
from policygrad.policies.policy import Actor

_EPOCHS_FOR_ONE_READING = 24  # a reading costs about one epoch of the policy's descent
_MOST_GROUPS = 4
_MEMORY = 0.8
_CHUNK = 256


class GradientNoise(NamedTuple):
    """Decaying sums over the readings so far. One reading alone is too noisy to divide by."""

    updates: Array
    sums: Array
    """Of the signal ‖E ĝ‖², the noise Var ĝ, and that noise times the batch's steps."""

    @staticmethod
    def start() -> "GradientNoise":
        return GradientNoise(jnp.zeros((), jnp.int32), jnp.zeros(3, jnp.float32))

    def after(
        self,
        descent: Descent,
        loss: Loss,
        actor: Actor,
        samples: Any,
        valid: Array,
        steps: Array,
        chunk: int,
    ) -> "GradientNoise":
        """With this update counted, and its batch read if that is due."""
        if valid.shape[1] < 2:
            return self
        due = self.updates % math.ceil(_EPOCHS_FOR_ONE_READING / descent.n_epochs) == 0

        def with_reading(readings: Array, sums: Array) -> Array:
            most = _CHUNK if on_cpu() else -(-valid.size // _MOST_GROUPS)
            size = min(chunk, descent.batch_size or most, most)
            signal, noise = _read(loss, actor, samples, valid & (readings == 0), size)
            return _MEMORY * sums + jnp.stack([signal, noise, noise * steps])

        # Not `cond`, which runs both branches when seeds are vmapped. The count is used above so
        # that the reading is not lifted out of this loop.
        sums = jax.lax.fori_loop(0, due.astype(jnp.int32), with_reading, self.sums)
        return GradientNoise(self.updates + 1, sums)

    def metrics(self) -> dict[str, Array]:
        """The signal-to-noise ratio, and the batch size in steps at which it would be 1."""
        signal, noise, noise_of_a_step = self.sums
        ratio = jnp.where(noise > 0, jnp.maximum(signal, 0) / noise, jnp.nan)
        scale = jnp.where(signal > 0, noise_of_a_step / signal, jnp.nan)
        return {"gradient_snr": ratio, "noise_scale": scale}


def _read(loss: Loss, actor: Actor, samples: Any, valid: Array, chunk: int) -> tuple[Array, Array]:
    """The signal and the noise without bias, since the columns of a batch are independent."""
    columns = valid.shape[1]
    groups = min(_MOST_GROUPS, columns)
    width, count = columns // groups, jnp.maximum(jnp.sum(valid, dtype=jnp.float32), 1)
    cells, filled = (
        len(valid) * width,
        jnp.max(jnp.where(valid, jnp.arange(1, len(valid) + 1, dtype=jnp.int32)[:, None], 0))
        * width,
    )

    def chunk_loss(actor: Actor, places: Rows) -> Array:
        group, row, column = jnp.unravel_index(places.index, (groups, len(valid), width))
        rows = Rows(row * columns + group * width + column, places.count)
        losses, _ = loss(actor, rows.take(samples))
        counted = rows.mask() & rows.take(valid.ravel())
        return jnp.sum(jnp.where(counted, losses, 0.0)) * (columns / width) / count

    spans = Spans(cells * jnp.arange(groups, dtype=jnp.int32), jnp.full(groups, filled))
    estimates = spans.map_sums(
        lambda rows: ravel_pytree(jax.grad(chunk_loss)(actor, rows))[0], lambda sums: sums, chunk
    )
    # Between independent groups only the signal is left. Each group's own product has noise too.
    own = jnp.sum(estimates**2) / groups
    signal = (jnp.sum(estimates.sum(axis=0) ** 2) / groups - own) / (groups - 1)
    return signal, (own - signal) * width / columns
