"""Baselines taken from a batch. Episodes lie along the last axis."""

from array_api_compat import array_namespace

from policygrad.errors import UsageError
from policygrad.estimators.arrays import Array, where


def leave_one_out_mean(credit: Array, weights: Array | None = None) -> Array:
    """b_i = Σ_{j≠i} w_j c_j / Σ_{j≠i} w_j, and 0 where the others have no weight.

    `credit` has shape [..., N], and `weights` [N] or the same.
    """
    if credit.shape[-1] < 2:
        raise UsageError("A leave-one-out baseline needs at least 2 episodes in a batch.")
    xp = array_namespace(credit)
    credit = credit * 1.0
    if weights is None:
        return _sum_of_others(credit) / (credit.shape[-1] - 1)
    weights = xp.reshape(weights, (1,) * (credit.ndim - weights.ndim) + tuple(weights.shape))
    total = _sum_of_others(weights * 1.0)
    return _sum_of_others(weights * credit) / where(total > 0, total, 1.0)


def optimal_baseline(credit: Array, score_norms: Array) -> Array:
    """b = E[‖U‖² R] / E[‖U‖²] over the other episodes. `score_norms` [N] holds each ‖U‖²."""
    return leave_one_out_mean(credit, score_norms)


def _sum_of_others(array: Array) -> Array:
    # Not total − own: one huge term would round the others away, and leak into its own baseline.
    xp = array_namespace(array)

    def sum_before(terms: Array) -> Array:
        return xp.cumulative_sum(terms[..., :-1], axis=-1, include_initial=True)

    return sum_before(array) + xp.flip(sum_before(xp.flip(array, axis=-1)), axis=-1)
