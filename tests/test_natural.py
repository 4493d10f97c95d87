"""TRPO's step, against the natural gradient in closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from gymnasium.spaces import Box
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose
from toys import RichWalk, policy_for

import policygrad as pg
from policygrad.algorithms.executor import Executor
from policygrad.algorithms.losses import PolicyLoss
from policygrad.algorithms.natural import natural_step
from policygrad.algorithms.rows import Rows
from policygrad.algorithms.samples import Samples
from policygrad.policies.distributions import Categorical, Gaussian, Mixed
from policygrad.policies.encoders import Inputs


def test_divergences():
    logits = np.log([[[0.2, 0.8]], [[0.5, 0.5]]])
    one, other = (
        Mixed(Categorical(jnp.array(each)), Gaussian(jnp.array([mean]), jnp.log(jnp.array([std]))))
        for each, mean, std in zip(logits, (1.0, -1.0), (0.5, 2.0), strict=True)
    )
    normal = scipy.stats.norm(1, 0.5)
    continuous = -normal.entropy() - normal.expect(scipy.stats.norm(-1, 2).logpdf)
    assert one.kl(other) == pytest.approx(
        scipy.stats.entropy([0.2, 0.8], [0.5, 0.5]) + continuous, 1e-5
    )


@pytest.fixture(scope="module")
def linear():
    """A Gaussian whose mean is linear in two inputs, on 200 samples followed by padding."""
    rng = np.random.default_rng(0)
    actor = policy_for(Box(-9, 9, (2,)), Box(-1, 1, (1,)), net_arch=()).actor
    inputs = Inputs((np.float32(rng.normal(size=(256, 2)) @ [[3, 1], [0, 0.5]]),))
    noise = np.float32(rng.normal(size=(256, 1)))
    action = actor(inputs).sample(noise)
    samples = Samples(inputs, action, actor(inputs).log_prob(action), None)
    rows, loss = Rows.where(jnp.arange(256) < 200), PolicyLoss("ratio")

    @jax.jit
    def step(weights, limit):
        given = jax.tree.map(jnp.asarray, samples._replace(advantage=weights))
        return natural_step(
            loss,
            actor,
            given,
            rows,
            limit,
            jax.random.key(0),
            Executor(256),
        )[0]

    return actor, inputs, noise[:, 0], step


def test_the_step_is_the_natural_gradient_at_the_limit(linear):
    actor, inputs, noise, step = linear
    weights = noise * inputs.parts[0][:, 0] - noise**2
    features, std = np.column_stack([inputs.parts[0], np.ones(256)])[:200], np.exp(-0.7)
    scores = np.column_stack([features * noise[:200, None] / std, noise[:200] ** 2 - 1])
    fisher = np.diag([0, 0, 0, 2.0]) + 0.1 * np.eye(4)
    fisher[:3, :3] += features.T @ features / 200 / std**2
    direction = np.linalg.solve(fisher, weights[:200] @ scores / 200)
    expected = direction * np.sqrt(2e-4 / (direction @ fisher @ direction))
    moved = ravel_pytree(step(weights, 1e-4))[0] - ravel_pytree(actor)[0]
    assert_allclose(moved, expected, atol=2e-3 * abs(expected).max())


def test_a_step_that_is_too_long_is_shortened_and_no_signal_moves_nothing(linear):
    actor, inputs, noise, step = linear
    # Narrowing costs more KL than its quadratic says.
    divergence = actor(inputs).kl(step(1 - noise**2, 0.5)(inputs))[:200].mean()
    assert 0.25 < divergence <= 0.5
    assert step(0 * noise, 0.01) == actor


def test_it_learns_with_masks_mixed_actions_and_a_memory():
    algorithm = pg.trpo(network="gru", memory_size=4, net_arch=8, n_steps=8, lr_schedule="constant")
    run = pg.train(RichWalk(), algorithm, total_steps=10_000, eval_episodes=1)
    assert run.training_return > run.metrics["episode_return"][0] + 5
    assert 0.003 < np.median(run.metrics["approx_kl"][:10]) < 0.02
