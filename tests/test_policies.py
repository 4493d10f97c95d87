"""Spaces, distributions and the running statistics."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import policygrad as pg
from policygrad.policies.distributions import Categorical, Gaussian
from policygrad.policies.moments import Moments
from policygrad.policies.networks import MLP
from policygrad.policies.policy import make_policy
from policygrad.policies.spaces import describe_spaces

LINE = Box(-np.inf, np.inf, (1,))


def policy_for(observations, actions, **settings):
    spaces = describe_spaces(observations, actions)
    return make_policy(*spaces, pg.ppo(**settings), np.random.default_rng(0))


def test_distributions_agree_with_pytorch():
    first, second, action = np.random.default_rng(0).normal(size=(3, 5, 4)).astype(np.float32)
    ours = Gaussian(first, second)
    theirs = torch.distributions.Normal(torch.tensor(first), torch.tensor(second).exp())
    assert_allclose(ours.log_prob(action), theirs.log_prob(torch.tensor(action)).sum(1), rtol=1e-5)
    assert_allclose(ours.entropy(), theirs.entropy().sum(1), rtol=1e-5)
    choice = action.argmax(axis=1)
    ours, theirs = Categorical(first), torch.distributions.Categorical(logits=torch.tensor(first))
    assert_allclose(ours.log_prob(choice), theirs.log_prob(torch.tensor(choice)), rtol=1e-5)
    assert_allclose(ours.entropy(), theirs.entropy(), rtol=1e-5)


def test_discrete_actions_are_sampled_in_proportion_and_offset():
    policy, count = policy_for(Discrete(2, start=3), Discrete(3, start=5)), 20_000
    chances = np.array([0.2, 0.1, 0.7])
    table = MLP([jnp.log(jnp.array([chances[::-1], chances]))], [jnp.zeros(3)], "tanh")
    policy = dataclasses.replace(policy, actor=dataclasses.replace(policy.actor, network=table))
    actions, counts = np.unique(policy.actions(np.full(count, 4), np.uint32(0)), return_counts=True)
    assert_array_equal(actions, [5, 6, 7])
    assert (abs(counts / count - chances) < 4 * np.sqrt(chances * (1 - chances) / count)).all()
    assert policy.predict(4) == (7, None)
    assert_array_equal(policy.predict([3, 4])[0], [5, 7])


def test_box_actions_are_sampled_in_units_of_the_bounds():
    space = policy_for(LINE, Box(0, 1000, (1,))).action_space
    assert_array_equal(space.action(jnp.array([[0.0], [0.5], [-3]])), [[500], [750], [0]])
    policy = policy_for(LINE, Box(-np.arange(1, 7).reshape(2, 3), 9), log_std_init=0)
    assert policy.predict([0.0])[0].shape == (2, 3)
    distribution = policy(jnp.zeros((1, 1)))
    assert distribution.log_prob(distribution.mode())[0] == pytest.approx(-5.5136, abs=1e-4)


@pytest.mark.parametrize(
    "space",
    [
        Box(-0.1, 0.3, (2,), np.float64),
        Box(0, np.inf, (2,)),
        Box(-3, 4, (2, 2), np.int32),
        Box(1, 1, (1,)),
        Box(-1, 1, ()),
        Box(np.finfo(np.float32).min, np.finfo(np.float32).max, (1,)),
    ],
    ids=str,
)
def test_every_action_is_in_its_space(space):
    policy = policy_for(LINE, space, log_std_init=2)
    actions = policy.actions(np.zeros((200, 1)), np.uint32(0))
    assert all(space.contains(np.asarray(action)) for action in actions)
    assert abs(actions).max() < 100


def test_other_spaces_are_refused_by_name():
    with pytest.raises(pg.UsageError, match="observation space is a Dict"):
        describe_spaces(Dict({"a": LINE}), LINE)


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
    assert_allclose(policy.features(observations[:2]), [[-1, 0], [1, 0]], atol=1e-6)
