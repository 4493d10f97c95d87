"""The words for a measurement on an environment."""

import math

from policygrad.measuring.advice import Recommendation, recommend
from policygrad.measuring.batch_size import ALIGNMENT
from policygrad.measuring.present.account import (
    Account,
    around,
    error_cells,
    estimator_table,
    notes,
    relative,
)
from policygrad.measuring.results import EnvironmentResults


def account(measured: EnvironmentResults) -> Account:
    return Account(
        title(measured),
        setting(measured),
        estimator_table(measured.estimators),
        notes(measured.estimators, measured.value_targets.values()),
        "Value targets",
        target_table(measured),
        advice(measured),
    )


def title(measured: EnvironmentResults) -> str:
    return (
        f"Gradient estimates on {measured.target}, from batches of {_episodes(measured.episodes)}"
    )


def objective(measured: EnvironmentResults) -> str:
    limit = measured.max_episode_steps
    return "the undiscounted return" + (f" within {limit:,} steps" if limit else "")


def setting(measured: EnvironmentResults) -> dict[str, str]:
    reference = f"the exact gradient g of {objective(measured)}"
    if measured.reference == "sampled":
        reference = (
            f"the gradient g of {objective(measured)}, estimated without bias from "
            f"{measured.reference_episodes:,} other episodes"
        )
    discount = f"γ = {measured.gamma:g}"
    if measured.gamma < 1:
        discount += ", so their bias includes that of discounting"
    return {
        "Policy": f"{measured.policy}, {measured.parameters:,} parameters",
        "Return": around(measured.expected_return),
        "Reference": f"{reference}; ‖g‖² is {relative(measured.gradient_sq)}",
        "Critics": "; ".join(f"{kind} {origin}" for kind, origin in measured.critics.items()),
        "Estimators": f"λ = {measured.gae_lambda:g}, n = {measured.td_steps}, {discount}",
        "Method": _method(measured),
    }


def target_table(measured: EnvironmentResults) -> list[list[str]]:
    header = ["value target, first step", "bias", "bias²", "variance", "MSE", "mean error"]
    rows = measured.value_targets.items()
    return [header, *([name, *error_cells(found), around(found.bias)] for name, found in rows)]


def advice(measured: EnvironmentResults) -> list[str]:
    best, safe = recommend(measured), recommend(measured, monte_carlo=True)
    if best is None:
        return [f"No recommendation: {_obstacle(measured)}"]
    line = f"Best aligned with g, for this policy: {_choice(best)}."
    if safe and safe != best:
        line += f" Where the critic may be worse than here: {_choice(safe)}."
    return [line, "That does not show which settings learn fastest. policygrad tune tries them."]


def _method(measured: EnvironmentResults) -> str:
    sampled = [name for name, found in measured.estimators.items() if found.method == "sampled"]
    batches = f"sampled, on the same {measured.batches:,} batches"
    if not sampled:
        return "exact, by enumerating every trajectory"
    if len(sampled) < len(measured.estimators):
        return (
            "exact, by enumerating every trajectory. Too large to enumerate, and so sampled on "
            f"{measured.batches:,} batches: {', '.join(sampled)}"
        )
    if measured.too_large:
        batches = f"too large to enumerate, and so {batches}"
    return batches + "; gradients are projected, which the intervals allow for" * measured.folded


def _obstacle(measured: EnvironmentResults) -> str:
    if measured.gradient_sq.high == 0:
        return "the true gradient is 0."
    if math.isinf(measured.gradient_sq.high) or math.isinf(
        measured.value_targets["mc"].variance.high
    ):
        return (
            "almost every episode had the same return, so there were too few episodes to tell. "
            "The policy may be at its best already, or may seldom reach a reward."
        )
    if any(math.isnan(found.episodes_needed.value) for found in measured.estimators.values()):
        return "there were too few episodes to tell. Raise --batches."
    return f"none of these can both train and reach a cosine of {ALIGNMENT}."


def _choice(choice: Recommendation) -> str:
    with_lambda = "" if choice.gae_lambda is None else f" with λ = {choice.gae_lambda:g}"
    return f"{choice.estimator}{with_lambda}, in batches of {_episodes(choice.episodes)}"


def _episodes(count: int) -> str:
    return f"{count:,} episode{'s' * (count != 1)}"
