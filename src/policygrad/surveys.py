"""The settings of `measure`, and the names of the estimators that it takes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from policygrad.algorithms import NETWORK_SETTINGS, Algorithm, find_estimator
from policygrad.errors import UsageError
from policygrad.estimators import LADDER, Estimator
from policygrad.jobs import PLAY_SETTINGS, Job
from policygrad.settings import NAME, Kind, between, checked, refuse_unknown, setting, whole

EXACT_RUNGS = {
    "optimal-baseline-exact": "optimal-baseline",
    "q-exact": "q-critic",
    "advantage-exact": "advantage",
    "td-exact": "td",
}
"""Each is the named rung, given the true baseline or critic."""
RUNGS = LADDER | {name: LADDER[rung] for name, rung in EXACT_RUNGS.items()}

ESTIMATOR_SETTINGS = ("gae_lambda", "td_steps", "discount_steps")


def _read_list(value: Any) -> tuple[Any, ...]:
    if isinstance(value, str):
        value = [name.strip() for name in value.split(",") if name.strip()]
    first, *others = value if isinstance(value, list | tuple) else [value]
    return first, *others


@dataclass(frozen=True)
class Survey:
    estimators: tuple[Any, ...] | None = setting(
        Kind("A,B", "one estimator or more", _read_list),
        "Names from below, or FILE.py:NAME; without it, all that apply.",
    )
    episodes: int = setting(whole(1, 2**16), "Episodes in one gradient estimate.", 16)
    batches: int | None = setting(
        whole(3, 10**7),
        "Sample this many estimates. Without it, a small problem is enumerated, and any other "
        "gets up to 1,000.",
    )
    gamma: float = setting(between(0, 1), "The estimators' discount; the reference has none.", 1.0)
    env: Any = setting(
        Kind("ENV", NAME.expects, NAME.read), "A saved run's environment, where it is your code."
    )


def check_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The given settings, cleaned. Those that training has too are declared there."""
    borrowed = {Job: PLAY_SETTINGS, Algorithm: ESTIMATOR_SETTINGS + NETWORK_SETTINGS}
    holders = borrowed | {Survey: tuple(Survey.__dataclass_fields__)}
    refuse_unknown(settings, [name for names in holders.values() for name in names], "measure")
    given: dict[str, Any] = {}
    for holder, names in holders.items():
        given |= checked(holder, {name: settings.get(name) for name in names})
    return given


def find_estimators(wanted: tuple[Any, ...]) -> dict[str, Estimator]:
    found: dict[str, Estimator] = {}
    for item in wanted:
        estimator = find_estimator(item, RUNGS)
        name = item if isinstance(item, str) and item in RUNGS else estimator.name
        if found.get(name, estimator) is not estimator or (
            name in EXACT_RUNGS and RUNGS[name] is not estimator
        ):
            raise UsageError(f"Two estimators are called {name}. Give each a name of its own.")
        found[name] = estimator
    return found
