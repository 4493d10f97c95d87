"""Bias, variance and mean squared error of any estimator, from independent samples of it.

`samples` has one estimate in each row: a number, or an array of any shape. Each function returns a
`Estimate`, which is a value with its 95% confidence interval.
"""

import numpy as np
from numpy.typing import ArrayLike

from policygrad.errors import UsageError
from policygrad.stats import figures
from policygrad.stats.figures import Estimate
from policygrad.stats.tally import Summary, Tally

__all__ = ["Estimate", "bias", "bias_sq", "interquartile_mean", "mse", "variance"]
_RESAMPLES = 2000


def bias(samples: ArrayLike, truth: float) -> Estimate:
    """E[x] − truth, where each estimate is one number."""
    summary, known = _summaries(samples, truth)
    if summary.mean.size > 1:
        raise UsageError("bias takes one number for each sample. For arrays, use bias_sq.")
    return figures.difference(summary, known)


def bias_sq(samples: ArrayLike, truth: ArrayLike) -> Estimate:
    """‖E[x] − truth‖², less what the noise in the samples' mean adds to it."""
    return figures.squared_distance(*_summaries(samples, truth))


def variance(samples: ArrayLike) -> Estimate:
    """E‖x − E[x]‖²: the trace of the covariance."""
    return figures.variance(_summaries(samples, 0.0)[0])


def mse(samples: ArrayLike, truth: ArrayLike) -> Estimate:
    """E‖x − truth‖², which is `variance` + `bias_sq`."""
    return figures.mse(*_summaries(samples, truth))


def interquartile_mean(scores: ArrayLike) -> Estimate:
    """The mean of the middle half, with a percentile bootstrap's interval. One score gives none."""
    values = np.ravel(scores).astype(np.float64)
    if not len(values):
        raise UsageError("There are no scores.")
    # A score on a quartile counts in part, so that any number of them is treated alike.
    weights = 2 * np.diff(np.clip(np.linspace(0, 1, len(values) + 1), 0.25, 0.75))
    if len(values) == 1:
        return Estimate(float(values[0]), -np.inf, np.inf)
    resampled = np.random.default_rng(0).choice(values, (_RESAMPLES, len(values)))
    low, high = np.quantile(np.sort(resampled) @ weights, [0.025, 0.975])
    return Estimate(float(np.sort(values) @ weights), float(low), float(high))


def _summaries(samples: ArrayLike, truth: ArrayLike) -> tuple[Summary, Summary]:
    rows, known = np.asarray(samples, np.float64), np.asarray(truth, np.float64)
    if rows.ndim == 0 or len(rows) < 3 or not rows.size:
        raise UsageError("An interval needs 3 samples or more, one in each row.")
    if known.shape not in ((), rows.shape[1:]):
        raise UsageError(f"truth has shape {known.shape}, but a sample has {rows.shape[1:]}.")
    if not (np.isfinite(rows).all() and np.isfinite(known).all()):
        raise UsageError("The samples and the truth must be finite.")
    tally = Tally()
    tally.add(rows)
    return tally.summary(), Summary.exact(np.broadcast_to(known, rows.shape[1:]))
