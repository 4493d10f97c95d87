"""Picks an estimator, a λ and a batch size from a measurement."""

import math
from typing import NamedTuple

from policygrad.config.measure import EXACT_RUNGS
from policygrad.estimators import LADDER
from policygrad.measuring.findings import Findings
from policygrad.measuring.results import EnvironmentResults

_NOT_FOR_TRAINING = {*EXACT_RUNGS, *(name for name in LADDER if LADDER[name].unbiased == "never")}


class Recommendation(NamedTuple):
    estimator: str
    gae_lambda: float | None
    episodes: int


def recommend(measured: EnvironmentResults, *, monte_carlo: bool = False) -> Recommendation | None:
    """What surely needs the fewest episodes, and of those, what has the least error."""
    options: list[tuple[str, float | None, Findings]]
    options = [(name, None, found) for name, found in measured.estimators.items() if name != "gae"]
    if "gae" in measured.estimators:
        options += [("gae", value, found) for value, found in measured.lambdas.items()]
    usable = [
        (name, value, found)
        for name, value, found in options
        if name not in _NOT_FOR_TRAINING
        and math.isfinite(found.episodes_needed.high)
        and not (monte_carlo and (name not in LADDER or LADDER[name].unbiased != "always"))
    ]
    if not usable:
        return None
    # Rounded, so that of two estimators that are the same, the one listed first wins.
    name, value, found = min(
        usable, key=lambda each: (each[2].episodes_needed.high, float(f"{each[2].mse.value:.4g}"))
    )
    needed = found.episodes_needed
    return Recommendation(
        name, value, int(needed.high if math.isnan(needed.value) else needed.value)
    )
