"""Times each feature here and under another Python, which may hold another JAX or policygrad."""

import argparse
import json
import subprocess
import sys
import time
import timeit
from functools import partial
from statistics import median

import equinox as eqx
import gymnasium as gym
import tasks

import policygrad as pg


def training(env, algorithm, steps, **settings):
    run = pg.train(env, algorithm, total_steps=steps, eval_episodes=1, device="cpu", **settings)
    return run.steps_per_second, run.compile_seconds


def measuring():
    def seconds():
        return timeit.timeit(lambda: pg.measure("CartPole-v1", batches=200, episodes=16), number=1)

    first, later = seconds(), seconds()
    return 200 / later, first - later


def predicting():
    policy = pg.train("CartPole-v1", "a2c", total_steps=1, eval_episodes=1).policy
    observation, started = gym.make("CartPole-v1").reset(seed=0)[0], time.perf_counter()
    policy.predict(observation)
    compiling = time.perf_counter() - started
    return 30_000 / timeit.timeit(lambda: policy.predict(observation), number=30_000), compiling


def own_network(inputs, outputs, key):
    return eqx.nn.MLP(inputs, outputs, 64, 2, key=key)


# Each returns a rate, and the seconds spent compiling.
FEATURES = {
    "ppo": partial(training, "CartPole-v1", "ppo", 500_000),
    "a2c": partial(training, "CartPole-v1", "a2c", 1_000_000),
    "reinforce": partial(training, "CartPole-v1", "reinforce", 1_000_000),
    "trpo": partial(training, "Pendulum-v1", "trpo", 200_000),
    "gru": partial(training, "CartPole-v1", "ppo", 50_000, network="gru"),
    "cnn": partial(training, tasks.Frames, "ppo", 4096, n_envs=8, n_epochs=4, workers=0),
    "masks": partial(training, "Taxi-v4", "ppo", 100_000),
    "own network": partial(training, "CartPole-v1", "ppo", 250_000, network=own_network),
    "host acting": partial(training, lambda: gym.make("CartPole-v1"), "ppo", 100_000, workers=0),
    "measure": measuring,
    "predict": predicting,
}


def run(python, name):
    output = subprocess.check_output([python, __file__, python, name, "--once"])
    return json.loads(output.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", help="the other Python")
    parser.add_argument("names", nargs="*", default=FEATURES)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--once", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.once:
        print(json.dumps(FEATURES[arguments.names[0]]()))
        return
    print("| feature | a second | the other's | ratio (range) | compiling, s | the other's |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in arguments.names:
        pythons = sys.executable, arguments.other
        rounds = [[run(python, name) for python in pythons] for _ in range(arguments.rounds)]
        ratios = [ours[0] / theirs[0] for ours, theirs in rounds]
        rates, waits = (
            " | ".join(f"{median(pair[side][part] for pair in rounds):{form}}" for side in (0, 1))
            for part, form in enumerate([",.0f", ".1f"])
        )
        lead = f"{median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})"
        print(f"| {name} | {rates} | {lead} | {waits} |", flush=True)


if __name__ == "__main__":
    main()
