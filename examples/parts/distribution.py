"""Your own action distribution: a Gaussian whose spread depends on the observation."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.stats import norm

import policygrad as pg


class Adaptive(NamedTuple):
    outputs: jax.Array
    log_std: jax.Array

    outputs_per_cell = 2

    def sample(self, normal_noise):
        return self.mode() + self.deviation() * normal_noise

    def mode(self):
        return jnp.split(self.outputs, 2, axis=-1)[0]

    def deviation(self):
        return jnp.exp(self.log_std + jnp.tanh(jnp.split(self.outputs, 2, axis=-1)[1]))

    def log_prob(self, action):
        return norm.logpdf(action, self.mode(), self.deviation()).sum(axis=-1)

    def entropy(self):
        return 0.5 * jnp.log(2 * jnp.pi * jnp.e * self.deviation() ** 2).sum(axis=-1)


if __name__ == "__main__":
    run = pg.train("Pendulum-v1", pg.ppo(distribution=Adaptive), total_steps=60_000)
    print(run.return_mean)
