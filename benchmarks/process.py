"""Wall time and peak memory of the whole `policygrad train CartPole-v1` process, on Linux."""

import os
import subprocess
import sys
import tempfile
import time
from statistics import median

TRAIN = ["-m", "policygrad", "train", "CartPole-v1"]
# RL Baselines3 Zoo's settings for this task. Like ours, it is then scored over 30 episodes.
ZOO = """
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

torch.set_num_threads(1)
model = PPO(
    "MlpPolicy", make_vec_env("CartPole-v1", 8, 0), n_steps=32, batch_size=256, n_epochs=20,
    gamma=0.98, gae_lambda=0.8, learning_rate=lambda left: 1e-3 * left,
    clip_range=lambda left: 0.2 * left, seed=0,
).learn(100_000)
model.save("model")
assert evaluate_policy(model, make_vec_env("CartPole-v1", 10), 30)[0] == 500
"""
CASES = {
    "`--help`": (["-m", "policygrad", "--help"], "warm"),
    "default run, empty cache": (TRAIN, "cold"),
    "default run, warm cache": (TRAIN, "warm"),
    "Stable-Baselines3 with its Zoo recipe": (["-c", ZOO], "warm"),
}


def measure(arguments, cache):
    with tempfile.TemporaryDirectory() as scratch:
        settings = {"JAX_COMPILATION_CACHE_DIR": f"{cache or scratch}/programs"}
        settings["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        started = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=scratch,
            env=os.environ | settings,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"python {' '.join(arguments)} failed")
        return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6


def main():
    results = {name: [] for name in CASES}
    with tempfile.TemporaryDirectory() as cache:
        measure(TRAIN, cache)
        for _ in range(5):
            for name, (arguments, state) in CASES.items():
                results[name].append(measure(arguments, cache if state == "warm" else None))
    print("| command | seconds | peak MB (range) |\n|---|--:|--:|")
    for name, runs in results.items():
        seconds, peaks = zip(*runs, strict=True)
        spread = f"{min(peaks):.0f}–{max(peaks):.0f}"
        print(f"| {name} | {median(seconds):.2f} | {median(peaks):.0f} ({spread}) |")


if __name__ == "__main__":
    main()
