"""Schedules count optimiser steps, of which the default PPO takes 64 in each update."""

import optax

import policygrad as pg

algorithm = pg.ppo(
    learning_rate=optax.cosine_decay_schedule(1e-3, 1000),
    clip_range=optax.linear_schedule(0.3, 0.1, 1000),
    ent_coef=optax.linear_schedule(0.02, 0.0, 500),
    target_kl=0.03,
)

if __name__ == "__main__":
    run = pg.train("CartPole-v1", algorithm, total_steps=30_000)
    print(run.return_mean, run.metrics["learning_rate"])
