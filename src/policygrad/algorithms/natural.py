"""The natural gradient, as TRPO takes it: the longest step whose KL stays within a limit."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.scipy.sparse.linalg import cg

from policygrad.algorithms.descent import Loss, Terms
from policygrad.algorithms.executor import Executor
from policygrad.algorithms.rows import Rows, shuffle_draws
from policygrad.algorithms.samples import Samples
from policygrad.policies.policy import Actor

_CG_STEPS, _DAMPING = 15, 0.1
_CURVATURE_ROWS = 2048
_SHRINK, _MOST_TRIES = 0.8, 10


def natural_step(
    loss: Loss,
    actor: Actor,
    samples: Samples,
    rows: Rows,
    limit: Array | float,
    key: Array,
    executor: Executor,
) -> tuple[Actor, dict[str, Array]]:
    """`limit` is on a sample's mean KL. Also returns the mean diagnostics after the step."""
    (start, unflatten), chunk = ravel_pytree(actor), executor.chunk

    def losses(parameters: Array, part: Samples) -> Terms:
        return loss(unflatten(parameters), part)

    def divergences(parameters: Array, part: Samples) -> Array:
        return part.total(part.distribution(actor).kl(part.distribution(unflatten(parameters))))

    def share(terms: Callable[..., Any], parameters: Array, part: Rows, count: Array) -> Any:
        """The part's share of the mean over that many rows."""

        def of(each: Array) -> Array:
            counted = jnp.broadcast_to(part.mask(), each.shape)
            return jnp.sum(each, axis=-1, where=counted) / jnp.maximum(count, 1)

        return jax.tree.map(of, terms(parameters, part.take(samples)))

    slope = jax.value_and_grad(lambda at, part: share(losses, at, part, rows.count)[0])
    before, gradient = executor.sum_rows(lambda part: slope(start, part), rows)

    # Some rows are enough for the curvature, since the search below sees them all.
    some, most = rows, min(chunk, _CURVATURE_ROWS)
    if rows.index.size > most:
        some = rows.shuffled(shuffle_draws(key, 1)[0]).part(0, most)
    _, fisher = jax.linearize(jax.grad(lambda at: share(divergences, at, some, some.count)), start)

    def damped(vector: Array) -> Any:
        return fisher(vector) + _DAMPING * vector

    direction = cg(damped, gradient, maxiter=_CG_STEPS)[0]
    length = jnp.sum(direction * gradient)  # which conjugate gradients keep equal to dᵀFd
    whole = direction * jnp.where(length > 0, jnp.sqrt(2 * limit / length), 0.0)

    def attempt(last: tuple[Any, ...]) -> tuple[Any, ...]:
        tries = last[0] + 1
        # When no try succeeds, the policy stays.
        moved = start - jnp.where(tries > _MOST_TRIES, 0.0, _SHRINK ** (tries - 1.0) * whole)
        (after, diagnostics), kl = executor.sum_rows(
            lambda part: [share(terms, moved, part, rows.count) for terms in (losses, divergences)],
            rows,
        )
        return tries, (tries > _MOST_TRIES) | ((after < before) & (kl <= limit)), moved, diagnostics

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(attempt, (0,))[-1])
    *_, moved, diagnostics = jax.lax.while_loop(
        lambda at: ~at[1], attempt, (0, False, start, blank)
    )
    # A gradient that is not finite must show in the weights, and not pass for a refused step.
    return unflatten(jnp.where(jnp.isfinite(length), moved, jnp.nan)), diagnostics
