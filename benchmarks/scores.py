"""Trains with the default settings on several seeds, and checks the final greedy scores."""

import argparse
import sys
from statistics import median

import tasks

import policygrad as pg
from policygrad.estimators import LADDER

RUNGS = [name for name, estimator in LADDER.items() if estimator.unbiased != "never"]
MILLION = {"total_steps": 1_000_000}
# Environment, settings, seeds, which of their scores counts, and the score to reach.
CASES = [
    ("CartPole-v1", {}, 10, min, 475),
    ("Acrobot-v1", MILLION, 5, median, -90),
    ("Pendulum-v1", MILLION, 5, median, -200),
    ("LunarLander-v3", MILLION, 5, median, 200),
    *(("CartPole-v1", {"estimator": name}, 5, median, 475) for name in RUNGS),
    ("Taxi-v4", {"eval_episodes": 2000}, 5, median, 7),
    ("Blackjack-v1", {"eval_episodes": 100_000}, 3, median, -0.07),
    (tasks.blind_cartpole, {"network": "gru"}, 5, median, 475),
    (tasks.Recall, {"network": "gru", "eval_episodes": 200}, 3, median, 0.99),
    (tasks.Workshop, {"eval_episodes": 200}, 3, median, 4.75),
    (tasks.door_key, {}, 1, median, 0.9),
]


def figure(score):
    return f"{score:.0f}" if abs(score) >= 10 else f"{score:.3g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", help="only these environments")
    wanted, missed = parser.parse_args().envs, False
    print("| environment | algorithm | estimator | steps | seeds | median | worst | target |")
    print("|---|---|---|--:|--:|--:|--:|---|")
    for env, settings, seeds, judged_by, target in CASES:
        name = getattr(env, "__name__", env)
        if wanted and name not in wanted:
            continue
        runs = [pg.train(env, seed=seed, **settings) for seed in range(seeds)]
        scores, algorithm = [run.return_mean for run in runs], runs[0].algorithm
        met = judged_by(scores) >= target
        missed |= not met
        print(
            f"| {name} | {algorithm.name} | {algorithm.estimator.name} "
            f"| {runs[0].steps / 1e6:.2g}M | {seeds} "
            f"| {figure(median(scores))} | {figure(min(scores))} "
            f"| {judged_by.__name__} ≥ {target}{'' if met else ': MISSED'} |",
            flush=True,
        )
    sys.exit(missed)


if __name__ == "__main__":
    main()
