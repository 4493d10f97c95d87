"""One measurement on a language model, from top to bottom."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policygrad.config.finetune import (
    ESTIMATORS,
    SAMPLING_SETTINGS,
    find_sequence_estimator,
    plan_finetuning,
)
from policygrad.config.measure import MeasureConfig, find_estimators
from policygrad.errors import UsageError
from policygrad.estimators import Estimator
from policygrad.lm.prompts import read_prompts
from policygrad.lm.rollouts import Rollout, RolloutGenerator
from policygrad.measuring.batch_size import Observed
from policygrad.measuring.findings import Findings, judge
from policygrad.measuring.language_gradients import LanguageGradients
from policygrad.measuring.language_result import LanguageMeasurement
from policygrad.measuring.sketch import FOLDING_BLUR, MOST_COORDINATES
from policygrad.measuring.tallies import (
    ROUNDING_BLUR,
    Cloud,
    trusted,
)
from policygrad.stats import figures
from policygrad.stats.tally import Floats, Summary, Tally

_DEFAULT_BATCHES, _COMPLETIONS_AT_ONCE = 20, 32


def measure_language(
    model: Any, given: Mapping[str, Any], progress: Callable[[int, int], object] | None
) -> LanguageMeasurement:
    """The unit is one prompt's group. Those are independent, so a batch's figures follow."""
    tuning = plan_finetuning(
        model, {name: given.get(name) for name in (*SAMPLING_SETTINGS, "seed")}
    )
    size = tuning.group_size
    episodes = given.get("episodes", -(-MeasureConfig.episodes // size) * size)
    if episodes % size:
        raise UsageError(f"episodes, {episodes}, must be a multiple of group_size, {size}.")
    estimators = ESTIMATORS
    if "estimators" in given:
        named = find_estimators(given["estimators"], ESTIMATORS)
        estimators = {name: find_sequence_estimator(each) for name, each in named.items()}
    sizes = [each for each in range(2, size + 1) if size % each == 0]
    views = [(name, each) for each in sizes for name in estimators]
    batches = given.get("batches", _DEFAULT_BATCHES)
    groups, rng = batches * episodes // size, np.random.default_rng(tuning.seed)
    generator = RolloutGenerator(tuning, read_prompts(tuning.prompts), given.get("tokenizer"))
    gradients = LanguageGradients(generator, MOST_COORDINATES, rng)
    blur = FOLDING_BLUR if gradients.folds else ROUNDING_BLUR

    def sampled(done: int) -> Iterator[tuple[Rollout, NDArray[np.int64]]]:
        for first in range(0, groups, at_once := max(_COMPLETIONS_AT_ONCE // size, 1)):
            chosen = rng.integers(len(generator.prompts), size=min(at_once, groups - first))
            draws = rng.random((tuning.max_new_tokens, len(chosen) * size))
            rollout = generator.play(np.repeat(chosen, size), draws)
            for place, group in enumerate(np.arange(draws.shape[1]).reshape(-1, size), 1):
                yield rollout, group
                if rollout.scored[group].any():
                    returns = rollout.rewards.sum(axis=0)[group[rollout.scored[group]]]
                    tallies["reward"].add(returns.mean()[None])
                    tallies["returns"].add(returns)
                if progress:
                    progress((done + first + place) * size, 2 * groups * size)

    tallies: dict[Any, Tally] = defaultdict(Tally)
    for rollout, group in sampled(0):
        weights = rollout.weights(ESTIMATORS["rloo"], [group], 0.0) / size
        tallies["reference"].add(gradients.gradient(rollout.completions, weights)[None])
    if tallies["reward"].count < 3:
        raise UsageError(
            "The reward function gave a score for too few prompts to measure anything."
        )
    truth = trusted(tallies["reference"], tallies["returns"], blur)

    cloud, pending = Cloud(truth.mean), []
    for rollout, group in sampled(groups):
        weights = np.stack(
            [rollout.weights(estimators[name], [group[:each]], 0.0) / each for name, each in views]
        )
        estimates = gradients.gradients(rollout.completions, weights)
        for view, estimate in zip(views, estimates, strict=True):
            tallies[view].add(estimate[None])
        pending.append(estimates[-len(estimators) :])
        if len(pending) == episodes // size:
            cloud.add(np.mean(pending, axis=0)[None])
            pending = []

    found: dict[int, dict[str, Findings]] = {each: {} for each in sizes}
    clouds = dict(zip(estimators, cloud.points().swapaxes(0, 1), strict=True))
    for name, each in views:
        summary = trusted(tallies[name, each], tallies["returns"], blur)
        points = clouds[name] if each == size else None
        found[each][name] = _judge(estimators[name], summary, each, episodes, truth, points)
    reward = trusted(tallies["reward"], tallies["returns"])
    return LanguageMeasurement(
        target=generator.policy.model.name_or_path or type(model).__name__,
        policy="new adapters on the model" if tuning.lora else "the model's full weights",
        parameters=gradients.parameters,
        folded=gradients.folds,
        episodes=episodes,
        batches=batches,
        reference="sampled",
        reference_episodes=groups * size,
        expected_return=figures.difference(reward, Summary.exact(0.0)),
        gradient_sq=figures.squared_length(truth),
        estimators=found[size],
        max_new_tokens=tuning.max_new_tokens,
        group_size=size,
        group_sizes=found,
    )


def _judge(
    estimator: Estimator,
    of_a_group: Summary,
    size: int,
    episodes: int,
    truth: Summary,
    cloud: Floats | None,
) -> Findings:
    share = size / episodes
    summary = dataclasses.replace(
        of_a_group,
        variance=share * of_a_group.variance,
        variance_errors=share * of_a_group.variance_errors,
    )
    unbiased = estimator.unbiased == "always"
    findings = judge(Observed(summary, episodes), truth, unbiased=unbiased, fewest=size)
    return dataclasses.replace(findings, cloud=cloud)
