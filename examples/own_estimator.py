"""An estimator of your own: a function from a batch to one weight for each step.

policygrad train CartPole-v1 --estimator examples/own_estimator.py:rank_in_batch
"""

import jax.numpy as jnp

from policygrad.estimators import Batch, total_return


def rank_in_batch(batch: Batch):
    """The share of episodes that this one beat, less the share that beat it. Biased, but robust."""
    returns = total_return(batch.rewards, gamma=batch.gamma)[0]
    ranks = jnp.sign(returns[:, None] - returns[None, :]).mean(axis=1)
    return jnp.broadcast_to(ranks, batch.rewards.shape)
