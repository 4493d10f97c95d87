"""Which probes one measurement runs: the estimators asked for, and those that its plots need."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

from policygrad.config.algorithm import Algorithm
from policygrad.config.measure import EXACT_RUNGS, RUNGS
from policygrad.errors import UsageError
from policygrad.estimators import CREDITS, LADDER, Estimator, constant
from policygrad.measuring.exact import Exact
from policygrad.measuring.probes import Probe

_LAMBDAS = (0.0, 0.5, 0.8, 0.9, 0.95, 0.99, 1.0)
_TARGET_CREDITS = {"mc": "reward-to-go", "lambda": "lambda", "n-step": "n-step", "td": "td"}


@dataclass(frozen=True)
class Lineup:
    estimators: dict[str, Probe]
    lambdas: dict[float, Probe]
    constant: Probe
    """The total return less a constant that is near the best one."""
    value_targets: dict[str, Probe]

    @property
    def gradient_probes(self) -> list[Probe]:
        probes = [*self.estimators.values(), *self.lambdas.values(), self.constant]
        return list(dict.fromkeys(probes))


def choose(
    wanted: Mapping[str, Estimator] | None, exact: Exact | None, episodes: int
) -> dict[str, Estimator]:
    """The estimators asked for, if they all apply, or else all that do."""

    def obstacle(name: str, estimator: Estimator) -> str | None:
        if name in EXACT_RUNGS and exact is None:
            return "needs a finite problem with a transition table"
        if name == "optimal-baseline-exact":
            known = exact is not None and exact.optimal_baseline is not None
            return None if known else "cannot be worked out for so large a problem"
        if episodes < (fewest := estimator.baseline.min_episodes):
            return f"compares episodes with each other, so it needs episodes of {fewest} or more"
        return None

    if wanted is None:
        return {name: found for name, found in RUNGS.items() if not obstacle(name, found)}
    for name, estimator in wanted.items():
        if reason := obstacle(name, estimator):
            raise UsageError(f"{name} {reason}.")
    return dict(wanted)


def line_up(
    estimators: Mapping[str, Estimator], algorithm: Algorithm, exact: Exact | None, baseline: float
) -> Lineup:
    with_constant = Probe(Estimator(CREDITS["total-return"], constant(baseline)), algorithm, None)

    def probe(name: str, estimator: Estimator) -> Probe:
        if name == "optimal-baseline-exact":
            return with_constant
        source = "exact" if name in EXACT_RUNGS else estimator.critic
        return Probe(estimator, algorithm, source, ours=estimator in LADDER.values())

    probes = {name: probe(name, estimator) for name, estimator in estimators.items()}
    lambdas = {
        value: Probe(LADDER["gae"], dataclasses.replace(algorithm, gae_lambda=value), "v")
        for value in sorted({*_LAMBDAS, algorithm.gae_lambda})
    }
    if estimators.get("gae") is LADDER["gae"]:
        lambdas[algorithm.gae_lambda] = probes["gae"]
    targets = {
        name: Probe(Estimator(CREDITS[credit]), algorithm, CREDITS[credit].critic)
        for name, credit in _TARGET_CREDITS.items()
    }
    if exact:
        targets["td-exact"] = dataclasses.replace(targets["td"], source="exact")
    return Lineup(probes, lambdas, with_constant, targets)
