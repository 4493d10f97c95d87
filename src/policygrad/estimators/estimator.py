"""An estimator is a credit minus a baseline. Each part declares what it needs."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Literal, NamedTuple, TypeAlias

from policygrad.errors import UsageError
from policygrad.estimators.arrays import Array, row_numbers, stop_gradient, where

CriticKind: TypeAlias = Literal["v", "q"]
Unbiased: TypeAlias = Literal["always", "with the true critic", "never", "unknown"]


class Batch(NamedTuple):
    """What an estimator may look at. Arrays have shape [T, N] and the reward's own units.

    With whole episodes, each column is one episode from row 0, then padding that is not `valid`.
    Otherwise each column is one environment copy, with its episodes back to back.
    """

    rewards: Array
    terminated: Array
    truncated: Array
    valid: Array
    step: Array | None = None
    """Steps since the episode began. The row number if left out."""
    values: Array | None = None
    """V(s_t), or E_a Q(s_t, a) under a Q critic."""
    next_values: Array | None = None
    """The same for the true successor."""
    q_values: Array | None = None
    score_norms: Array | None = None
    """‖Σ_t ∇log π(a_t | s_t)‖² of each episode, shape [N]."""
    gamma: float = 1.0
    gae_lambda: float = 0.95
    td_steps: int = 5


@dataclass(frozen=True)
class Credit:
    """A function from a batch to the reward that each step is held responsible for."""

    compute: Callable[[Batch], Array]
    _: KW_ONLY
    monte_carlo: bool = True
    """Takes whole episodes, and treats a time limit as the end."""
    critic: CriticKind | None = None
    discounts_from_start: bool = False
    """Already weighs reward k by γ^k, so the factor γ^t must not be applied again."""
    unbiased: Unbiased = "unknown"


@dataclass(frozen=True)
class Baseline:
    """A function from the credit and the batch to what is subtracted."""

    compute: Callable[[Array, Batch], Array | float]
    _: KW_ONLY
    critic: CriticKind | None = None
    min_episodes: int = 0
    """Above 0, it compares that many whole episodes or more."""
    score_norms: bool = False
    adds_bias: bool | None = None


NO_BASELINE = Baseline(lambda credit, batch: 0.0, adds_bias=False)


@dataclass(frozen=True, eq=False)
class Estimator:
    """Gives the weights w_t of the estimate ĝ = mean over episodes of Σ_t w_t ∇log π(a_t | s_t)."""

    credit: Credit
    baseline: Baseline = NO_BASELINE
    name: str = "custom"

    def __call__(self, batch: Batch, *, discount_steps: bool = False) -> Array:
        """The weights, 0 on padding. `discount_steps` gives step t the factor γ^t."""
        batch = batch._replace(rewards=where(batch.valid, batch.rewards * 1.0, 0.0))
        credit = self.credit.compute(batch)
        if (shape := getattr(credit, "shape", None)) != batch.rewards.shape:
            raise UsageError(
                f"The estimator {self.name} returned shape {shape}. It must return one weight "
                f"a step, in the shape of batch.rewards: {batch.rewards.shape}."
            )
        weights = credit - self.baseline.compute(credit, batch)
        if discount_steps and not self.credit.discounts_from_start:
            step = row_numbers(weights) if batch.step is None else batch.step
            weights = weights * batch.gamma**step
        return stop_gradient(where(batch.valid, weights, 0.0))

    @property
    def critic(self) -> CriticKind | None:
        kinds = (self.credit.critic, self.baseline.critic)
        return "q" if "q" in kinds else "v" if "v" in kinds else None

    @property
    def whole_episodes(self) -> bool:
        baseline = self.baseline
        return self.credit.monte_carlo or baseline.min_episodes > 0 or baseline.score_norms

    @property
    def unbiased(self) -> Unbiased:
        """When the mean is the true gradient: for γ = 1, or with `discount_steps`."""
        if self.baseline.adds_bias is None:
            return "unknown"
        return "never" if self.baseline.adds_bias else self.credit.unbiased
