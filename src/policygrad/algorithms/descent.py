"""Epochs of minibatch steps on one network. The policy and the critic each get their own."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from policygrad.algorithms.rows import Rows, shuffle_draws, sum_over
from policygrad.backend.compiler import precision

Network = TypeVar("Network")
Loss: TypeAlias = Callable[[Any, Any], tuple[Array, Array]]
"""From a network and n samples to n losses and a [k, n] array of diagnostics."""

_ADAM_EPSILON = 1e-5


class Descent(NamedTuple):
    optimizer: str
    learning_rate: Array | float
    max_grad_norm: float
    n_epochs: int
    batch_size: int | None
    chunk: int
    sharded: bool = False
    unit: Array | float = 1.0
    """The size of the loss's rewards, so that Adam's ε does not drown small ones."""


def _direction(optimizer: str, unit: Any = 1.0) -> optax.GradientTransformation:
    return (
        optax.scale_by_adam(eps=_ADAM_EPSILON * unit) if optimizer == "adam" else optax.identity()
    )


def start_optimizer(optimizer: str, network: Any) -> optax.OptState:
    return _direction(optimizer).init(ravel_pytree(network)[0])


def descend(
    descent: Descent,
    loss: Loss,
    network: Network,
    optimizer_state: optax.OptState,
    samples: Any,
    rows: Rows,
    key: Array,
) -> tuple[Network, optax.OptState, Array]:
    """Lower the mean loss over the rows. Also returns the mean diagnostics."""
    # On one flat vector, the optimiser is a few operations and not a few for each layer.
    parameters, unflatten = ravel_pytree(network)
    size = min(descent.batch_size or rows.index.size, rows.index.size)
    # A short last minibatch takes the same divisor, so every sample weighs the same.
    divisor = jnp.clip(rows.count, 1, size)
    draws = shuffle_draws(key, descent.n_epochs)

    def chunk_loss(network: Network, chunk: Rows) -> tuple[Array, Array]:
        losses, diagnostics = loss(network, chunk.take(samples))
        mask = chunk.mask()
        total = jnp.sum(jnp.where(mask, losses, 0.0)) / divisor
        return total, jnp.sum(jnp.where(mask[None], diagnostics, 0.0), axis=1)

    def step(minibatch: Rows, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        parameters, optimizer_state, totals = carry
        network = unflatten(parameters)
        gradient, diagnostics = sum_over(
            minibatch,
            lambda chunk: jax.grad(chunk_loss, has_aux=True)(network, chunk),
            descent.chunk,
            descent.sharded,
        )
        gradient = ravel_pytree(gradient)[0]
        norm = jnp.sqrt(jnp.vdot(gradient, gradient, precision=precision()))
        gradient *= jnp.minimum(1.0, descent.max_grad_norm / norm)
        direction, optimizer_state = _direction(descent.optimizer, descent.unit).update(
            gradient, optimizer_state
        )
        return parameters - descent.learning_rate * direction, optimizer_state, totals + diagnostics

    def epoch(number: Array, carry: tuple[Any, ...]) -> Any:
        if size == rows.index.size:
            return step(rows, carry)
        order = rows.shuffled(draws[number])
        return jax.lax.fori_loop(
            0, rows.parts(size), lambda part, carry: step(order.part(part, size), carry), carry
        )

    totals = jnp.zeros_like(jax.eval_shape(chunk_loss, network, rows)[1])
    parameters, optimizer_state, totals = jax.lax.fori_loop(
        0, descent.n_epochs, epoch, (parameters, optimizer_state, totals)
    )
    means = totals / (descent.n_epochs * jnp.maximum(rows.count, 1).astype(jnp.float32))
    return unflatten(parameters), optimizer_state, means
