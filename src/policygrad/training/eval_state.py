"""What evaluating during training has shown so far."""

import math
from typing import NamedTuple

from policygrad.policies.policy import Policy


class EvalState(NamedTuple):
    steps: int = 0
    """At the latest evaluation."""
    latest: float = -math.inf
    best_steps: int = 0
    best_return: float = -math.inf
    best: Policy | None = None

    def after(self, steps: int, mean: float, policy: Policy) -> "EvalState":
        """A tie goes to the later policy, which has had more training."""
        if mean >= self.best_return:
            return EvalState(steps, mean, steps, mean, policy)
        return self._replace(steps=steps, latest=mean)

    def next_due(self, period: int | None, total_steps: int) -> float:
        """The steps from which the next one is due. The last policy gets one too."""
        if period is None or self.steps >= total_steps:
            return math.inf
        return min((self.steps // period + 1) * period, total_steps)

    def reaches(self, target: float | None, steps: int) -> bool:
        return target is not None and self.steps == steps and self.latest >= target
