"""One measurement on an environment, from top to bottom."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any, Unpack

import numpy as np

from policygrad.config.algorithm import most_steps
from policygrad.config.keywords import MeasureSettings
from policygrad.config.measure import MeasureConfig, check_settings, find_estimators
from policygrad.config.signatures import takes
from policygrad.envs.host.generators import globals_kept
from policygrad.errors import UsageError
from policygrad.estimators import Estimator
from policygrad.estimators.estimator import CriticKind
from policygrad.measuring import critics
from policygrad.measuring.batch_size import ALIGNMENT, Observed, alignment
from policygrad.measuring.critics import Valuer
from policygrad.measuring.enumeration import Enumeration, every_trajectory
from policygrad.measuring.episodes import Episodes, Sampler, rows_at_once
from policygrad.measuring.exact import Exact, solve_subject
from policygrad.measuring.findings import Findings, judge, judge_target
from policygrad.measuring.gradients import Gradients
from policygrad.measuring.lineup import choose, line_up
from policygrad.measuring.measurement import EnvironmentMeasurement, Measurement
from policygrad.measuring.probes import Probe, Source
from policygrad.measuring.results import ConstantBaseline
from policygrad.measuring.sampling import REFERENCE_FACTOR, Reference, Sampled, Sampling
from policygrad.measuring.subject import Subject, Target, find_subject
from policygrad.policies.policy import Policy
from policygrad.stats import figures
from policygrad.stats.figures import Estimate
from policygrad.stats.tally import Summary

_FEWEST_BATCHES, _MOST_BATCHES = 20, 1000
_FEWEST_FIT_EPISODES = 32
_KINDS: tuple[CriticKind, ...] = ("v", "q")


@takes("MeasureSettings")
def measure(
    target: "Target | Any",
    *,
    tokenizer: Any = None,
    progress: Callable[[int, int], object] | None = None,
    **settings: Unpack[MeasureSettings],
) -> Measurement:
    """The bias, variance and error of gradient estimators, for one frozen policy.

    `target` is anything that `train` takes as its environment, a run folder, a `Run`, or, with
    `prompts` and `reward`, what `finetune` takes as its model. `settings` are those of
    `policygrad measure --help`, such as `estimators`, `episodes` and `batches`.
    `progress` is called with the episodes sampled so far, and their total.
    """
    given = check_settings({**settings, "tokenizer": tokenizer})
    if "prompts" in given or "reward" in given:
        from policygrad.measuring.language import measure_language

        return measure_language(target, given, progress)
    config = MeasureConfig(**{name: given[name] for name in vars(MeasureConfig()) if name in given})
    wanted = config.estimators and find_estimators(config.estimators)
    policy_seed, seed = np.random.SeedSequence(given.get("seed", 0)).spawn(2)
    with globals_kept():
        subject = find_subject(target, given, policy_seed)
        with closing(subject.task):
            exact = solve_subject(subject)
            return measure_subject(subject, exact, config, wanted or None, seed, progress)


def measure_subject(
    subject: Subject,
    exact: Exact | None,
    config: MeasureConfig,
    wanted: Mapping[str, Estimator] | None,
    seed: np.random.SeedSequence,
    progress: Callable[[int, int], object] | None = None,
) -> EnvironmentMeasurement:
    size, algorithm = config.episodes, subject.algorithm
    estimators = choose(wanted, exact, size)
    sampler_seed, other_seed = seed.spawn(2)
    rng = np.random.default_rng(other_seed)
    gradients = Gradients(subject.policy, rng, may_fold=subject.mdp is None)

    with closing(Sampler(subject.task, subject.policy, sampler_seed)) as sampler:
        separate = _separate_episodes(sampler, subject.policy, size)
        valuers = _find_critics(subject, exact, estimators, separate, rng)
        baseline = exact.optimal_baseline if exact else None
        if baseline is None:
            baseline = float(separate.returns(algorithm.gamma).mean())
        lineup = line_up(estimators, algorithm, exact, baseline)

        length = float(separate.lengths.mean())
        batches = config.batches or _default_batches(subject, gradients, size * length)
        reference_size = max(REFERENCE_FACTOR * size, 16)
        done, total = 0, batches * (size + (0 if exact else reference_size))

        def advance(episodes: int) -> None:
            nonlocal done
            done += episodes
            if progress:
                progress(done, total)

        sampling = Sampling(subject, sampler, gradients, valuers, length, advance)
        if exact:
            gradient = Summary.exact(gradients.fold(exact.gradient))
            reference = Reference(gradient, Summary.exact(exact.expected_return), Summary.exact(0))
        else:
            reference = sampling.reference(batches, reference_size)
        first_values = exact.solution.v[0] if exact else None
        sampled = sampling.estimators(lineup, batches, size, reference.gradient.mean, first_values)

    enumeration = None
    if exact and exact.scores is not None and not config.batches:
        trajectories = every_trajectory(exact.solution)
        enumeration = trajectories and Enumeration(*trajectories, exact, valuers)

    def shaped(mean: Any) -> Any:
        return None if subject.mdp is None else mean.reshape(subject.mdp.logits.shape)

    found: dict[Probe, Findings] = {}
    for probe in lineup.gradient_probes:
        observed = sampled.observed[probe]
        findings = _judge(probe, observed, reference.gradient)
        if enumeration and exact and (enumerated := enumeration.observe(probe, size)):
            observed, truth = enumerated, Summary.exact(exact.gradient)
            findings = _enumerated_findings(enumeration, probe, observed, truth, findings)
        found[probe] = dataclasses.replace(
            findings, mean=shaped(observed.summary.mean), cloud=sampled.clouds[probe]
        )

    errors = sampled.target_errors
    if enumeration:
        errors = {probe: enumeration.first_step_error(probe) for probe in errors}
    spread = errors[lineup.value_targets["mc"]].variance
    return EnvironmentMeasurement(
        target=subject.task.name,
        policy=subject.origin,
        parameters=gradients.parameters,
        folded=gradients.coordinates < gradients.parameters,
        max_episode_steps=len(exact.solution.q) if exact else subject.task.max_episode_steps,
        episodes=size,
        batches=batches,
        too_large=bool(exact) and not config.batches,
        gamma=algorithm.gamma,
        gae_lambda=algorithm.gae_lambda,
        td_steps=algorithm.td_steps,
        discount_steps=algorithm.discount_steps,
        critics={kind.upper(): valuers[kind].origin for kind in _KINDS if kind in valuers},
        reference="exact" if exact else "sampled",
        reference_episodes=0 if exact else batches * reference_size,
        expected_return=figures.difference(reference.expected_return, Summary.exact(0.0)),
        gradient_sq=figures.squared_length(
            Summary.exact(exact.gradient) if exact else reference.gradient
        ),
        gradient=shaped(reference.gradient.mean),
        estimators={name: found[probe] for name, probe in lineup.estimators.items()},
        lambdas={value: found[probe] for value, probe in lineup.lambdas.items()},
        constant_baseline=_constant_baseline(
            baseline, found[lineup.constant], sampled, exact, size
        ),
        value_targets={
            name: judge_target(errors[probe], reference.first_value, spread)
            for name, probe in lineup.value_targets.items()
        },
    )


def _separate_episodes(sampler: Sampler, policy: Policy, size: int) -> Episodes:
    """Enough to fit a critic on."""
    length = sampler.take(4).lengths.mean()
    most = most_steps(policy.spaces.observations.nbytes) // (2 * REFERENCE_FACTOR)
    if size * length > most:
        raise UsageError(
            f"A batch of {size:,} episodes holds about {size * length:,.0f} steps, and the limit "
            f"is {most:,}. Lower episodes: the plots cover larger batches anyway."
        )
    return sampler.take(max(math.ceil(rows_at_once(policy) / length), _FEWEST_FIT_EPISODES))


def _find_critics(
    subject: Subject,
    exact: Exact | None,
    estimators: Mapping[str, Estimator],
    separate: Episodes,
    rng: np.random.Generator,
) -> dict[Source, Valuer]:
    found: dict[Source, Valuer] = {}
    if exact:
        found["exact"] = critics.from_tables(exact.solution.v, exact.solution.q, "exact")
    if subject.mdp is not None and subject.mdp.critic is not None:
        found["v"] = critics.from_tables(subject.mdp.critic, None, "from the MDP")
    # Each kind has its own stream, so that asking for one does not change the other.
    for kind, stream in zip(_KINDS, rng.spawn(2), strict=True):
        needed = kind == "v" or any(
            estimator.critic == kind and not name.endswith("-exact")
            for name, estimator in estimators.items()
        )
        if kind in found or not needed:
            continue
        if subject.critic is not None and subject.critic.kind == kind:
            found[kind] = critics.from_network(
                subject.critic, subject.policy, "from the run", stream
            )
        else:
            found[kind] = critics.fit(kind, separate, subject.policy, subject.algorithm, stream)
    return found


def _default_batches(subject: Subject, gradients: Gradients, batch_steps: float) -> int:
    """What takes seconds."""
    steps = 2**19 if subject.task.compiled else 2**16
    affordable = steps / batch_steps / max(gradients.parameters / 2**14, 1)
    return int(np.clip(float(f"{affordable:.1g}"), _FEWEST_BATCHES, _MOST_BATCHES))


def _judge(probe: Probe, observed: Observed, truth: Summary) -> Findings:
    return judge(observed, truth, unbiased=probe.unbiased, fewest=probe.fewest_episodes)


def _enumerated_findings(
    enumeration: Enumeration, probe: Probe, observed: Observed, truth: Summary, sampled: Findings
) -> Findings:
    findings = _judge(probe, observed, truth)
    if observed.scales:
        return findings
    # Each batch size is a problem of its own. Past those that fit, only the samples can say.
    needed = sampled.episodes_needed
    for size in itertools.count(probe.fewest_episodes):
        at_size = observed if size == observed.size else enumeration.observe(probe, size)
        if at_size is None or size > 32:
            needed = Estimate(*np.maximum(needed, size).tolist())
            break
        if alignment(at_size.summary, truth) >= ALIGNMENT:
            needed = Estimate.exact(size)
            break
    curve = sampled.mse_by_episodes
    return dataclasses.replace(findings, episodes_needed=needed, mse_by_episodes=curve)


def _constant_baseline(
    baseline: float, findings: Findings, sampled: Sampled, exact: Exact | None, size: int
) -> ConstantBaseline:
    """The variance under a constant b is a parabola, whose curvature is E‖U‖² / N."""
    norm, tilt = sampled.norms.mean
    if exact and exact.scores is not None and exact.optimal_baseline is not None:
        visits = exact.solution.visits.sum(axis=0)[:, None] * exact.solution.policy
        norm = visits.ravel() @ np.vecdot(exact.scores, exact.scores)
        return ConstantBaseline(Estimate.exact(baseline), findings.variance.value, norm / size)
    shift = tilt / norm if norm else 0.0
    errors = sampled.norms.mean_errors @ np.array([[-shift], [1.0]]) / (norm or 1.0)
    best = dataclasses.replace(sampled.norms, mean=np.array([baseline + shift]), mean_errors=errors)
    least = max(findings.variance.value - shift * tilt / size, 0.0)
    return ConstantBaseline(figures.difference(best, Summary.exact(0.0)), least, norm / size)
