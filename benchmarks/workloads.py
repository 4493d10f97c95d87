"""One timed PPO run of one trainer, printed as JSON. `speed.py` starts each in its own process.

All three get the same networks, batches, epochs, optimiser settings and entropy bonus.
"""

import json
import sys
import time

WORKLOADS = {
    "small": {"n_envs": 4, "n_steps": 128, "batch_size": 128, "n_epochs": 4},
    "wide": {"n_envs": 64, "n_steps": 128, "batch_size": 2048, "n_epochs": 4},
}
SHARED = {"learning_rate": 1e-3, "gamma": 0.99, "gae_lambda": 0.95, "ent_coef": 0.01}
ENV, EPISODES = "CartPole-v1", 30


def policygrad(shape, steps, seed):
    """The public `train`, with its log, checks and both normalisers on."""
    import policygrad as pg

    algorithm = pg.ppo(**shape, **SHARED, lr_schedule="constant")
    run = pg.train(ENV, algorithm, total_steps=steps, seed=seed, eval_episodes=EPISODES)
    return run.steps_per_second, run.return_mean


def rejax(shape, steps, seed):
    """Compiled ahead, with no log, and no evaluation inside the timing."""
    import jax
    from rejax import PPO

    ppo = PPO.create(
        env=ENV,
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": (64, 64)},
        num_envs=shape["n_envs"],
        num_steps=shape["n_steps"],
        num_minibatches=shape["n_envs"] * shape["n_steps"] // shape["batch_size"],
        num_epochs=shape["n_epochs"],
        max_grad_norm=0.5,
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        **SHARED,
    )
    key = jax.random.PRNGKey(seed)
    train = jax.jit(ppo.replace(eval_callback=lambda *_: 0).train).lower(key).compile()
    started = time.perf_counter()
    state, _ = jax.block_until_ready(train(key))
    seconds = time.perf_counter() - started
    _, returns = ppo.eval_callback(ppo, state, key)
    return steps / seconds, float(returns.mean())


def sb3(shape, steps, seed):
    """On one PyTorch thread: a second brings no steady gain at this size."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    torch.set_num_threads(1)
    shape = dict(shape)
    env = make_vec_env(ENV, shape.pop("n_envs"), seed)
    model = PPO("MlpPolicy", env, seed=seed, device="cpu", **shape, **SHARED)
    started = time.perf_counter()
    model.learn(steps)
    seconds = time.perf_counter() - started
    return model.num_timesteps / seconds, evaluate_policy(model, make_vec_env(ENV), EPISODES)[0]


TRAINERS = {"policygrad": policygrad, "rejax": rejax, "sb3": sb3}

if __name__ == "__main__":
    trainer, workload, steps, seed = sys.argv[1:]
    print(json.dumps(TRAINERS[trainer](WORKLOADS[workload], int(steps), int(seed))))
