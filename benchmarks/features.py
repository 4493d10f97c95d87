"""Times each feature here and under another Python, which may hold another JAX or policygrad."""

import argparse
import json
import subprocess
import sys
import timeit
from functools import partial
from statistics import median

import equinox as eqx
import gymnasium as gym
import tasks

import policygrad as pg


def training(env, algorithm, steps, **settings):
    run = pg.train(env, algorithm, total_steps=steps, eval_episodes=1, device="cpu", **settings)
    return run.steps_per_second


def measuring():
    def seconds():
        return timeit.timeit(lambda: pg.measure("CartPole-v1", batches=200, episodes=16), number=1)

    seconds()  # compiles
    return 200 / seconds()


def predicting():
    policy = pg.train("CartPole-v1", "a2c", total_steps=1, eval_episodes=1).policy
    observation, _ = gym.make("CartPole-v1").reset(seed=0)
    policy.predict(observation)
    return 30_000 / timeit.timeit(lambda: policy.predict(observation), number=30_000)


def own_network(inputs, outputs, key):
    return eqx.nn.MLP(inputs, outputs, 64, 2, key=key)


# Each returns a rate, without compiling.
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
    print("| feature | a second | the other's | ratio (range) |")
    print("|---|--:|--:|--:|")
    for name in arguments.names:
        pythons = sys.executable, arguments.other
        rounds = [[run(python, name) for python in pythons] for _ in range(arguments.rounds)]
        ratios = [ours / theirs for ours, theirs in rounds]
        rates = " | ".join(f"{median(side):,.0f}" for side in zip(*rounds, strict=True))
        lead = f"{median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})"
        print(f"| {name} | {rates} | {lead} |", flush=True)


if __name__ == "__main__":
    main()
