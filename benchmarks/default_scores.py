"""Trains with the default settings on several seeds, and checks the final greedy scores."""

from statistics import median

import tasks
from recipe_scores import figure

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


def run(job):
    env, settings, seed = job
    done = pg.train(env, seed=seed, workers=0, devices=1, **settings)
    return done.return_mean, done.algorithm.name, done.algorithm.estimator.name, done.steps


def table(pool, wanted):
    yield "environment", "algorithm", "estimator", "steps", "seeds", "median", "worst", "target"
    for env, settings, seeds, judged_by, target in CASES:
        if wanted(name := getattr(env, "__name__", env)):
            runs = pool.map(run, [(env, settings, seed) for seed in range(seeds)], 1)
            scores, (_, *method, steps) = [each[0] for each in runs], runs[0]
            verdict = f"{judged_by.__name__} ≥ {target}" + ": MISSED" * (judged_by(scores) < target)
            figures = figure(median(scores)), figure(min(scores))
            yield name, *method, f"{steps / 1e6:.2g}M", str(seeds), *figures, verdict
