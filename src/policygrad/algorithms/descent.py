"""Epochs of minibatch steps on one network. The policy and the critic each get their own."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias, cast

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from policygrad.algorithms.executor import Executor
from policygrad.algorithms.rows import Rows, shuffle_draws
from policygrad.backend import trees
from policygrad.backend.compiler import precision

Terms: TypeAlias = tuple[Array, dict[str, Array]]
"""A loss for each sample, and named diagnostics for each sample."""
Loss: TypeAlias = Callable[[Any, Any], Terms]

_ADAM_EPSILON = 1e-5
_KL_MARGIN = 1.5  # as in Stable-Baselines3, so that its values of target_kl carry over


class Descent(NamedTuple):
    optimizer: str | optax.GradientTransformation
    rate: Callable[[Array], Array | float]
    """The learning rate after that many steps. An Optax optimiser brings its own."""
    max_grad_norm: float
    n_epochs: int
    batch_size: int | None
    target_kl: float | None = None
    """The descent stops before the first minibatch whose `approx_kl` is well past this."""
    unit: Array | float = 1.0
    """The size of the loss's rewards, so that Adam's ε does not drown small ones."""


class Trained(NamedTuple):
    network: Any
    optimizer_state: optax.OptState
    steps: Array


class _Carry(NamedTuple):
    parameters: Array
    optimizer_state: optax.OptState
    totals: Array
    rows_seen: Any = None
    stopped: Any = None


def start_optimizer(optimizer: str | optax.GradientTransformation, network: Any) -> optax.OptState:
    if isinstance(optimizer, str):
        return _direction(optimizer).init(ravel_pytree(network)[0])
    return optimizer.init(trees.by_name(network))


def descend(
    descent: Descent,
    loss: Loss,
    start: Trained,
    samples: Any,
    rows: Rows,
    key: Array,
    executor: Executor,
) -> tuple[Trained, dict[str, Array]]:
    """Lower the mean loss over the rows. Also returns the means of the loss's diagnostics."""
    # On one flat vector, Adam is a few operations and not a few for each layer.
    parameters, unflatten = ravel_pytree(start.network)
    size = min(descent.batch_size or rows.index.size, rows.index.size)
    # A short last minibatch takes the same divisor, so every sample weighs the same.
    divisor, minibatches = jnp.clip(rows.count, 1, size), rows.parts(size)
    draws = shuffle_draws(key, descent.n_epochs)
    names = list(jax.eval_shape(lambda: loss(start.network, rows.take(samples)))[1])

    def mean_loss(network: Any, some: Rows) -> tuple[Array, Array]:
        losses, diagnostics = loss(network, some.take(samples))
        mask, stacked = some.mask(), jnp.stack([diagnostics[name] for name in names])
        total = jnp.sum(jnp.where(mask, losses, 0.0)) / divisor
        return total, jnp.sum(jnp.where(mask[None], stacked, 0.0), axis=1)

    def step(minibatch: Rows, number: Array, carry: _Carry) -> _Carry:
        network, slope = unflatten(carry.parameters), jax.grad(mean_loss, has_aux=True)
        gradient, sums = executor.sum_rows(lambda some: slope(network, some), minibatch)
        gradient = ravel_pytree(gradient)[0]
        norm = jnp.sqrt(jnp.vdot(gradient, gradient, precision=precision()))
        gradient *= jnp.minimum(1.0, descent.max_grad_norm / norm)
        parameters, state = _optimizer_step(
            descent, carry, gradient, start.steps + number, unflatten
        )
        if descent.target_kl is None:
            return _Carry(parameters, state, carry.totals + sums)
        stops = sums[names.index("approx_kl")] > _KL_MARGIN * descent.target_kl * minibatch.count
        parameters, state = jax.tree.map(partial(jnp.where, stops), carry[:2], (parameters, state))
        return _Carry(
            parameters, state, carry.totals + sums, carry.rows_seen + minibatch.count, stops
        )

    def epoch(number: Array, carry: _Carry) -> _Carry:
        if size == rows.index.size:
            return step(rows, number, carry)
        order, first = rows.shuffled(draws[number]), number * minibatches
        return _repeat(minibatches, lambda i, at: step(order.part(i, size), first + i, at), carry)

    carry = _Carry(parameters, start.optimizer_state, jnp.zeros(len(names), jnp.float32))
    if descent.target_kl is not None:
        carry = carry._replace(rows_seen=jnp.int32(0), stopped=jnp.bool(False))
    carry = _repeat(descent.n_epochs, epoch, carry)
    seen = descent.n_epochs * jnp.float32(rows.count) if carry.stopped is None else carry.rows_seen
    steps = start.steps + descent.n_epochs * minibatches
    means = dict(zip(names, carry.totals / jnp.maximum(seen, 1), strict=True))
    return Trained(unflatten(carry.parameters), carry.optimizer_state, steps), means


def _optimizer_step(
    descent: Descent, carry: _Carry, gradient: Array, number: Array, unflatten: Callable[..., Any]
) -> tuple[Array, optax.OptState]:
    if isinstance(descent.optimizer, str):
        optimizer = _direction(descent.optimizer, descent.unit)
        direction, state = optimizer.update(gradient, carry.optimizer_state)
        return carry.parameters - descent.rate(number) * direction, state
    # A user's optimiser sees each layer by name, since it may treat them differently.
    slopes, weights = (trees.by_name(unflatten(flat)) for flat in (gradient, carry.parameters))
    updates, state = descent.optimizer.update(slopes, carry.optimizer_state, weights)
    return carry.parameters + ravel_pytree([updates[name] for name in weights])[0], state


def _direction(optimizer: str, unit: Any = 1.0) -> optax.GradientTransformation:
    return (
        optax.scale_by_adam(eps=_ADAM_EPSILON * unit) if optimizer == "adam" else optax.identity()
    )


def _repeat(count: Any, body: Callable[[Any, _Carry], _Carry], carry: _Carry) -> _Carry:
    if carry.stopped is None:
        return cast(_Carry, jax.lax.fori_loop(0, count, body, carry))
    return jax.lax.while_loop(
        lambda at: (at[0] < count) & ~at[1].stopped, lambda at: (at[0] + 1, body(*at)), (0, carry)
    )[1]
