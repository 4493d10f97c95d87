"""Objectives to maximise, one term for each step.

Sum the terms and divide by the number of episodes: the gradient is the estimate. It flows through
`log_probs` alone.
"""

from array_api_compat import array_namespace

from policygrad.estimators.arrays import Array, require_shapes, stop_gradient, where
from policygrad.estimators.credit import discounted_rewards


def score_function(log_probs: Array, weights: Array) -> Array:
    """w_t log π(a_t | s_t)."""
    require_shapes(log_probs=log_probs, weights=weights)
    return stop_gradient(weights) * log_probs


def probability_until_now(
    log_probs: Array, rewards: Array, valid: Array | None = None, *, gamma: float = 1.0
) -> Array:
    """γ^t r_t log π(x_{1:t}), the whole prefix's log-probability. Each column is one episode."""
    require_shapes(log_probs=log_probs, rewards=rewards, valid=valid)
    if valid is not None:
        log_probs = where(valid, log_probs, 0.0)
    prefixes = array_namespace(log_probs).cumulative_sum(log_probs, axis=0)
    return score_function(prefixes, discounted_rewards(rewards, valid, gamma=gamma))


def importance_ratio(log_probs: Array, old_log_probs: Array, weights: Array) -> Array:
    """w_t ρ_t, with ρ = π / π_old. At π = π_old it has the score function's gradient."""
    require_shapes(log_probs=log_probs, old_log_probs=old_log_probs, weights=weights)
    return stop_gradient(weights) * _ratio(log_probs, old_log_probs)


def clipped(log_probs: Array, old_log_probs: Array, weights: Array, *, clip_range: float) -> Array:
    """PPO's min(w_t ρ_t, w_t clip(ρ_t, 1 − ε, 1 + ε))."""
    require_shapes(log_probs=log_probs, old_log_probs=old_log_probs, weights=weights)
    ratio, weights = _ratio(log_probs, old_log_probs), stop_gradient(weights)
    ratio = where((weights > 0) & (ratio > 1 + clip_range), 1 + clip_range, ratio)
    ratio = where((weights < 0) & (ratio < 1 - clip_range), 1 - clip_range, ratio)
    return weights * ratio


def half_squared_error(predictions: Array, targets: Array) -> Array:
    """The critic's loss, to minimise. A bootstrapped target gets no gradient."""
    require_shapes(predictions=predictions, targets=targets)
    return 0.5 * (predictions - stop_gradient(targets)) ** 2


def _ratio(log_probs: Array, old_log_probs: Array) -> Array:
    return array_namespace(log_probs).exp(log_probs - stop_gradient(old_log_probs))
