"""The share of training time that goes to logging the gradient's noise, on CartPole-v1."""

import dataclasses
from statistics import quantiles
from unittest.mock import patch

from workloads import WORKLOADS, shape

import policygrad as pg
from policygrad.algorithms.noise import GradientNoise

ROUNDS = 31
CASES = {
    "ppo": (pg.ppo(), 100_000),
    **{
        f"ppo, {name}": (pg.ppo(n_envs=WORKLOADS[name].n_envs, **shape(WORKLOADS[name])), 200_000)
        for name in ("small", "wide")
    },
    "a2c": (pg.a2c(), 500_000),
    "reinforce": (pg.reinforce(), 500_000),
}


def seconds(algorithm, steps):
    return pg.train("CartPole-v1", algorithm, total_steps=steps, eval_episodes=1).train_seconds


def main():
    print("| algorithm | share of the time (quartiles) |\n|---|--:|")
    for name, (algorithm, steps) in CASES.items():
        # Under another name it is another program, which takes the very same steps.
        silent = dataclasses.replace(algorithm, name="a2c" if algorithm.name == "ppo" else "ppo")
        with patch.object(GradientNoise, "after", lambda self, *_: self):
            seconds(silent, 1)
        shares = [1 - seconds(silent, steps) / seconds(algorithm, steps) for _ in range(ROUNDS)]
        low, middle, high = quantiles(shares)
        print(f"| {name} | {middle:.1%} ({low:.1%} to {high:.1%}) |", flush=True)


if __name__ == "__main__":
    main()
