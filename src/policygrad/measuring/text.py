"""A measurement in words and table cells, for the terminal and the report alike."""

import math
import textwrap
from typing import TYPE_CHECKING

from policygrad.estimators import LADDER
from policygrad.measuring.advice import Recommendation, recommend
from policygrad.measuring.batch_size import ALIGNMENT
from policygrad.measuring.findings import Findings, TargetFindings
from policygrad.pages.numbers import number
from policygrad.stats.figures import Figure

if TYPE_CHECKING:
    from policygrad.measuring.measurement import Measurement

_WIDTH = 100
_VERDICTS = {
    "unbiased": "none",
    "biased": "biased",
    "no bias found": "not found",
    "too few episodes to tell": "can't tell",
}


def summary(measured: "Measurement") -> str:
    facts = [f"{label:11}{fact}" for label, fact in setting(measured).items()]
    blocks = [
        "\n".join([title(measured), *(_wrapped(fact, "  ", " " * 13) for fact in facts)]),
        _aligned(estimator_table(measured)),
        _wrapped(" ".join(notes(measured))),
        _aligned(target_table(measured)),
        "\n".join(map(_wrapped, advice(measured))),
    ]
    return "\n\n".join(blocks)


def title(measured: "Measurement") -> str:
    return (
        f"Gradient estimates on {measured.target}, from batches of {_episodes(measured.episodes)}"
    )


def objective(measured: "Measurement") -> str:
    limit = measured.max_episode_steps
    return "the undiscounted return" + (f" within {limit:,} steps" if limit else "")


def setting(measured: "Measurement") -> dict[str, str]:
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
        "Return": _around(measured.expected_return),
        "Reference": f"{reference}; ‖g‖² is {_relative(measured.gradient_sq)}",
        "Critics": "; ".join(f"{kind} {origin}" for kind, origin in measured.critics.items()),
        "Estimators": f"λ = {measured.gae_lambda:g}, n = {measured.td_steps}, {discount}",
        "Method": _method(measured),
    }


def estimator_table(measured: "Measurement") -> list[list[str]]:
    header = ["estimator", "bias", "bias²", "variance", "MSE", "cosine", "episodes needed"]
    return [header, *([name, *cells(found)] for name, found in measured.estimators.items())]


def cells(found: Findings) -> list[str]:
    return [*_error_cells(found), _cosine(found.cosine), _needed(found.episodes_needed)]


def target_table(measured: "Measurement") -> list[list[str]]:
    header = ["value target, first step", "bias", "bias²", "variance", "MSE", "mean error"]
    rows = measured.value_targets.items()
    return [header, *([name, *_error_cells(found), _around(found.bias)] for name, found in rows)]


def notes(measured: "Measurement") -> list[str]:
    lines = [
        f"Episodes needed is the batch size that brings an estimate's cosine to g to {ALIGNMENT}."
    ]
    every: list[Findings | TargetFindings] = list(measured.estimators.values())
    every += measured.value_targets.values()
    if any(found.method == "sampled" for found in every):
        lines.append("Each ±, < and range is a 95% interval.")
    if any(found.verdict == "too few episodes to tell" for found in every) or any(
        math.isnan(found.episodes_needed.value) for found in measured.estimators.values()
    ):
        lines.append("Where there were too few episodes to tell, raise --batches.")
    return lines


def advice(measured: "Measurement") -> list[str]:
    best, safe = recommend(measured), recommend(measured, monte_carlo=True)
    if best is None:
        return [f"No recommendation: {_obstacle(measured)}"]
    lines = [f"Recommended for this policy: {_choice(best)}."]
    if safe and safe != best:
        lines[0] += f" Where the critic may be worse than here: {_choice(safe)}."
    return [*lines, f"Train with: {flags(measured, best)}"]


def flags(measured: "Measurement", choice: Recommendation) -> str:
    name = choice.estimator if choice.estimator in LADDER else "FILE.py:NAME"
    parts = [f"--estimator {name}"]
    if choice.gae_lambda is not None:
        parts.append(f"--gae-lambda {choice.gae_lambda:g}")
    if name == "n-step":
        parts.append(f"--td-steps {measured.td_steps}")
    parts += [f"--episodes {choice.episodes}", f"--gamma {measured.gamma:g}"]
    return " ".join(parts + ["--discount-steps"] * measured.discount_steps)


def _method(measured: "Measurement") -> str:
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


def _obstacle(measured: "Measurement") -> str:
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


def _error_cells(found: Findings | TargetFindings) -> list[str]:
    high = found.bias_sq.high
    bias_sq = f"< {number(high)}" if math.isfinite(high) else "?"
    if found.verdict in ("biased", "unbiased"):
        bias_sq = _relative(found.bias_sq)
    return [_VERDICTS[found.verdict], bias_sq, _relative(found.variance), _relative(found.mse)]


def _reach(figure: Figure) -> float:
    return max(figure.high - figure.value, figure.value - figure.low)


def _relative(figure: Figure) -> str:
    reach = _reach(figure)
    if math.isinf(reach):
        return f"{number(figure.value)} ± ?"
    if reach <= 1e-4 * figure.value:
        return number(figure.value)
    if reach >= figure.value:
        return _range(figure)
    return f"{number(figure.value)} ±{math.ceil(100 * reach / figure.value)}%"


def _around(figure: Figure) -> str:
    reach = _reach(figure)
    if not 0 < reach < math.inf:
        return f"{figure.value:.4g}" + " ± ?" * (reach > 0)
    places = max(1 - math.floor(math.log10(reach)), 0)
    return f"{figure.value:,.{places}f} ±{reach:,.{places}f}"


def _cosine(figure: Figure) -> str:
    if math.isnan(figure.value):
        return "-" if math.isnan(figure.low) else "?"
    reach = _reach(figure)
    return f"{figure.value:.3f}" + (f" ±{max(reach, 0.001):.3f}" if reach > 1e-6 else "")


def _needed(figure: Figure) -> str:
    if math.isinf(figure.low):
        return "never"
    if math.isinf(figure.high):
        return f"≥ {number(figure.low)}"
    return _range(figure) if math.isnan(figure.value) else _relative(figure)


def _range(figure: Figure) -> str:
    return (
        f"{number(figure.low)}–{number(figure.high)}" if figure.low else f"< {number(figure.high)}"
    )


def _wrapped(line: str, first: str = "", later: str = "") -> str:
    return textwrap.fill(
        line, _WIDTH, initial_indent=first, subsequent_indent=later, break_on_hyphens=False
    )


def _aligned(table: list[list[str]]) -> str:
    """Words to the left, and figures to the right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if place < 2 else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in table
    )
