"""One-step tasks whose answer is in an observation of an awkward size or type. The best is 1."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Discrete
from numpy.testing import assert_allclose, assert_array_equal
from toys import policy_for

import policygrad as pg

QUICK = {"algorithm": "a2c", "net_arch": [], "learning_rate": 0.05, "total_steps": 2048}


class Guess(gym.Env):
    action_space = Discrete(2)

    def __init__(self, space, show, pay=1.0):
        self.observation_space, self.show, self.pay = space, show, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.answer = int(self.np_random.integers(2))
        return self.show(self.answer), {}

    def step(self, action):
        return self.show(self.answer), self.pay * (action == self.answer), True, False, {}


def trained(space, show, **settings):
    return pg.train(lambda: Guess(space, show), **QUICK | settings)


def exported_actions(policy, observations):
    pg.export(policy, "policy.onnx")
    return onnxruntime.InferenceSession("policy.onnx").run(None, {"observation": observations})[0]


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        (np.float64, (1.7e9 - 60, 1.7e9 + 60)),
        (np.float64, (1.7e12, 1.7e12 + 1e-2)),
        (np.int64, (2**24, 2**24 + 1)),
        (np.float32, (0, 1e-8)),
    ],
)
def test_small_differences_are_kept(dtype, values):
    both = np.array(values, dtype)[:, None]
    run = trained(Box(0, 2e12, (1,), dtype), both.__getitem__, out="r")
    assert run.return_mean == 1
    assert_array_equal(pg.load("r").predict(both)[0], [0, 1])
    assert_array_equal(exported_actions(run.policy, both), [0, 1])


def test_a_feature_that_never_varied_is_ignored():
    run = trained(Box(-1, 1, (9,)), lambda answer: np.float32([answer, *[0] * 8]), net_arch=[8])
    before, after = (np.float32([[0, *[rest] * 8], [1, *[rest] * 8]]) for rest in (0, 1e-5))
    assert_array_equal(*(run.policy.inputs(each).parts[0] for each in (before, after)))
    assert_array_equal(run.policy.predict(after)[0], [0, 1])


@pytest.mark.parametrize(("dtype", "mark"), [(np.uint8, 1), (np.uint8, 255), (np.float32, 4000)])
def test_an_image_is_scaled_by_what_it_holds(dtype, mark):
    images = np.zeros((2, 20, 20, 1), dtype)
    images[0, 3, 4], images[1, 15, 4] = mark, mark
    run = trained(Box(0, mark, (20, 20, 1), dtype), images.__getitem__, network="mlp", out="r")
    policy = pg.load("r")
    assert_allclose(policy.actor.encoders[0](policy.inputs(images).parts[0]).max(), 1)
    assert run.return_mean == 1
    assert_array_equal(exported_actions(policy, images), [0, 1])


def test_a_cast_that_loses_something_is_named():
    space = Box(0, 255, (2,), np.uint8)
    with pytest.raises(pg.UsageError, match=r"0\.5 in its observation.*uint8.*turn it into 0"):
        trained(space, lambda answer: np.array([answer, 0.5]))
    policy = policy_for(space, Discrete(2))
    for lossy in ([0.5, 1], [256, 1], np.array([-1, 1])):
        with pytest.raises(pg.UsageError, match="cast"):
            policy.predict(lossy)
    assert policy.predict([255.0, 0.0])[0] in (0, 1)
    with pytest.raises(pg.UsageError, match="cast"):
        policy_for(Discrete(3), Discrete(2)).predict(1.5)


def test_a_scalar_stands_for_a_box_of_one_number():
    run = trained(Box(0, 1, (1,)), float)
    assert (run.return_mean, run.policy.predict(1.0)[0]) == (1, 1)


def test_reinforce_learns_from_tiny_rewards_as_from_large_ones():
    settings = QUICK | {"algorithm": "reinforce", "total_steps": 160}
    large, tiny = (
        pg.train(Guess(Box(0, 1, (1,)), float, pay), **settings).policy.actor.network.weights[0]
        for pay in (1.0, 1e-8)
    )
    assert abs(large).min() > 0.1
    assert_allclose(tiny, large, rtol=1e-3)


def test_too_many_actions_are_refused_at_once():
    with pytest.raises(pg.UsageError, match="1,000,000 values"):
        policy_for(Discrete(2), Discrete(10**6))


def test_predict_names_a_pair_from_reset_and_takes_an_empty_batch():
    policy = policy_for(Box(0, 1, (2,)), Box(0, 1, (3,)))
    with pytest.raises(pg.UsageError, match=r"\(observation, info\) pair"):
        policy.predict((np.zeros(2), {}))
    with pytest.raises(pg.UsageError, match="must hold numbers"):
        policy.predict([[0, 1], [0]])
    for empty in ([], np.zeros((0, 2))):
        assert policy.predict(empty)[0].shape == (0, 3)
