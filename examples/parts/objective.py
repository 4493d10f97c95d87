"""Your own objective: PPO with a penalty on the KL in place of clipping."""

import jax.numpy as jnp

import policygrad as pg


def penalised(log_probs, old_log_probs, advantages):
    log_ratio = log_probs - old_log_probs
    kl = jnp.expm1(log_ratio) - log_ratio
    return jnp.exp(log_ratio) * advantages - 2.0 * kl


if __name__ == "__main__":
    run = pg.train("CartPole-v1", pg.ppo(objective=penalised), total_steps=30_000)
    print(run.return_mean)
