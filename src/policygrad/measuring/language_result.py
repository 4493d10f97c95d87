"""The result of `measure` on a language model, and its words."""

import math
from typing import Any, NamedTuple

from policygrad.config.finetune import ESTIMATORS
from policygrad.measuring.measurement import Measurement, plain
from policygrad.measuring.present.account import Account, around, estimator_table, notes, relative
from policygrad.measuring.results import LanguageResults


class GroupChoice(NamedTuple):
    estimator: str
    group_size: int


class LanguageMeasurement(LanguageResults, Measurement):
    @property
    def recommendation(self) -> GroupChoice | None:
        """Of the unbiased estimators, the one that varies least."""
        options = {
            GroupChoice(name, size): float(f"{found.variance.value:.4g}")
            for size, estimators in self.group_sizes.items()
            for name, found in estimators.items()
            if name in ESTIMATORS
            and ESTIMATORS[name].unbiased == "always"
            and math.isfinite(found.variance.high)
        }
        return min(options, key=options.__getitem__, default=None)

    def account(self) -> Account:
        count = self.batches * self.episodes
        setting = {
            "Policy": f"{self.policy}, {self.parameters:,} parameters",
            "Reward": around(self.expected_return),
            "Reference": f"the gradient g of the reward within {self.max_new_tokens:,} tokens, "
            f"estimated without bias from {self.reference_episodes:,} other completions; ‖g‖² is "
            f"{relative(self.gradient_sq)}",
            "Method": f"sampled, on the same {count:,} completions in groups of {self.group_size}"
            + "; gradients are projected, which the intervals allow for" * self.folded,
        }
        sizes = [["variance", "in theory", *(f"groups of {size}" for size in self.group_sizes)]]
        for name in self.estimators:
            unbiased = ESTIMATORS[name].unbiased if name in ESTIMATORS else "unknown"
            cells = [relative(found[name].variance) for found in self.group_sizes.values()]
            sizes.append(
                [name, {"always": "unbiased", "never": "biased"}.get(unbiased, "?"), *cells]
            )
        return Account(
            f"Gradient estimates on {self.target}, from batches of {self.episodes:,} completions",
            setting,
            estimator_table(self.estimators),
            ["An episode is one completion.", *notes(self.estimators)],
            "Group sizes",
            sizes,
            self._advice(),
        )

    def to_dict(self) -> dict[str, Any]:
        advice = self.recommendation
        return {
            **plain(self),
            "recommendation": advice and advice._asdict() | {"flags": ""},
        }

    def _advice(self) -> list[str]:
        if choice := self.recommendation:
            return [
                f"Least variance without bias: {choice.estimator}, in groups of "
                f"{choice.group_size}. Where intervals overlap, the others may be as good.",
            ]
        if math.isinf(self.gradient_sq.high):
            return ["No recommendation: almost every completion had the same reward."]
        return ["No recommendation: none of these is known to be unbiased."]
