"""What is found about one estimator, from the summary of its estimates and the reference."""

import math
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from policygrad.measuring.batch_size import BatchSizeLaw, Observed
from policygrad.stats import figures
from policygrad.stats.figures import Estimate
from policygrad.stats.tally import Floats, Summary

Method: TypeAlias = Literal["enumerated", "sampled"]
Verdict: TypeAlias = Literal["unbiased", "biased", "no bias found", "too few episodes to tell"]

_PLOTTED_SIZES = tuple(2**power for power in range(13))

_FALSE_ALARMS = 1e-4
_NEGLIGIBLE_BIAS = 0.1  # of ‖g‖²
_ROUNDING = 1e-11


@dataclass(frozen=True)
class Findings:
    """Of one estimator, at one batch size."""

    method: Method
    verdict: Verdict
    bias_sq: Estimate
    variance: Estimate
    mse: Estimate
    cosine: Estimate
    episodes_needed: Estimate
    """Infinite where no batch size is enough."""
    mse_by_episodes: dict[int, float] = field(repr=False)
    mean: Floats | None = field(default=None, repr=False)
    """In the shape of an MDP's logits."""
    cloud: Floats | None = field(default=None, repr=False)
    """Some estimates, in the plane of the reference and the main direction of noise."""


@dataclass(frozen=True)
class TargetFindings:
    """Of a value target at an episode's first step."""

    method: Method
    verdict: Verdict
    bias: Estimate
    bias_sq: Estimate
    variance: Estimate
    mse: Estimate


def judge(observed: Observed, truth: Summary, *, unbiased: bool, fewest: int) -> Findings:
    summary = observed.summary
    verdict, bias_sq = _bias(summary, truth, float(truth.mean @ truth.mean))
    variance, mse = figures.variance(summary), figures.mse(summary, truth)
    if summary.is_exact and variance.value <= _ROUNDING * (summary.mean @ summary.mean):
        variance, mse = Estimate.exact(0.0), bias_sq
    cosine = figures.cosine(summary, truth)
    law = BatchSizeLaw(observed, truth, unbiased)
    sizes = [size for size in _PLOTTED_SIZES if size >= fewest]
    return Findings(
        _method(summary),
        verdict,
        bias_sq,
        variance,
        mse,
        Estimate.exact(math.nan) if truth.is_zero or summary.is_zero else cosine,
        law.episodes_needed(fewest),
        {size: law.mse(size, biased=verdict == "biased") for size in sizes},
    )


def judge_target(errors: Summary, truth: Summary, scale: float) -> TargetFindings:
    verdict, bias_sq = _bias(errors, truth, scale)
    bias = Estimate.exact(0.0) if verdict == "unbiased" else figures.difference(errors, truth)
    spread, mse = figures.variance(errors), figures.mse(errors, truth)
    return TargetFindings(_method(errors), verdict, bias, bias_sq, spread, mse)


def _method(summary: Summary) -> Method:
    return "enumerated" if summary.is_exact else "sampled"


def _bias(summary: Summary, truth: Summary, scale: float) -> tuple[Verdict, Estimate]:
    bias_sq = figures.squared_distance(summary, truth)
    rounding = _ROUNDING * (scale + _ROUNDING**0.5 * summary.variance)
    if summary.is_exact:
        return (
            ("biased", bias_sq) if bias_sq.value > rounding else ("unbiased", Estimate.exact(0.0))
        )
    if bias_sq.value <= rounding:
        bias_sq = bias_sq._replace(low=0.0)
    elif figures.differs(summary, truth, chance=_FALSE_ALARMS):
        return "biased", bias_sq
    small = bias_sq.high <= _NEGLIGIBLE_BIAS * scale
    return ("no bias found" if small else "too few episodes to tell"), bias_sq
