"""Each recipe's mean score over five seeds, against a published one."""

from statistics import mean

import policygrad as pg
from policygrad.config.recipes import recipes

# RL Baselines3 Zoo's PPO, then Tianshou's PPO and its REINFORCE, on earlier versions of some tasks.
PUBLISHED = {
    ("CartPole-v1", "ppo"): 500,
    ("Acrobot-v1", "ppo"): -73.5,
    ("Pendulum-v1", "ppo"): -172,
    ("MountainCar-v0", "ppo"): -110,
    ("MountainCarContinuous-v0", "ppo"): 88,
    ("LunarLander-v3", "ppo"): 242,
    ("HalfCheetah-v5", "ppo"): 5819,
    ("Hopper-v5", "ppo"): 2609,
    ("Walker2d-v5", "trpo"): 3589,
    ("HalfCheetah-v5", "reinforce"): 884,
    ("Hopper-v5", "reinforce"): 396,
    ("Walker2d-v5", "reinforce"): 412,
}
SEEDS = range(5)
ONE_CORE = {"workers": 0, "devices": 1, "eval_episodes": 50}


def score(job):
    env, algorithm, seed = job
    return pg.train(env, algorithm, recipe=True, seed=seed, **ONE_CORE).return_mean


def spread(scores):
    digits = 1 if abs(mean(scores)) > 10 else 2
    return f"{mean(scores):,.{digits}f} ({figure(min(scores))} to {figure(max(scores))})"


def figure(score):
    return f"{score:,.0f}" if abs(score) >= 10 else f"{score:.3g}"


def table(pool, wanted):
    rows = [row for row in PUBLISHED if wanted(row[0])]
    results = pool.imap(score, [(*row, seed) for row in rows for seed in SEEDS])
    yield "environment", "algorithm", "steps", "mean (range)", "published"
    for env, algorithm in rows:
        scores, target = [next(results) for _ in SEEDS], PUBLISHED[env, algorithm]
        steps = recipes()[env][algorithm]["total_steps"]
        verdict = f"{target:,}" + ": MISSED" * (mean(scores) < target)
        yield env, algorithm, f"{steps:,}", spread(scores), verdict
