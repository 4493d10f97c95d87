"""Times memory, masks and pixels beside Stable-Baselines3, and one worker beside two.

Needs: pip install sb3-contrib "gymnasium[atari,mujoco,other]"
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from contextlib import closing
from statistics import median

import tasks

SHAPE = {"n_steps": 128, "batch_size": 256, "n_epochs": 4, "gamma": 0.99}
# Environment, copies, learning rate, and steps for us and for the peer.
WORKLOADS = {
    "gru": (tasks.blind_cartpole, 16, 1e-3, 100_000, 20_000),
    "masks": (tasks.MaskedTaxi, 16, 1e-3, 400_000, 50_000),
    "masks-host": (tasks.MaskedTaxi, 16, 1e-3, 200_000, 50_000),
    "cnn": (tasks.pong, 8, 2.5e-4, 8192, 8192),
    "cnn-shared": (tasks.pong, 8, 2.5e-4, 8192, 8192),
}


def ours(name):
    import policygrad as pg

    make, copies, rate, steps, _ = WORKLOADS[name]
    memory = {"network": "gru", "bptt_steps": SHAPE["n_steps"]} if name == "gru" else {}
    algorithm = pg.ppo(
        n_envs=copies, learning_rate=rate, share_encoder=name == "cnn-shared", **SHAPE, **memory
    )
    env = "Taxi-v4" if name == "masks" else make  # by its id, it runs from its table
    return pg.train(env, algorithm, total_steps=steps, eval_episodes=1).steps_per_second


def peer(name):
    """With the threads and the vector class that were fastest for it."""
    import sb3_contrib
    import stable_baselines3
    import torch
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

    make, copies, rate, _, steps = WORKLOADS[name]
    torch.set_num_threads(2 if "cnn" in name else 1)
    layers = {"net_arch": {"pi": [64, 64], "vf": [64, 64]}}
    algorithm, policy, extra = {
        "gru": (
            sb3_contrib.RecurrentPPO,
            "MlpLstmPolicy",
            {"lstm_hidden_size": 64, "shared_lstm": True, "enable_critic_lstm": False},
        ),
        "masks": (sb3_contrib.MaskablePPO, "MlpPolicy", {}),
        "cnn": (
            stable_baselines3.PPO,
            "CnnPolicy",
            {"features_extractor_class": same_cnn(), "share_features_extractor": name != "cnn"},
        ),
    }[name.partition("-")[0]]
    with closing((SubprocVecEnv if "cnn" in name else DummyVecEnv)([make] * copies)) as envs:
        model = algorithm(policy, envs, rate, policy_kwargs=layers | extra, device="cpu", **SHAPE)
        started = time.perf_counter()
        model.learn(steps)
        return model.num_timesteps / (time.perf_counter() - started)


def same_cnn():
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
    from torch import nn

    class CNN(BaseFeaturesExtractor):
        def __init__(self, space):
            super().__init__(space, 256)
            maps = [nn.Conv2d(4, 16, 8, 4), nn.ReLU(), nn.Conv2d(16, 32, 4, 2), nn.ReLU()]
            self.layers = nn.Sequential(*maps, nn.Flatten(), nn.Linear(32 * 81, 256), nn.ReLU())

        def forward(self, images):
            return self.layers(images)

    return CNN


def collecting(workers, copies):
    """Steps a second of Hopper-v5 under an untrained policy, with no learning."""
    import policygrad as pg

    with pg.Agent("Hopper-v5", n_envs=int(copies), workers=int(workers)) as agent:
        state, _ = agent.collect(agent.init())
        started = time.perf_counter()
        steps = sum(agent.collect(state)[1].valid.sum() for _ in range(320 // int(copies)))
        return steps / (time.perf_counter() - started)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*WORKLOADS, "workers-16", "workers-64"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--work", nargs="+", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.work:
        rate = globals()[arguments.work[0]](*arguments.work[1:])
        print(json.dumps([rate, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6]))
        return

    def run(job):
        command = [sys.executable, __file__, "--work", *job]
        return json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))

    print("| workload | steps/s | the other's | ratio (range) | peak MB | the other's |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in arguments.names:
        jobs = [("ours", name), ("peer", name)]
        if name.startswith("workers-"):
            jobs = [("collecting", workers, name.removeprefix("workers-")) for workers in "21"]
        rounds = [list(map(run, jobs)) for _ in range(arguments.rounds)]
        ratios = [mine[0] / theirs[0] for mine, theirs in rounds]
        rates, peaks = (
            " | ".join(f"{median(pair[side][part] for pair in rounds):,.0f}" for side in (0, 1))
            for part in (0, 1)
        )
        lead = f"{median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})"
        print(f"| {name} | {rates} | {lead} | {peaks} |", flush=True)


if __name__ == "__main__":
    main()
