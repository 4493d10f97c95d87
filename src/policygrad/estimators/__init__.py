"""Policy-gradient estimators as pure functions: NumPy, PyTorch or JAX in, the same kind out."""

from policygrad.estimators.baselines import leave_one_out_mean, optimal_baseline
from policygrad.estimators.credit import (
    gae,
    n_step,
    reward_to_go,
    td_error,
    td_target,
    total_return,
)
from policygrad.estimators.estimator import Baseline, Batch, Credit, Estimator
from policygrad.estimators.ladder import BASELINES, CREDITS, LADDER, constant, lambda_return
from policygrad.estimators.objectives import (
    clipped,
    half_squared_error,
    importance_ratio,
    probability_until_now,
    score_function,
)

__all__ = [
    "BASELINES",
    "CREDITS",
    "LADDER",
    "Baseline",
    "Batch",
    "Credit",
    "Estimator",
    "clipped",
    "constant",
    "gae",
    "half_squared_error",
    "importance_ratio",
    "lambda_return",
    "leave_one_out_mean",
    "n_step",
    "optimal_baseline",
    "probability_until_now",
    "reward_to_go",
    "score_function",
    "td_error",
    "td_target",
    "total_return",
]
