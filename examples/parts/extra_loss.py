"""An extra loss with a metric of its own: prefer gentle torques."""

import jax.numpy as jnp

import policygrad as pg


def gentle(step: pg.LossInputs):
    effort = jnp.sum(step.distribution.mode() ** 2, axis=-1)
    return 0.01 * effort, {"effort": effort}


if __name__ == "__main__":
    run = pg.train("Pendulum-v1", pg.ppo(extra_loss=gentle), total_steps=60_000)
    print(run.return_mean, run.metrics["effort"][-1])
