"""One timed run of one trainer, printed as JSON. `speed.py` starts each in its own process.

All get the same networks, batches, epochs, optimiser settings and entropy bonus.
"""

import collections
import itertools
import json
import os
import sys
import time
import timeit
from statistics import mean, median
from typing import NamedTuple


class Workload(NamedTuple):
    env: str
    n_envs: int
    n_steps: int
    batch_size: int | None
    """None for A2C."""
    n_epochs: int
    steps: dict[str, int]
    """For each trainer that runs it."""
    seeds: int = 1
    device: str = "cpu"
    activation: str = "tanh"
    net_arch: tuple[int, ...] = (64, 64)


WORKLOADS = {
    "small": Workload("CartPole-v1", 4, 128, 128, 4, {"rejax": 2**20, "sb3": 2**15}),
    "wide": Workload("CartPole-v1", 64, 128, 2048, 4, {"rejax": 2**21, "sb3": 2**17}),
    "record": Workload("Pendulum-v1", 4, 1024, 256, 2, {"matrix": 2**21}, activation="relu"),
    "16 seeds": Workload("CartPole-v1", 4, 128, 128, 4, {"rejax": 2**17}, seeds=16),
    # No code was tuned on these two.
    "medium": Workload("Acrobot-v1", 32, 64, 512, 5, {"rejax": 2**20}),
    "large networks": Workload(
        "CartPole-v1", 32, 128, 1024, 3, {"rejax": 2**19}, net_arch=(256, 256)
    ),
    "4,096 copies": Workload("CartPole-v1", 4096, 128, 2**15, 4, {"rejax": 2**25}, device="gpu"),
    "256 seeds": Workload("CartPole-v1", 4, 128, 128, 4, {"rejax": 2**18}, 256, device="gpu"),
    "a2c": Workload("CartPole-v1", 16, 16, None, 1, {"sb3": 2**17}),
    "one-robot": Workload("HalfCheetah-v5", 1, 2048, 64, 10, {"sb3": 2**16, "sbx": 2**16}),
    "many-robots": Workload("HalfCheetah-v5", 16, 128, 256, 10, {"sb3": 2**17, "sbx": 2**17}),
    "lander": Workload("LunarLander-v3", 16, 1024, 64, 4, {"sb3": 2**17, "sbx": 2**17}),
}
SHARED = {"learning_rate": 1e-3, "gamma": 0.99, "gae_lambda": 0.95, "ent_coef": 0.01}


def shape(work):
    minibatches = {"batch_size": work.batch_size, "n_epochs": work.n_epochs}
    return {"n_steps": work.n_steps, **SHARED, **(minibatches if work.batch_size else {})}


def policygrad(work, seed):
    """The public `train`, with its log, checks and both normalisers on."""
    import policygrad as pg

    steps = max(work.steps.values())
    run = pg.train(
        work.env,
        "ppo" if work.batch_size else "a2c",
        n_envs=work.n_envs,
        **shape(work),
        critic_learning_rate=SHARED["learning_rate"],
        lr_schedule="constant",
        total_steps=steps,
        seed=seed * work.seeds,
        seeds=work.seeds if work.seeds > 1 else None,
        activation=work.activation,
        net_arch=work.net_arch,
        eval_episodes=1,
        device=work.device,
    )
    logs = [each.metrics for each in getattr(run, "runs", [run])]
    ends = [first_and_last([x for x in log["episode_return"].tolist() if x == x]) for log in logs]
    return run.steps_per_second, *map(mean, zip(*ends, strict=True))


def first_and_last(returns):
    """Of the training episodes, over a tenth of the updates each."""
    tenth = -(-len(returns) // 10)
    return mean(returns[:tenth]), mean(returns[-tenth:])


def matrix(work, seed):
    """The steps a second that one core would take, if they cost only their matrix products."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    for name in ["OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"]:  # they can halve the rate
        os.environ.pop(name, None)
    import numpy as np

    size, weights = 1024, 3 * 64 + 64 * 64 + 64
    square = np.random.default_rng(seed).standard_normal((size, size), np.float32)
    rate = 2 * size**3 / median(timeit.repeat(lambda: square @ square, number=1, repeat=50))
    # Each of two networks makes one pass to collect, and three in each epoch.
    return rate / (2 * 2 * weights * (1 + 3 * work.n_epochs)), None, None


def rejax(work, seed):
    """Compiled ahead, with no log, and no evaluation inside the timing. Seeds are vmapped."""
    import jax
    from rejax import PPO

    steps = work.steps["rejax"]
    ppo = PPO.create(
        env=work.env,
        agent_kwargs={"activation": work.activation, "hidden_layer_sizes": work.net_arch},
        num_envs=work.n_envs,
        num_steps=work.n_steps,
        num_minibatches=work.n_envs * work.n_steps // work.batch_size,
        num_epochs=work.n_epochs,
        max_grad_norm=0.5,
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        **SHARED,
    )
    key, over_seeds = jax.random.PRNGKey(seed), lambda function: function
    if work.seeds > 1:
        key, over_seeds = jax.random.split(key, work.seeds), jax.vmap
    train = over_seeds(ppo.replace(eval_callback=lambda *_: 0).train)
    train = jax.jit(train).lower(key).compile()
    started = time.perf_counter()
    state, _ = jax.block_until_ready(train(key))
    seconds = time.perf_counter() - started
    _, returns = over_seeds(lambda *each: ppo.eval_callback(ppo, *each))(state, key)
    return work.seeds * steps / seconds, None, float(returns.mean())


def sb3(work, seed):
    """On one PyTorch thread: a second brings no steady gain at this size."""
    import torch
    from stable_baselines3 import A2C, PPO

    torch.set_num_threads(1)
    if work.batch_size:
        return stable_baselines(PPO, work, work.steps["sb3"], seed, device="cpu")
    return stable_baselines(A2C, work, work.steps["sb3"], seed, device="cpu", use_rms_prop=False)


def sbx(work, seed):
    from sbx import PPO

    return stable_baselines(
        PPO, work, work.steps["sbx"], seed, policy_kwargs={"net_arch": [64, 64]}
    )


def stable_baselines(algorithm, work, steps, seed, **settings):
    """The first update is not timed, since SBX compiles in it."""
    from stable_baselines3.common.env_util import make_vec_env

    env = make_vec_env(work.env, work.n_envs, seed)
    model = algorithm("MlpPolicy", env, seed=seed, **shape(work), **settings).learn(1)
    before, started = model.num_timesteps, time.perf_counter()
    model.learn(steps - before, reset_num_timesteps=False)
    rate = (model.num_timesteps - before) / (time.perf_counter() - started)
    # Each copy's episodes, by the update in which they ended.
    updates = collections.defaultdict(list)
    for copy in env.envs:
        ends = itertools.accumulate(copy.get_episode_lengths())
        for end, total in zip(ends, copy.get_episode_rewards(), strict=True):
            updates[(end - 1) // work.n_steps].append(total)
    return rate, *first_and_last([mean(updates[number]) for number in sorted(updates)])


if __name__ == "__main__":
    trainer, workload, seed = sys.argv[1:]
    print(json.dumps(globals()[trainer](WORKLOADS[workload], int(seed))))
