"""The named credits and baselines, and the rungs that they compose into."""

import copyreg
from collections.abc import Callable
from functools import partial
from typing import Any

from array_api_compat import array_namespace

from policygrad.estimators.arrays import Array, where
from policygrad.estimators.baselines import leave_one_out_mean, optimal_baseline
from policygrad.estimators.credit import (
    discounted_rewards,
    gae,
    n_step,
    reward_to_go,
    td_target,
    total_return,
)
from policygrad.estimators.estimator import (
    NO_BASELINE,
    Baseline,
    Batch,
    Credit,
    CriticKind,
    Estimator,
)


def lambda_return(batch: Batch) -> Array:
    """GAE plus V(s_t): the TD target at λ = 0, and the bootstrapped return at λ = 1."""
    advantages = gae(*_transitions(batch), gamma=batch.gamma, gae_lambda=batch.gae_lambda)
    return advantages + batch.values


def constant(value: float) -> Baseline:
    return Baseline(partial(_constant, value), adds_bias=False)


def _constant(value: float, credit: Array, batch: Batch) -> float:
    return value


def _total_return(batch: Batch) -> Array:
    return total_return(batch.rewards, gamma=batch.gamma)


def _reward_to_go(batch: Batch) -> Array:
    return reward_to_go(batch.rewards, batch.terminated, batch.truncated, gamma=batch.gamma)


def _until_now(batch: Batch) -> Array:
    # In Σ_k γ^k r_k log π(x_{1:k}), step t's log-probability is part of every prefix with k ≥ t.
    rewards = discounted_rewards(batch.rewards, gamma=batch.gamma)
    return reward_to_go(rewards, batch.terminated, batch.truncated)


def _td_target(batch: Batch) -> Array:
    return td_target(batch.rewards, batch.next_values, batch.terminated, gamma=batch.gamma)


def _n_step_return(batch: Batch) -> Array:
    return n_step(*_transitions(batch), gamma=batch.gamma, td_steps=batch.td_steps) + batch.values


def _transitions(batch: Batch) -> tuple[Array, Array, Array, Array, Array]:
    return batch.rewards, batch.values, batch.next_values, batch.terminated, batch.truncated


def _learned(compute: Callable[[Batch], Array], critic: CriticKind) -> Credit:
    # The critic's output on padding means nothing, and must not enter another episode's baseline.
    return Credit(
        lambda batch: where(batch.valid, compute(batch), 0.0),
        monte_carlo=False,
        critic=critic,
        unbiased="with the true critic",
    )


def _batch_mean(credit: Array, batch: Batch) -> Array:
    return array_namespace(credit).mean(credit, axis=-1, keepdims=True)


CREDITS = {
    "total-return": Credit(_total_return, discounts_from_start=True, unbiased="always"),
    "reward-to-go": Credit(_reward_to_go, unbiased="always"),
    "probability-until-now": Credit(_until_now, discounts_from_start=True, unbiased="always"),
    "q": _learned(lambda batch: batch.q_values, "q"),
    "td": _learned(_td_target, "v"),
    "n-step": _learned(_n_step_return, "v"),
    "lambda": _learned(lambda_return, "v"),
    "immediate-reward": Credit(lambda batch: batch.rewards, unbiased="never"),
}

BASELINES = {
    "none": NO_BASELINE,
    "mean": Baseline(
        lambda credit, batch: leave_one_out_mean(credit), min_episodes=2, adds_bias=False
    ),
    "optimal": Baseline(
        lambda credit, batch: optimal_baseline(credit, batch.score_norms),
        min_episodes=2,
        score_norms=True,
        adds_bias=False,
    ),
    "value": Baseline(lambda credit, batch: batch.values, critic="v", adds_bias=False),
    "mean-naive": Baseline(_batch_mean, min_episodes=2, adds_bias=True),
}

LADDER = {
    name: Estimator(CREDITS[credit], BASELINES[baseline], name)
    for name, credit, baseline in [
        ("total-return", "total-return", "none"),
        ("reward-to-go", "reward-to-go", "none"),
        ("probability-until-now", "probability-until-now", "none"),
        ("mean-baseline", "total-return", "mean"),
        ("optimal-baseline", "total-return", "optimal"),
        ("value-baseline", "reward-to-go", "value"),
        ("q-critic", "q", "none"),
        ("advantage", "q", "value"),
        ("td", "td", "value"),
        ("n-step", "n-step", "value"),
        ("gae", "lambda", "value"),
        # Two common mistakes, for study.
        ("mean-baseline-naive", "total-return", "mean-naive"),
        ("immediate-reward", "immediate-reward", "none"),
    ]
}

_NAMED: dict[type, dict[str, Any]] = {Credit: CREDITS, Baseline: BASELINES, Estimator: LADDER}


def _named(kind: type, name: str) -> Any:
    return _NAMED[kind][name]


def _reduced(part: Any) -> Any:
    """A named part is pickled by its name, so that it is the same object where it arrives."""
    for name, named in _NAMED[type(part)].items():
        if part is named:
            return _named, (type(part), name)
    return part.__reduce_ex__(2)


for _kind in _NAMED:
    copyreg.pickle(_kind, _reduced)
