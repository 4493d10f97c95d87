"""Times what a run folder adds to training: its logs, its checkpoints and claiming it.

The cost is smaller than the noise between runs, so the calls themselves are timed.
"""

import tempfile
import time
from contextlib import contextmanager
from statistics import median

import gymnasium as gym

import policygrad as pg
from policygrad.runs import folder, writer
from policygrad.training import loop

WORKLOADS = {
    "ppo, the default run": ("CartPole-v1", "ppo", {}),
    "ppo, ten times the steps": ("CartPole-v1", "ppo", {"total_steps": 2_500_000}),
    "a2c": ("CartPole-v1", "a2c", {}),
    "reinforce": ("CartPole-v1", "reinforce", {}),
    "a2c, stepped in Python": (lambda: gym.make("CartPole-v1"), "a2c", {"total_steps": 200_000}),
}
spent, depth = 0.0, 0


def timed(function):
    def wrapper(*arguments):
        global spent, depth
        started, depth = time.perf_counter(), depth + 1
        result = function(*arguments)
        depth -= 1
        spent += (time.perf_counter() - started) * (depth == 0)
        return result

    return wrapper


@contextmanager
def timed_claim(*arguments, claim=folder.claim, **settings):
    held = claim(*arguments, **settings)
    timed(held.__enter__)()
    yield
    timed(held.__exit__)(None, None, None)


if __name__ == "__main__":
    loop.Trainer._keep, writer.Writer.save = timed(loop.Trainer._keep), timed(writer.Writer.save)
    folder.claim, folder.versions = timed_claim, timed(folder.versions)
    print("| run | seconds | the folder's share |\n|---|--:|--:|")
    for name, (env, algorithm, settings) in WORKLOADS.items():
        seconds, shares = [], []
        for seed in range(5):
            with tempfile.TemporaryDirectory() as out:
                spent = 0.0
                run = pg.train(env, algorithm, seed=seed, out=out, eval_episodes=1, **settings)
            seconds.append(run.train_seconds)
            shares.append(spent / run.train_seconds)
        print(f"| {name} | {median(seconds):.1f} | {median(shares):.1%} |", flush=True)
