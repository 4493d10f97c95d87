"""Gives the estimator what it needs: a critic's values, and each episode's score norm."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from policygrad.algorithms.executor import Executor
from policygrad.algorithms.experience import Experience
from policygrad.algorithms.rows import Rows, Spans
from policygrad.algorithms.samples import Samples, for_policy
from policygrad.config.algorithm import Algorithm
from policygrad.estimators import Batch, lambda_return
from policygrad.estimators.arrays import shift_up
from policygrad.policies.critics import ScaledCritic
from policygrad.policies.policy import Actor, Policy

_SMALL_CHUNK, _FEWEST_ROWS = 64, 16


class Values(NamedTuple):
    """The fields of a `Batch` that come from a critic."""

    values: Any
    next_values: Any
    q_values: Any = None


def make_batch(
    experience: Experience,
    policy: Policy,
    critic: ScaledCritic | None,
    algorithm: Algorithm,
    key: Array,
    executor: Executor,
) -> Batch:
    batch = Batch(
        experience.reward,
        experience.terminated,
        experience.truncated,
        experience.valid,
        experience.step,
        gamma=algorithm.gamma,
        gae_lambda=algorithm.gae_lambda,
        td_steps=algorithm.td_steps,
    )
    if algorithm.estimator.baseline.score_norms:
        steps = Samples.of(policy, experience.flat(), None)
        samples, present = for_policy(steps, experience, len(experience.valid))
        lengths = jnp.sum(present, axis=0, dtype=jnp.int32)
        columns = Spans(jnp.arange(lengths.size, dtype=jnp.int32), lengths, lengths.size)
        batch = batch._replace(score_norms=score_norms(policy.actor, samples, columns))
    if critic is None:
        return batch
    values = critic_values(experience, policy, critic, key, executor)
    return batch._replace(**values._asdict())


def critic_values(
    experience: Experience,
    policy: Policy,
    scaled: ScaledCritic,
    key: Array,
    executor: Executor,
) -> Values:
    critic, return_scale = scaled
    flat, shape = experience.flat(), experience.valid.shape
    steps = executor.rows(flat.valid)

    def state_values(seen: Any, wanted: Rows, key: Array, executor: Executor) -> Array:
        def evaluate(rows: Rows) -> Array:
            return critic.state_value(
                policy.inputs(*rows.take(seen)),
                policy.actor,
                jax.random.fold_in(key, rows.index[0]),
            )

        return return_scale * executor.map_rows(evaluate, wanted).reshape(shape)

    def action_values(rows: Rows) -> Array:
        return critic(policy.inputs(*rows.take(flat.seen)), rows.take(flat.action))

    keys = jax.random.split(key)
    values = state_values(flat.seen, steps, keys[0], executor)
    # A successor's value is the next row's, unless a time limit or the rollout's end came between.
    follows = shift_up(experience.valid, 1) & ~experience.ended
    cut = experience.valid & ~follows & ~experience.terminated
    few = Executor(min(max(2 * shape[1], _FEWEST_ROWS), executor.chunk))
    cut_values = state_values(flat.seen_next, Rows.where(cut.ravel()), keys[1], few)
    q_values = None
    if scaled.kind == "q":
        q_values = return_scale * executor.map_rows(action_values, steps).reshape(shape)
    return Values(values, jnp.where(follows, shift_up(values, 1), cut_values), q_values)


def value_targets(batch: Batch, algorithm: Algorithm) -> Array:
    """Monte Carlo and TD targets are the two ends of the λ-return."""
    gae_lambda = {"mc": 1.0, "td": 0.0, "lambda": algorithm.gae_lambda}[algorithm.value_target]
    if algorithm.estimator.credit.monte_carlo:
        batch = batch._replace(terminated=batch.terminated | batch.truncated)
    targets: Array = lambda_return(batch._replace(gae_lambda=gae_lambda))
    return targets


def score_norms(actor: Actor, samples: Samples, episodes: Spans) -> Array:
    """‖Σ_t ∇log π(a_t | s_t)‖² of each episode. One gradient is held at a time."""

    def log_prob(actor: Actor, rows: Rows) -> Array:
        chunk: Samples = rows.take(samples)
        log_probs = chunk.total(chunk.distribution(actor).log_prob(chunk.action))
        return jnp.sum(jnp.where(rows.mask(), log_probs, 0.0))

    return episodes.map_sums(
        partial(jax.grad(log_prob), actor),
        lambda score: jnp.sum(ravel_pytree(score)[0] ** 2),
        _SMALL_CHUNK if samples.valid is None else 1,
    )
