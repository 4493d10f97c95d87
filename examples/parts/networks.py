"""A small policy that is quick to run, beside a larger critic of your own."""

import equinox as eqx
import jax

import policygrad as pg


def critic(inputs, outputs, key):
    return eqx.nn.MLP(inputs, outputs, width_size=128, depth=2, activation=jax.nn.gelu, key=key)


if __name__ == "__main__":
    algorithm = pg.ppo(net_arch=[16], activation="relu", critic_network=critic)
    run = pg.train("CartPole-v1", algorithm, total_steps=30_000)
    print(run.return_mean)
