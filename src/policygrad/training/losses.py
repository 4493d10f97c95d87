"""The policy's and the critic's losses, one term for each sample, with diagnostics beside them."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from policygrad import estimators
from policygrad.algorithms import Algorithm
from policygrad.policies.critics import Critic
from policygrad.policies.policy import Actor


class Samples(NamedTuple):
    features: Array
    action: Array
    old_log_prob: Array
    signal: Array
    """The estimator's weight for the policy, and the value target for the critic."""


def actor_loss(
    algorithm: Algorithm, gain: Array | float, actor: Actor, samples: Samples
) -> tuple[Array, Array]:
    """Diagnostics: entropy, KL from the collecting policy, and whether the ratio is clipped."""
    features, actions, old_log_probs, weights = samples
    distribution = actor(features)
    log_probs, entropy = distribution.log_prob(actions), distribution.entropy()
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
    return -gain * (objective + algorithm.ent_coef * entropy), diagnostics


def critic_loss(critic: Critic, samples: Samples) -> tuple[Array, Array]:
    errors = estimators.half_squared_error(critic(samples.features, samples.action), samples.signal)
    return errors, errors[None]
