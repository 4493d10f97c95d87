"""The pure functions, against hand values, naive definitions and Stable-Baselines3."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from stable_baselines3.common.buffers import RolloutBuffer

from policygrad import UsageError
from policygrad import estimators as est

LIBRARIES = {"numpy": np.asarray, "torch": torch.as_tensor, "jax": jnp.asarray}
library = pytest.mark.parametrize("library", LIBRARIES)


def call(library, function, *arrays, **settings):
    converted = [LIBRARIES[library](np.array(array)) for array in arrays]
    result = function(*converted, **settings)
    assert type(result) is type(converted[0])
    return np.asarray(result)


@st.composite
def rollouts(draw):
    shape = draw(st.sampled_from([(1, 1), (6, 1), (17, 3)]))
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    rewards, values, next_values = rng.normal(size=(3, *shape)).astype(np.float32)
    terminated, truncated = rng.random((2, *shape)) < draw(st.sampled_from([0, 0.1, 0.5]))
    next_values[:-1] = np.where((terminated | truncated)[:-1], next_values[:-1], values[1:])
    return rewards, values, next_values, terminated, truncated


fractions = st.sampled_from([0.0, 1.0]) | st.floats(0.01, 1)


def steps_until_end(t, column, terminated, truncated):
    for k in range(t, len(terminated)):
        yield k
        if terminated[k, column] or truncated[k, column]:
            return


@library
@given(rollouts(), fractions, fractions)
def test_gae_equals_its_quadratic_definition(library, rollout, gamma, gae_lambda):
    rewards, values, next_values, terminated, truncated = rollout
    errors = rewards + gamma * next_values * ~terminated - values
    expected = np.zeros(rewards.shape)
    for t, column in np.ndindex(rewards.shape):
        for k in steps_until_end(t, column, terminated, truncated):
            expected[t, column] += (gamma * gae_lambda) ** (k - t) * errors[k, column]
    found = call(library, est.gae, *rollout, gamma=gamma, gae_lambda=gae_lambda)
    assert_allclose(found, expected, atol=1e-5)


@library
@given(rollouts(), fractions, fractions)
def test_gae_equals_stable_baselines3(library, rollout, gamma, gae_lambda):
    rewards, values, next_values, terminated, truncated = rollout
    rows, copies = rewards.shape
    space, ended = gym.spaces.Discrete(1), terminated | truncated
    buffer = RolloutBuffer(rows, space, space, "cpu", gae_lambda, gamma, copies)
    # Its collector handles a time limit by adding the bootstrap to the reward.
    buffer.rewards[:] = rewards + gamma * next_values * (truncated & ~terminated)
    buffer.values[:], buffer.episode_starts[1:] = values, ended[:-1]
    buffer.compute_returns_and_advantage(torch.tensor(next_values[-1]), ended[-1])
    found = call(library, est.gae, *rollout, gamma=gamma, gae_lambda=gae_lambda)
    assert_allclose(found, buffer.advantages, atol=1e-5)


@library
@given(rollouts(), fractions, st.sampled_from([1, 2, 5, 40]))
def test_n_step_equals_its_definition(library, rollout, gamma, n):
    rewards, values, next_values, terminated, truncated = rollout
    expected = -values.astype(float)
    for t, column in np.ndindex(rewards.shape):
        steps = list(steps_until_end(t, column, terminated, truncated))[:n]
        expected[t, column] += sum(gamma ** (k - t) * rewards[k, column] for k in steps)
        if not terminated[steps[-1], column]:
            expected[t, column] += gamma ** len(steps) * next_values[steps[-1], column]
    assert_allclose(
        call(library, est.n_step, *rollout, gamma=gamma, td_steps=n), expected, atol=1e-5
    )


@library
@given(rollouts(), fractions)
def test_reward_to_go_equals_its_definition(library, rollout, gamma):
    rewards, _, _, terminated, truncated = rollout
    expected = np.zeros(rewards.shape)
    for t, column in np.ndindex(rewards.shape):
        for k in steps_until_end(t, column, terminated, truncated):
            expected[t, column] += gamma ** (k - t) * rewards[k, column]
    found = call(library, est.reward_to_go, rewards, terminated, truncated, gamma=gamma)
    assert_allclose(found, expected, atol=1e-5)


@library
@pytest.mark.parametrize(
    ("terminated", "truncated", "targets"),
    [(0, 1, [2.75, 3.5, 5]), (1, 0, [1.75, 1.5, 1]), (1, 1, [1.75, 1.5, 1])],
)
def test_counter_targets_from_whole_numbers(library, terminated, truncated, targets):
    arrays = [1, 1, 1], [2, 4, 6], [4, 6, 8], [0, 0, terminated], [0, 0, truncated]
    assert_allclose(call(library, est.gae, *arrays, gamma=0.5, gae_lambda=1) + arrays[1], targets)


@library
@pytest.mark.parametrize(
    ("truncates", "advantages"), [(True, [0.9375, -0.25, -1]), (False, [0.6875, -1.25, -5])]
)
def test_the_next_episode_does_not_leak_into_this_one(library, truncates, advantages):
    ends = np.array([False, False, True] * 2)
    arrays = [1.0] * 3 + [100.0] * 3, [2.0, 4, 6] * 2, [4.0, 6, 8] * 2
    flags = ends & (not truncates), ends & truncates
    found = call(library, est.gae, *arrays, *flags, gamma=0.5, gae_lambda=0.5)
    assert_allclose(found[:3], advantages)


@library
def test_a_terminal_value_is_never_read(library):
    found = call(library, est.td_target, [1.0], [np.nan], [True], gamma=0.5)
    assert found == [1.0]


@library
def test_leave_one_out_baselines(library):
    assert_allclose(call(library, est.leave_one_out_mean, [0, 0, 3, 0]), [1, 1, 0, 1])
    assert_allclose(call(library, est.optimal_baseline, [1.0, 2, 4], [1.0, 3, 0]), [2, 1, 1.75])
    assert_allclose(call(library, est.optimal_baseline, [1.0, 2], [0.0, 5]), [2, 0])
    with pytest.raises(UsageError, match="at least 2 episodes"):
        call(library, est.leave_one_out_mean, [1.0])


@library
def test_a_huge_score_does_not_enter_its_own_baseline(library):
    returns, norms = np.float32([100, 2, 4]), np.float32([1e12, 1, 1])
    assert call(library, est.optimal_baseline, returns, norms)[0] == 3


@pytest.mark.parametrize("name", est.LADDER)
def test_every_rung_gives_the_same_weights_in_each_library(name):
    rng = np.random.default_rng(0)
    rewards, values, next_values, q_values = rng.normal(size=(4, 5, 3)).astype(np.float32)
    last = np.arange(5)[:, None] == np.array([[4, 1, 2]])
    valid = np.arange(5)[:, None] <= np.array([[4, 1, 2]])
    rewards[~valid] = np.nan
    arrays = rewards, last, np.zeros_like(last), valid, values, next_values, q_values

    def weights(rewards, terminated, truncated, valid, values, next_values, q_values):
        norms = values[0] ** 2
        batch = est.Batch(
            rewards, terminated, truncated, valid, None, values, next_values, q_values, norms
        )
        return est.LADDER[name](batch._replace(gamma=0.9, td_steps=2), discount_steps=True)

    expected = call("numpy", weights, *arrays)
    assert np.isfinite(expected).all()
    assert np.array_equal(expected != 0, valid)
    for other in ("torch", "jax"):
        assert_allclose(call(other, weights, *arrays), expected, atol=1e-5)


def gradient(library, function, at, *arrays, **settings):
    arrays = [LIBRARIES[library](np.array(array, np.float32)) for array in arrays]
    if library == "jax":
        return jax.grad(lambda x: function(x, *arrays, **settings).sum())(jnp.array(at, float))
    at = torch.tensor(at, dtype=torch.float32, requires_grad=True)
    function(at, *arrays, **settings).sum().backward()
    return at.grad


@pytest.mark.parametrize("library", ["torch", "jax"])
class TestGradients:
    def test_until_now_is_discounted_reward_to_go(self, library):
        rewards, valid = [[1.0], [2], [4], [9]], [[1], [1], [1], [0]]
        at = [[-1.0], [-2], [-3], [-4]]
        found = gradient(library, est.probability_until_now, at, rewards, valid, gamma=0.5)
        assert_allclose(found, [[3], [2], [1], [0]])
        ends = np.array([[0], [0], [1], [0]])
        batch = est.Batch(np.array(rewards), ends, 0 * ends, np.array(valid), gamma=0.5)
        assert_allclose(est.LADDER["probability-until-now"](batch), found)

    def test_on_policy_the_three_objectives_agree(self, library):
        at, weights = [-1.0, -2.0], [3.0, -4.0]
        assert_allclose(gradient(library, est.score_function, at, weights), weights)
        assert_allclose(gradient(library, est.importance_ratio, at, at, weights), weights)
        assert_allclose(gradient(library, est.clipped, at, at, weights, clip_range=0.2), weights)

    def test_clipping_stops_only_moves_that_gain(self, library):
        at, old, weights = np.log([2, 2, 0.5, 0.5]).tolist(), [0.0] * 4, [1.0, -1, 1, -1]
        found = gradient(library, est.clipped, at, old, weights, clip_range=0.2)
        assert_allclose(found, [0, -2, 0.5, 0], rtol=1e-6)
        values = call(library, est.clipped, at, old, weights, clip_range=0.2)
        assert_allclose(values, [1.2, -2, 0.5, -0.8], rtol=1e-6)

    def test_weights_get_no_gradient(self, library):
        assert_allclose(gradient(library, lambda x: est.score_function(x, x), [3.0]), [3])

    def test_a_td_target_gets_no_gradient(self, library):
        def loss(table, reward, terminated):
            target = est.td_target(reward, table[1:2], terminated, gamma=0.5)
            return est.half_squared_error(table[:1], target)

        assert_allclose(gradient(library, loss, [2.0, 4, 6, 8], [1], [0]), [-1, 0, 0, 0])


@library
@pytest.mark.parametrize(
    ("function", "count", "settings"),
    [
        (est.gae, 5, {"gamma": 0.9, "gae_lambda": 0.9}),
        (est.n_step, 5, {"gamma": 0.9, "td_steps": 2}),
        (est.reward_to_go, 3, {}),
        (est.total_return, 2, {}),
        (est.score_function, 2, {}),
        (est.probability_until_now, 3, {}),
        (est.importance_ratio, 3, {}),
        (est.clipped, 3, {"clip_range": 0.2}),
        (est.half_squared_error, 2, {}),
    ],
)
def test_a_column_among_vectors_is_refused_with_both_shapes(library, function, count, settings):
    for odd in range(count):
        arrays = [np.ones((3, 1) if place == odd else 3) for place in range(count)]
        with pytest.raises(UsageError, match=r"\(3, 1\).*\(3,\)|\(3,\).*\(3, 1\)"):
            call(library, function, *arrays, **settings)
