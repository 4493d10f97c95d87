"""Any Optax optimiser. This one decays the weight matrices, and leaves the biases alone."""

import optax

import policygrad as pg

decaying = optax.adamw(1e-3, mask=lambda weights: {name: "weights" in name for name in weights})

if __name__ == "__main__":
    run = pg.train("CartPole-v1", pg.ppo(optimizer=decaying), total_steps=30_000)
    print(run.return_mean)
