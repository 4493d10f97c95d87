"""How an estimator's error falls with the batch size, and how many episodes it needs."""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property

from policygrad.stats import figures
from policygrad.stats.figures import Estimate
from policygrad.stats.tally import Summary

ALIGNMENT = 0.9
"""`episodes_needed` is the batch size at which m·g / (‖g‖ √(‖m‖² + variance)) reaches this."""

_TOLERANCE = 0.05
_CAUTION = 1.6  # stretches a 95% interval to three standard errors
_NO_NOISE = 1e30


@dataclass(frozen=True)
class Observed:
    summary: Summary
    """Of the estimates from batches of `size` episodes."""
    size: int
    pooled: Summary | None = None
    """Of those estimates, had the estimator seen `pool` episodes at a time."""
    pool: float = math.inf
    scales: bool = True
    """Whether other batch sizes follow from this."""


def alignment(summary: Summary, truth: Summary) -> float:
    """Between exact summaries."""
    length = math.sqrt((truth.mean @ truth.mean) * (summary.mean @ summary.mean + summary.variance))
    return float(summary.mean @ truth.mean / length) if length else 0.0


class BatchSizeLaw:
    """variance / ‖m‖² at batch size N is (1 + c / (N − 1)) / (N · ratio).

    c is 0 for independent episodes. The law is exact for the mean baselines, and stands in for
    other couplings between the two sizes that were seen.
    """

    def __init__(self, observed: Observed, truth: Summary, unbiased: bool) -> None:
        own, large = observed.summary, observed.pooled or observed.summary
        self._observed, self._own, self._large, self._truth = observed, own, large, truth
        self._unbiased = unbiased
        lengths = [float(summary.mean @ summary.mean) for summary in (own, large)]
        self._shrink = 1.0 if unbiased or not all(lengths) else math.sqrt(lengths[0] / lengths[1])

        near, far = own.variance / self._shrink**2, large.variance
        self._spread, self._coupling = far, 0.0
        if observed.size > 1 and near > far * (1 + 1e-6):
            slope = (near - far) / (1 / (observed.size - 1) - 1 / (observed.pool - 1))
            self._spread = max(far - slope / (observed.pool - 1), slope * 1e-12)
            self._coupling = slope / self._spread

    def mse(self, size: int, *, biased: bool) -> float:
        observed = self._observed
        # 1 at the size that was seen, and 0 at the pool's.
        nearness = (1 / size - 1 / observed.pool) / (1 / observed.size - 1 / observed.pool or 1)
        scale = 1 + nearness * (self._shrink - 1)
        variance = scale**2 * self._spread * observed.size * self._share(size)
        near, far = self._biases if biased else (0.0, 0.0)
        return variance + (far + nearness * (near - far)) ** 2

    def episodes_needed(self, fewest: int) -> Estimate:
        large, truth = self._large, self._truth
        # A mean that is known to be the reference is better taken from there than from noise.
        cosine = Estimate.exact(1.0) if self._unbiased else figures.cosine(large, truth)
        if truth.is_zero or large.is_zero or cosine.high <= ALIGNMENT:
            return Estimate.exact(math.inf)
        # As it would be with no coupling, and for one episode.
        ratio = figures.signal_to_noise(self._uncoupled(), truth if self._unbiased else None)
        ratio = Estimate(*(min(part / self._observed.size, _NO_NOISE) for part in ratio))
        if math.isnan(cosine.value + ratio.value):  # even a perfect direction would need this many
            return Estimate(math.nan, self._smallest(_allowance(ratio.high, 1.0), fewest), math.inf)

        shares = figures.propagate(_allowance, ratio, cosine)
        value, high, low = (self._smallest(share, fewest) for share in shares)

        def stays_near(size: float, side: int) -> bool:
            def aligned(ratio: float, cosine: float) -> float:
                return cosine * math.sqrt(ratio / (ratio + self._share(size)))

            at_size = figures.propagate(aligned, ratio, cosine)
            end = at_size.value + _CAUTION * (at_size[1 if side < 0 else 2] - at_size.value)
            return side * (end - ALIGNMENT) <= _TOLERANCE

        # A number is given only where the samples place its alignment close to the goal.
        settled = math.isfinite(value) and stays_near(value, -1)
        settled = settled and (value == fewest or stays_near(value - 1, 1))
        return Estimate(value if settled else math.nan, low, high)

    @cached_property
    def _biases(self) -> list[float]:
        return [math.sqrt((each - self._truth).signal) for each in (self._own, self._large)]

    def _uncoupled(self) -> Summary:
        large = self._large
        errors = large.variance_errors * (self._spread / large.variance if large.variance else 0.0)
        return dataclasses.replace(large, variance=self._spread, variance_errors=errors)

    def _share(self, size: float) -> float:
        return (1 + self._coupling / max(size - 1, 1)) / size

    def _smallest(self, share: float, fewest: int) -> float:
        """The least N whose `_share` is no more than this."""
        if share <= 0:
            return math.inf
        root = math.sqrt((share - 1) ** 2 + 4 * share * self._coupling)
        return float(max(math.ceil((share + 1 + root) / (2 * share) - 1e-9), fewest))


def _allowance(ratio: float, cosine: float) -> float:
    """The largest share of one episode's variance that leaves the alignment at its goal."""
    return ratio * ((max(cosine, 0.0) / ALIGNMENT) ** 2 - 1)
