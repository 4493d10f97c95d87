"""The policy's and the critic's losses, one term for each sample, with diagnostics beside them."""

import jax.numpy as jnp
from jax import Array

from policygrad import estimators
from policygrad.algorithms.samples import Samples
from policygrad.config.algorithm import Algorithm
from policygrad.policies.critics import Critic
from policygrad.policies.policy import Actor


def actor_loss(
    algorithm: Algorithm, gain: Array | float, actor: Actor, samples: Samples
) -> tuple[Array, Array]:
    """Diagnostics: entropy, KL from the collecting policy, and whether the ratio is clipped."""
    old_log_probs, weights = samples.old_log_prob, samples.signal
    distribution = samples.distribution(actor)
    log_probs, entropy = distribution.log_prob(samples.action), distribution.entropy()
    if samples.valid is not None:  # a ratio on padding could overflow, and spoil the gradient
        log_probs = jnp.where(samples.valid, log_probs, old_log_probs)
    if algorithm.objective == "score":
        objective = estimators.score_function(log_probs, weights)
    elif algorithm.objective == "ratio":
        objective = estimators.importance_ratio(log_probs, old_log_probs, weights)
    else:
        objective = estimators.clipped(
            log_probs, old_log_probs, weights, clip_range=algorithm.clip_range
        )
    log_ratio = log_probs - old_log_probs
    change = jnp.exp(log_ratio) - 1
    diagnostics = jnp.stack([entropy, change - log_ratio, abs(change) > algorithm.clip_range])
    losses = -gain * (objective + algorithm.ent_coef * entropy)
    return samples.total(losses), samples.total(diagnostics.astype(jnp.float32))


def critic_loss(critic: Critic, samples: Samples) -> tuple[Array, Array]:
    errors = estimators.half_squared_error(critic(samples.inputs, samples.action), samples.signal)
    return errors, errors[None]
