"""Repeats sampled measurements of problems with a known answer, and counts how often they hold it.

Exits with an error unless, on each problem, each kind of interval covers the truth 90-99% of the
time, and the alignment at each `episodes_needed` of 20 or more is truly 0.85-0.95.
"""

import argparse
import math
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from policygrad.config.measure import MeasureConfig, find_estimators
from policygrad.measuring.exact import solve_subject
from policygrad.measuring.measure import measure_subject
from policygrad.measuring.subject import find_subject

MDPS = Path(__file__).parent.parent / "tests" / "data" / "mdps"
FIGURES = ("bias_sq", "variance", "mse", "cosine", "episodes_needed")
# These have no fitted critic, so their true figures are the same in every repeat.
WITHOUT_CRITIC = ["total-return", "reward-to-go", "mean-baseline", "mean-baseline-naive"]
WITHOUT_CRITIC += ["immediate-reward"]
WITH_CRITIC = [*WITHOUT_CRITIC, "value-baseline", "td", "gae"]
# Name, target, settings, estimators, episodes, batches.
PROBLEMS = [
    *(
        (name, MDPS / f"{name}.json", {"gae_lambda": 0.5}, WITH_CRITIC, 4, 200)
        for name in ("three-state", "delayed", "offset-rewards", "to-go-loses")
    ),
    (
        "CliffWalking-v1, 4 steps",
        "CliffWalking-v1",
        {"max_episode_steps": 4},
        WITHOUT_CRITIC,
        16,
        200,
    ),
    (
        "FrozenLake-v1 on a 2×2 map, 3 steps",
        "FrozenLake-v1",
        {"max_episode_steps": 3, "env_kwargs": {"desc": ["SH", "FG"]}},
        WITHOUT_CRITIC,
        16,
        200,
    ),
]


def calibrate(target, settings, names, episodes, batches, repeats, reference):
    """Whether each interval held the truth, by figure and estimator, and the true alignments."""
    subject = find_subject(target, settings, np.random.SeedSequence(0))
    exact, wanted = solve_subject(subject), find_estimators(tuple(names))

    def run(size, batches=None, seed=0, known=exact):
        survey = MeasureConfig(episodes=size, batches=batches)
        return measure_subject(subject, known, survey, wanted, np.random.SeedSequence(seed))

    truth, twice = run(episodes), run(2 * episodes)
    assert all(found.method == "enumerated" for found in truth.estimators.values())

    def alignment(name, size):
        # N · variance / ‖m‖² is linear in 1 / (N − 1), exactly, for every estimator here.
        ends = [relative_variance(each, name) * each.episodes for each in (truth, twice)]
        inverses = [1 / (each.episodes - 1) for each in (truth, twice)]
        spread = np.polyval(np.polyfit(inverses, ends, 1), 1 / (size - 1))
        return truth[name].cosine.value / math.sqrt(1 + spread / size)

    covered, alignments, false_alarms = defaultdict(list), [], 0
    for seed in range(1, repeats + 1):
        measured = run(episodes, batches, seed, exact if reference == "exact" else None)
        for name, found in measured.estimators.items():
            for figure in FIGURES:
                value, low, high = getattr(found, figure)
                true = getattr(truth[name], figure).value
                # Not counted: a refusal to tell, and a size so small that rounding decides it.
                told = not math.isnan(value) or (figure == "episodes_needed" and high < math.inf)
                if told and low < high and not (figure == "episodes_needed" and true < 20):
                    covered[figure, name].append(low - 1e-12 <= true <= high + 1e-12)
            if 20 <= found.episodes_needed.value < math.inf:
                alignments.append(alignment(name, found.episodes_needed.value))
            false_alarms += found.verdict == "biased" and truth[name].verdict == "unbiased"
    return covered, np.array(alignments), false_alarms


def relative_variance(measured, name):
    found, size = measured[name], math.sqrt(measured.gradient_sq.value)
    if found.mean is not None:
        return found.variance.value / np.sum(found.mean**2)
    # The triangle of 0, g and m gives ‖m‖, which for these estimators is the root nearer 0.
    along = size * found.cosine.value
    root = math.sqrt(max(found.bias_sq.value - size**2 + along**2, 0))
    return found.variance.value / (along - root if along > root else along + root) ** 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--each", action="store_true", help="also list each estimator")
    arguments, missed = parser.parse_args(), False
    print(
        f"| problem | reference | {' | '.join(FIGURES)} | true alignment | called biased wrongly |"
    )
    print("|---|---|" + "--:|" * (len(FIGURES) + 2))
    for name, *problem in PROBLEMS:
        for reference in ("exact", "sampled"):
            covered, alignments, false_alarms = calibrate(*problem, arguments.repeats, reference)
            cells = []
            for figure in FIGURES:
                hits = [
                    hit for (kind, _), each in covered.items() if kind == figure for hit in each
                ]
                cells.append(f"{np.mean(hits):.1%}" if hits else "-")
                missed |= bool(hits) and not 0.9 <= np.mean(hits) <= 0.99
            span = f"{alignments.min():.3f}–{alignments.max():.3f}" if len(alignments) else "-"
            missed |= bool(np.any(abs(alignments - 0.9) > 0.05))
            print(
                f"| {name} | {reference} | {' | '.join(cells)} | {span} | {false_alarms} |",
                flush=True,
            )
            for estimator in problem[2] * arguments.each:
                each = [covered[figure, estimator] for figure in FIGURES]
                print(f"  {estimator:22}", *(f"{sum(hits):4}/{len(hits):<4}" for hits in each))
    sys.exit(missed)


if __name__ == "__main__":
    main()
