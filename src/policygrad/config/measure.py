"""The settings of `measure`, and the names of the estimators that it takes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from policygrad.config.algorithm import NETWORK_SETTINGS, Algorithm, find_estimator
from policygrad.config.finetune import SAMPLING_SETTINGS, FinetuneConfig
from policygrad.config.settings import (
    NAME,
    Kind,
    between,
    checked,
    declared,
    refuse_unknown,
    setting,
    whole,
)
from policygrad.config.train import PLAY_SETTINGS, TrainConfig
from policygrad.errors import UsageError
from policygrad.estimators import LADDER, Estimator

EXACT_RUNGS = {
    "optimal-baseline-exact": "optimal-baseline",
    "q-exact": "q-critic",
    "advantage-exact": "advantage",
    "td-exact": "td",
}
"""Each is the named rung, given the true baseline or critic."""
RUNGS = LADDER | {name: LADDER[rung] for name, rung in EXACT_RUNGS.items()}

ESTIMATOR_SETTINGS = ("gae_lambda", "td_steps", "discount_steps")
_FOR_BOTH = {"estimators", "episodes", "batches", "seed"}


def _read_list(value: Any) -> tuple[Any, ...]:
    if isinstance(value, str):
        value = [name.strip() for name in value.split(",") if name.strip()]
    first, *others = value if isinstance(value, list | tuple) else [value]
    return first, *others


@dataclass(frozen=True)
class MeasureConfig:
    estimators: tuple[Any, ...] | None = setting(
        Kind("A,B", "one estimator or more", _read_list),
        "The estimators' names, or your own. Without it, all that apply.",
    )
    episodes: int = setting(whole(1, 2**16), "Episodes in one gradient estimate.", 16)
    batches: int | None = setting(
        whole(3, 10**7),
        "Sample this many estimates. Without it, a small problem is enumerated, and any other "
        "gets up to 1,000. A language model gets 20.",
    )
    gamma: float = setting(between(0, 1), "The estimators' discount; the reference has none.", 1.0)
    env: Any = setting(
        Kind("ENV", NAME.expects, NAME.read), "A saved run's environment, where it is your code."
    )


MEASURE_SETTINGS: dict[type, tuple[str, ...]] = {
    TrainConfig: PLAY_SETTINGS,
    Algorithm: ESTIMATOR_SETTINGS + NETWORK_SETTINGS,
    MeasureConfig: tuple(declared(MeasureConfig)),
    FinetuneConfig: SAMPLING_SETTINGS,
}


def check_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The given settings, cleaned. Those that training has too are declared there."""
    known = [name for names in MEASURE_SETTINGS.values() for name in names]
    refuse_unknown(settings, [*known, "tokenizer"], "measure")
    given = {} if settings.get("tokenizer") is None else {"tokenizer": settings["tokenizer"]}
    for holder, names in MEASURE_SETTINGS.items():
        given |= checked(holder, {name: settings.get(name) for name in names})
    is_language = "prompts" in given or "reward" in given
    for name in given.keys() - _FOR_BOTH:
        if (name in (*SAMPLING_SETTINGS, "tokenizer")) != is_language:
            other = "an environment" if is_language else "a language model, with prompts and reward"
            raise UsageError(f"{name} does not apply: it is for {other}. Leave it out.")
    return given


def find_estimators(
    wanted: tuple[Any, ...], named: Mapping[str, Estimator] = RUNGS
) -> dict[str, Estimator]:
    found: dict[str, Estimator] = {}
    for item in wanted:
        estimator = find_estimator(item, named)
        name = item.lower() if isinstance(item, str) and item.lower() in named else estimator.name
        is_reserved = name in EXACT_RUNGS or (named is not RUNGS and name in named)
        if found.get(name, estimator) is not estimator or (
            is_reserved and named.get(name) is not estimator
        ):
            raise UsageError(f"Two estimators are called {name}. Give each a name of its own.")
        found[name] = estimator
    return found
