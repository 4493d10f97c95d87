"""Trains each recipe on five seeds, and holds its mean score against a published one.

Needs: pip install "gymnasium[box2d,mujoco]"
"""

import argparse
import multiprocessing
import sys
from statistics import mean

import policygrad as pg
from policygrad.recipes import recipes

# RL Baselines3 Zoo's PPO, and for the last two Tianshou's, on earlier versions of some tasks.
PUBLISHED = {
    "CartPole-v1": 500,
    "Acrobot-v1": -73.5,
    "Pendulum-v1": -172,
    "MountainCar-v0": -110,
    "MountainCarContinuous-v0": 88,
    "LunarLander-v3": 242,
    "HalfCheetah-v5": 5819,
    "Hopper-v5": 2609,
    "Walker2d-v5": 3589,
}
SEEDS, EPISODES = range(5), 50


def score(job):
    env, seed = job
    return pg.train(env, recipe=True, seed=seed, eval_episodes=EPISODES, workers=0).return_mean


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=list(PUBLISHED))
    envs, missed = parser.parse_args().envs, False
    print("| environment | algorithm | steps | mean (range) | published |\n|---|---|--:|--:|--:|")
    with multiprocessing.get_context("spawn").Pool() as pool:
        results = pool.imap(score, [(env, seed) for env in envs for seed in SEEDS])
        for env in envs:
            scores, (algorithm, recipe) = [next(results) for _ in SEEDS], *recipes()[env].items()
            met = mean(scores) >= PUBLISHED[env]
            missed |= not met
            print(
                f"| {env} | {algorithm} | {recipe['total_steps']:,} "
                f"| {mean(scores):,.1f} ({min(scores):,.0f} to {max(scores):,.0f}) "
                f"| {PUBLISHED[env]:,}{'' if met else ': MISSED'} |",
                flush=True,
            )
    sys.exit(missed)


if __name__ == "__main__":
    main()
