"""Distributions, networks and the running statistics."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from torch.nn import functional
from toys import policy_for

import policygrad as pg
from policygrad.policies.distributions import Categorical, Gaussian
from policygrad.policies.moments import Moments

LINE = Box(-np.inf, np.inf, (1,))


def test_distributions_agree_with_pytorch():
    first, second, action = np.random.default_rng(0).normal(size=(3, 5, 4)).astype(np.float32)
    ours = Gaussian(first, second)
    theirs = torch.distributions.Normal(torch.tensor(first), torch.tensor(second).exp())
    assert_allclose(ours.log_prob(action), theirs.log_prob(torch.tensor(action)).sum(1), rtol=1e-5)
    assert_allclose(ours.entropy(), theirs.entropy().sum(1), rtol=1e-5)
    choice = action.argmax(axis=1)
    ours, theirs = (
        Categorical(first[:, None]),
        torch.distributions.Categorical(logits=torch.tensor(first)),
    )
    assert_allclose(
        ours.log_prob(choice[:, None]), theirs.log_prob(torch.tensor(choice)), rtol=1e-5
    )
    assert_allclose(ours.entropy(), theirs.entropy(), rtol=1e-5)


def test_predict_refuses_the_wrong_shape():
    with pytest.raises(pg.UsageError, match=r"shape \(1,\)"):
        policy_for(LINE, LINE).predict(np.zeros((2, 3)))


@given(st.integers(0, 1000), st.integers(0, 20))
def test_moments_merge_to_those_of_all_valid_samples(seed, cut):
    rng = np.random.default_rng(seed)
    samples, valid = rng.normal(1000, 2, (20, 3)).astype(np.float32), rng.random(20) < 0.7
    first = np.arange(20) < cut
    moments = Moments.empty(3)
    for part in (first, ~first):
        moments = moments.merge(jax.jit(Moments.of)(samples, valid & part))
    assert_allclose(moments.mean, samples[valid].mean(axis=0), rtol=1e-6)
    assert_allclose(moments.variance, samples[valid].astype(float).var(axis=0), rtol=1e-3)


def test_observations_are_standardised_and_a_constant_becomes_0():
    observations = jnp.array([[998, 0.1], [1002, 0.1]] * 500)
    policy = policy_for(Box(0, 2000, (2,)), LINE).having_seen(observations, jnp.ones(1000, bool))
    assert_allclose(policy.inputs(observations[:2]).parts[0], [[-1, 0], [1, 0]], atol=1e-6)


@pytest.mark.parametrize(("shape", "channels_first"), [((3, 28, 24), True), ((22, 21, 2), False)])
def test_the_cnn_equals_pytorch(shape, channels_first):
    (cnn,) = policy_for(Box(0, 255, shape, np.uint8), LINE).actor.encoders
    images = np.random.default_rng(0).integers(256, size=(2, *shape), dtype=np.uint8)
    maps = torch.tensor(images if channels_first else images.transpose(0, 3, 1, 2)) / 255
    for weight, stride in zip(cnn.weights, (4, 2), strict=False):
        # Rows are a block's row, column and channel, then the block's place in the filter.
        filters = torch.tensor(np.array(weight)).reshape(stride, stride, maps.shape[1], 2, 2, -1)
        filters = filters.permute(5, 2, 3, 0, 4, 1).flatten(4, 5).flatten(2, 3)
        maps = functional.pad(maps, (0, -maps.shape[3] % stride, 0, -maps.shape[2] % stride))
        maps = functional.conv2d(maps, filters, stride=stride).relu()
    expected = (maps.permute(0, 2, 3, 1).flatten(1) @ torch.tensor(np.array(cnn.weights[2]))).relu()
    assert_allclose(cnn(jnp.asarray(images)), expected, atol=1e-5)


def test_the_gru_equals_pytorch():
    gru = policy_for(Box(0, 1, (3,)), LINE, network="gru", memory_size=5).actor.network
    theirs, inputs = torch.nn.GRU(3, 5), torch.randn(7, 2, 3, generator=torch.manual_seed(0))
    ours = gru.entry.weights[0].T, gru.recurrence.T, gru.entry.biases[0], np.zeros(15)
    for parameter, value in zip(theirs.parameters(), ours, strict=True):
        parameter.data[:] = torch.tensor(np.array(value))
    _, memory = gru.unroll(jnp.asarray(inputs.numpy()), jnp.zeros((2, 5)), jnp.zeros((7, 2), bool))
    assert_allclose(memory, theirs(inputs)[1][0].detach(), atol=1e-6)
