"""Figures with 95% confidence intervals, from summaries of samples."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from policygrad.stats.tally import Summary

_TAIL = 0.025
_FEWEST_DEGREES = 1.5


class Estimate(NamedTuple):
    """A value and its 95% confidence interval. The value is NaN where the samples cannot tell."""

    value: float
    low: float
    high: float

    @staticmethod
    def exact(value: float) -> "Estimate":
        return Estimate(value, value, value)

    def __float__(self) -> float:
        return float(self.value)


def difference(summary: Summary, truth: Summary) -> Estimate:
    """Between two means that are single numbers."""
    gap = summary - truth
    value = gap.mean.item()
    reach = _quantile(gap.freedom) * math.sqrt(gap.noise) if _telling(gap) else math.inf
    return Estimate(value, value - reach, value + reach)


def variance(summary: Summary) -> Estimate:
    return _positive(summary.variance, float(np.linalg.norm(summary.variance_errors)), summary)


def mse(summary: Summary, truth: Summary) -> Estimate:
    gap = summary - truth
    errors = 2 * gap.mean_errors @ gap.mean
    errors[: len(summary.variance_errors)] += summary.variance_errors
    return _positive(summary.variance + gap.signal, float(np.linalg.norm(errors)), gap)


def squared_distance(summary: Summary, truth: Summary) -> Estimate:
    """Between two means. Noise lengthens a distance, so its share is taken off."""
    return squared_length(summary - truth)


def squared_length(summary: Summary) -> Estimate:
    value, seen, noise = summary.signal, float(summary.mean @ summary.mean), summary.noise
    if not _telling(summary):
        return Estimate(value, 0.0, math.inf)
    if noise <= 1e-24 * seen:
        return _blurred(Estimate.exact(value), summary.blur)
    limit = _length_limit(summary)
    # No upper limit goes below `least`. There only the lower limit can miss, so it gets all 5%.
    least = limit(noise, _TAIL)
    low = max(limit(seen, 1 - _TAIL), min(limit(seen, 1 - 2 * _TAIL), least))
    return _blurred(Estimate(value, low, max(limit(seen, _TAIL), least)), summary.blur)


def differs(summary: Summary, truth: Summary, *, chance: float) -> bool:
    """Whether equal means would be seen this far apart with less than the given chance."""
    gap = summary - truth
    seen = float(gap.mean @ gap.mean)
    if not _telling(gap) or seen <= gap.noise:
        return False
    return gap.noise <= 1e-24 * seen or _length_limit(gap)(seen, 1 - chance) > 0


def cosine(summary: Summary, truth: Summary) -> Estimate:
    """Between two means, from the distance between their directions."""
    mine, true = _direction(summary), _direction(truth)
    if mine is None or true is None:
        return Estimate(math.nan, -1.0, 1.0)
    value, high, low = (max(1 - part / 2, -1.0) for part in squared_distance(mine, true))
    return Estimate(value, low, high)


def signal_to_noise(summary: Summary, truth: Summary | None = None) -> Estimate:
    """‖mean‖² / variance. Where the mean is known to be `truth`, its length is taken from there."""
    source = truth or summary
    signal, spread = squared_length(source), variance(summary)
    if math.isinf(signal.high + spread.high):
        return Estimate(math.nan, 0.0, math.inf)
    if not spread.value:
        return Estimate.exact(math.inf)
    ratio = propagate(lambda top, bottom: top / bottom, signal, spread)
    if truth is None and summary.noise and _direction(summary) is not None:
        # Large samples raise both parts at once, so their errors partly cancel.
        errors = summary.mean_errors @ summary.mean / signal.value
        errors -= summary.variance_errors / spread.value / 2
        reach = _quantile(summary.freedom) * math.hypot(*errors, summary.blur)
        ratio = Estimate(*(ratio.value * max(1 + side * reach, 0) ** 2 for side in (0, -1, 1)))
    return ratio._replace(low=max(ratio.low, 0.0))


def propagate(function: Callable[..., float], *figures: Estimate) -> Estimate:
    """A function of independent figures, which moves one way with each of them."""
    values = [figure.value for figure in figures]
    centre = function(*values)
    shifts = np.array(
        [
            [function(*values[:place], end, *values[place + 1 :]) - centre for end in figure[1:]]
            for place, figure in enumerate(figures)
        ]
    )
    down, up = math.hypot(*shifts.min(axis=1)), math.hypot(*shifts.max(axis=1))
    return Estimate(centre, centre - down, centre + up)


def _telling(summary: Summary) -> bool:
    return summary.freedom >= _FEWEST_DEGREES


def _quantile(freedom: float, level: float = 1 - _TAIL) -> float:
    return float(special.stdtrit(freedom, level))


def _positive(value: float, error: float, summary: Summary) -> Estimate:
    """An interval that is even on a log scale."""
    if not _telling(summary):
        return Estimate(value, 0.0, math.inf)
    factor = math.exp(min(_quantile(summary.freedom) * error / value, 50)) if value else 1.0
    return _blurred(Estimate(value, value / factor, value * factor), summary.blur)


def _blurred(figure: Estimate, blur: float) -> Estimate:
    value, low, high = figure
    reach = _quantile(math.inf) * blur * value
    low = max(value - math.hypot(value - low, reach), 0.0)
    return Estimate(value, low, value + math.hypot(high - value, reach))


def _length_limit(summary: Summary) -> Callable[[float, float], float]:
    """A function giving the true ‖mean‖² under which `seen` is the `level` quantile, or else 0.

    With errors of covariance Σ, the seen ‖mean‖² has mean β + tr Σ and variance 4 μᵀΣμ + 2 tr Σ².
    It is taken to follow the gamma distribution with those moments. Units here are tr Σ.
    """
    errors, noise, freedom = summary.mean_errors, summary.noise, summary.freedom
    gram = errors @ errors.T / noise
    squares = 1.0
    if freedom > 3:  # the sample's own tr Σ² is too large, by about 1 / freedom
        unbiased = (np.vdot(gram, gram) - 1 / freedom) * freedom**2 / (freedom - 1) / (freedom + 2)
        squares = float(np.clip(unbiased, 0.1 / freedom, 1.0))
    length = float(summary.mean @ summary.mean)
    along = float(np.sum((errors @ summary.mean) ** 2)) / length / noise if length else squares

    def limit(seen: float, level: float) -> float:
        # Σ is itself estimated, so the tail is made as far out as Student's.
        tail = max(float(special.ndtr(-abs(_quantile(freedom, level)))), 1e-300)
        inverse = special.gammainccinv if level > 0.5 else special.gammaincinv

        def excess(true: float) -> float:
            scale = (4 * true * along + 2 * squares) / (true + 1)
            return float(scale * inverse((true + 1) / scale, tail)) - seen / noise

        if excess(0.0) >= 0:
            return 0.0
        return noise * float(optimize.brentq(excess, 0.0, 4 * seen / noise + 1e4))

    return limit


def _direction(summary: Summary) -> Summary | None:
    """The unit vector along the mean, unless noise may have set it."""
    mean, errors = summary.mean, summary.mean_errors
    seen = float(mean @ mean)
    if not _telling(summary) or seen <= 4 * summary.noise:
        return None
    along = errors @ mean / seen
    if np.linalg.norm(along) > 1 / 5:  # the length is within five standard errors of 0
        return None
    across = errors - np.outer(along, mean)
    length = math.sqrt(seen - np.vdot(across, across))
    return dataclasses.replace(summary, mean=mean / length, mean_errors=across / length)
