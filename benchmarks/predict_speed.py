"""Times `predict` on one observation beside Stable-Baselines3's, inside an environment's loop."""

import time
from statistics import median

import gymnasium as gym
import torch
from stable_baselines3 import PPO

import policygrad as pg

ROUNDS, CALLS = 9, 2000


def microseconds(policy, env, deterministic):
    (observation, _), total = env.reset(seed=0), 0.0
    for _ in range(CALLS):
        started = time.perf_counter()
        action, _ = policy.predict(observation, deterministic=deterministic)
        total += time.perf_counter() - started
        observation, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            observation, _ = env.reset()
    return 1e6 * total / CALLS


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("| environment | actions | µs | Stable-Baselines3's | ratio (range) |")
    print("|---|---|--:|--:|--:|")
    for name in ("CartPole-v1", "Pendulum-v1"):
        policies = pg.train(name, total_steps=1).policy, PPO("MlpPolicy", name, device="cpu")
        for deterministic in (True, False):
            rounds = [
                [microseconds(policy, gym.make(name), deterministic) for policy in policies]
                for _ in range(ROUNDS + 1)
            ][1:]
            ratios = [theirs / ours for ours, theirs in rounds]
            times = " | ".join(f"{median(side):.0f}" for side in zip(*rounds, strict=True))
            lead = f"{median(ratios):.1f}× ({min(ratios):.1f}–{max(ratios):.1f})"
            print(f"| {name} | {'greedy' if deterministic else 'sampled'} | {times} | {lead} |")
