"""What a measurement has found, as plain data. `present/` turns it into words and plots."""

from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from policygrad.measuring.findings import Findings, TargetFindings
from policygrad.stats.figures import Estimate
from policygrad.stats.tally import Floats


class ConstantBaseline(NamedTuple):
    """Under a constant b, the total return's variance is least + curvature · (b − optimum)²."""

    optimum: Estimate
    least: float
    curvature: float


@dataclass(frozen=True, repr=False)
class Results:
    target: str
    policy: str
    parameters: int
    folded: bool
    """Whether the gradients were projected to fewer coordinates."""
    episodes: int
    batches: int
    reference: Literal["exact", "sampled"]
    reference_episodes: int
    expected_return: Estimate
    gradient_sq: Estimate
    estimators: dict[str, Findings]

    plots: ClassVar[tuple[str, ...]]


@dataclass(frozen=True, repr=False)
class EnvironmentResults(Results):
    max_episode_steps: int | None
    too_large: bool
    """Whether size is the only reason for anything to have been sampled."""
    gamma: float
    gae_lambda: float
    td_steps: int
    discount_steps: bool
    critics: dict[str, str]
    gradient: Floats | None
    """In the shape of an MDP's logits."""
    lambdas: dict[float, Findings]
    """`gae`, by λ."""
    constant_baseline: ConstantBaseline
    value_targets: dict[str, TargetFindings]

    plots: ClassVar = ("split", "batch_sizes", "lambdas", "constants", "clouds")


@dataclass(frozen=True, repr=False)
class LanguageResults(Results):
    """An episode is one completion."""

    max_new_tokens: int
    group_size: int
    group_sizes: dict[int, dict[str, Findings]]
    """With the same number of completions in a batch, so smaller groups mean more prompts."""

    plots: ClassVar = ("split", "group_sizes", "batch_sizes", "clouds")
