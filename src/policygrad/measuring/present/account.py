"""A measurement in words and table cells, for the terminal and the report alike."""

import math
import textwrap
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from policygrad.measuring.batch_size import ALIGNMENT
from policygrad.measuring.findings import Findings, TargetFindings
from policygrad.runs.pages.numbers import number
from policygrad.stats.figures import Estimate

_WIDTH = 100
_VERDICTS = {
    "unbiased": "none",
    "biased": "biased",
    "no bias found": "not found",
    "too few episodes to tell": "can't tell",
}


class Account(NamedTuple):
    title: str
    setting: dict[str, str]
    estimators: list[list[str]]
    notes: list[str]
    second_title: str
    second_table: list[list[str]]
    advice: list[str]

    def __str__(self) -> str:
        facts = [f"{label:11}{fact}" for label, fact in self.setting.items()]
        blocks = [
            "\n".join([self.title, *(_wrapped(fact, "  ", " " * 13) for fact in facts)]),
            _aligned(self.estimators),
            _wrapped(" ".join(self.notes)),
            _aligned(self.second_table),
            "\n".join(map(_wrapped, self.advice)),
        ]
        return "\n\n".join(blocks)


def estimator_table(estimators: Mapping[str, Findings]) -> list[list[str]]:
    header = ["estimator", "bias", "bias²", "variance", "MSE", "cosine", "episodes needed"]
    return [header, *([name, *cells(found)] for name, found in estimators.items())]


def cells(found: Findings) -> list[str]:
    return [*error_cells(found), _cosine(found.cosine), _needed(found.episodes_needed)]


def notes(estimators: Mapping[str, Findings], others: Iterable[TargetFindings] = ()) -> list[str]:
    lines = [
        f"Episodes needed is the batch size that brings an estimate's cosine to g to {ALIGNMENT}."
    ]
    every: list[Findings | TargetFindings] = list(estimators.values())
    every += others
    if any(found.method == "sampled" for found in every):
        lines.append("Each ±, < and range is a 95% interval.")
    if any(found.verdict == "too few episodes to tell" for found in every) or any(
        math.isnan(found.episodes_needed.value) for found in estimators.values()
    ):
        lines.append("Where there were too few episodes to tell, raise --batches.")
    return lines


def error_cells(found: Findings | TargetFindings) -> list[str]:
    high = found.bias_sq.high
    bias_sq = f"< {number(high)}" if math.isfinite(high) else "?"
    if found.verdict in ("biased", "unbiased"):
        bias_sq = relative(found.bias_sq)
    return [_VERDICTS[found.verdict], bias_sq, relative(found.variance), relative(found.mse)]


def _reach(figure: Estimate) -> float:
    return max(figure.high - figure.value, figure.value - figure.low)


def relative(figure: Estimate) -> str:
    reach = _reach(figure)
    if math.isinf(reach):
        return f"{number(figure.value)} ± ?"
    if reach <= 1e-4 * figure.value:
        return number(figure.value)
    if reach >= figure.value:
        return _range(figure)
    return f"{number(figure.value)} ±{math.ceil(100 * reach / figure.value)}%"


def around(figure: Estimate) -> str:
    reach = _reach(figure)
    if not 0 < reach < math.inf:
        return f"{figure.value:.4g}" + " ± ?" * (reach > 0)
    places = max(1 - math.floor(math.log10(reach)), 0)
    return f"{figure.value:,.{places}f} ±{reach:,.{places}f}"


def _cosine(figure: Estimate) -> str:
    if math.isnan(figure.value):
        return "-" if math.isnan(figure.low) else "?"
    reach = _reach(figure)
    return f"{figure.value:.3f}" + (f" ±{max(reach, 0.001):.3f}" if reach > 1e-6 else "")


def _needed(figure: Estimate) -> str:
    if math.isinf(figure.low):
        return "never"
    if math.isinf(figure.high):
        return f"≥ {number(figure.low)}"
    return _range(figure) if math.isnan(figure.value) else relative(figure)


def _range(figure: Estimate) -> str:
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
