"""Every fixed-size space, and action masks."""

import dataclasses
import json
import math

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.utils.env_checker import data_equivalence
from numpy.testing import assert_allclose, assert_array_equal
from toys import Counter, RichWalk, policy_for, set_up

import policygrad as pg
from policygrad.envs.spaces import Spaces, describe_spaces
from policygrad.envs.spaces.actions import Actions
from policygrad.envs.task import find_task
from policygrad.policies.distributions import Gaussian, distribution_of
from policygrad.policies.encoders import CNN, encode
from policygrad.policies.networks import MLP

LINE = Box(-np.inf, np.inf, (1,))


class Strict(gym.Env):
    """Gives random observations, and fails on an action that is not in its space or its mask."""

    def __init__(self, observations, actions, reward=lambda action: 1.0, masks=None, way="info"):
        self.observation_space, self.action_space = observations, actions
        self.reward, self.masks, self.way = reward, masks, way
        if way == "method":
            self.action_masks = lambda: self.mask
        elif way == "observation":
            self.observation_space = Dict(rest=observations, action_mask=MultiBinary(4))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.time = 0
        return self._show()

    def step(self, action):
        assert self.action_space.contains(action), action
        assert self.masks is None or self.mask[action - self.action_space.start]
        self.time += 1
        observation, info = self._show()
        return observation, self.reward(action), self.time == 3, False, info

    def _show(self):
        observation = self.observation_space.sample()
        if self.masks is None:
            return observation, {}
        self.mask = self.masks(self)
        if self.way == "observation":
            observation["action_mask"] = self.mask
        return observation, {"action_mask": self.mask} if self.way == "info" else {}


def random_leaf(rng):
    shape = tuple(rng.integers(1, 4, rng.integers(3)).tolist())
    integer = rng.choice([np.int8, np.uint8, np.int16, np.int32, np.int64, np.uint64])
    offset = int(rng.choice([0, 5, np.iinfo(integer).max - 9, np.iinfo(integer).min // 2]).item())
    offset = min(offset, np.iinfo(integer).max - 9)
    low = rng.choice([-np.inf, -3.3, 0.1], shape)
    high = rng.choice([np.inf, 0.1, 7.7], shape)
    real = rng.choice([np.float16, np.float32, np.float64])
    return [
        lambda: Discrete(int(rng.integers(1, 5)), start=offset, dtype=integer),
        lambda: MultiDiscrete(
            rng.integers(1, 5, shape or 2), integer, start=np.full(shape or 2, offset, integer)
        ),
        lambda: MultiBinary(shape or 3),
        lambda: Box(np.asarray(low, real), np.asarray(high, real), dtype=real),
        lambda: Box(-2 * (np.iinfo(integer).min < 0), 6, shape, integer),
        lambda: Box(0, 1, shape, bool),
    ][rng.integers(6)]()


def random_space(rng, depth=2):
    if not depth or rng.random() < 0.3:
        return random_leaf(rng)
    parts = [random_space(rng, depth - 1) for _ in range(rng.integers(1, 4))]
    return Tuple(parts) if rng.random() < 0.5 else Dict(list(zip("zay", parts, strict=False)))


@pytest.mark.parametrize("seed", range(8))
def test_random_nested_spaces_train_save_and_predict(seed):
    rng = np.random.default_rng(seed)
    observations, actions = random_space(rng), random_space(rng)
    algorithm = [pg.ppo, pg.a2c, pg.reinforce][seed % 3](
        estimator=["gae", "advantage", "optimal-baseline", "value-baseline"][seed % 4],
        network=["mlp", "gru"][seed // 4],
        net_arch=[4],
        n_envs=2,
        log_std_init=1,
    )
    reward = rng.random
    run = pg.train(
        lambda: Strict(observations, actions, lambda _: reward()),
        algorithm,
        total_steps=300,
        out="run",
        eval_episodes=2,
    )
    assert np.isfinite(run.metrics["entropy"]).all()
    observation = observations.sample()
    action, _ = pg.load("run").predict(observation)
    assert actions.contains(action)
    assert data_equivalence(action, run.policy.predict(observation)[0])


@pytest.mark.parametrize("seed", range(150))
def test_any_sample_becomes_an_action_in_the_space(seed):
    rng = np.random.default_rng(seed)
    space = random_space(rng)
    described = describe_spaces(space, space)
    assert Spaces.from_dict(json.loads(json.dumps(described.to_dict()))) == described
    actions = described.actions
    choices = rng.integers(actions.choices, size=(20, len(actions.choices)))
    cells = rng.normal(size=(20, actions.continuous)) * rng.choice([0.5, 1e6], (20, 1))
    parts = actions.from_samples(np.hstack([choices, cells]).astype(np.float32))
    for row in range(20):
        pairs = zip(actions.leaves, parts, strict=True)
        action = actions.join(
            [p[row] if leaf.kind == "Discrete" else p[row, ...] for leaf, p in pairs]
        )
        assert space.contains(action), action
        described.observations.pack(action)


@pytest.mark.parametrize(
    "space",
    [
        Box(-0.1, 0.3, (2,), np.float64),
        Box(0, np.inf, (2,)),
        Box(-3, 4, (2, 2), np.int32),
        Box(1, 1, (1,)),
        Box(-1, 1, ()),
        Box(np.finfo(np.float32).min, np.finfo(np.float32).max, (1,)),
        Box(-np.inf, np.inf, (1,), np.int64),
    ],
    ids=str,
)
@pytest.mark.parametrize("xp", [np, jnp])
def test_box_actions_fit_on_the_host_and_compiled(space, xp):
    samples = 7 * np.random.default_rng(0).normal(size=(50, math.prod(space.shape)))
    (actions,) = Actions.of(space).from_samples(xp.asarray(samples, np.float32))
    assert all(space.contains(np.asarray(action)) for action in actions)
    assert abs(actions).max() < 100


def test_bounds_past_what_a_float_holds():
    space = Box(np.array([2**60 + 1]), np.array([2**60 + 3]), dtype=np.int64)
    (actions,) = Actions.of(space).from_samples(np.float32([[-9], [0], [9]]))
    assert all(map(space.contains, actions))


def test_offset_actions_are_learned():
    run = pg.train(
        lambda: Strict(LINE, Discrete(3, start=5), lambda a: float(a == 7)), total_steps=10_000
    )
    assert run.policy.predict([0.0]) == (7, None)
    assert run.return_mean == 3


def test_discrete_actions_are_sampled_in_proportion():
    policy, count = policy_for(Discrete(2, start=3), Discrete(3, start=5)), 20_000
    chances = np.array([0.2, 0.1, 0.7])
    table = MLP([jnp.log(jnp.array([chances[::-1], chances]))], [jnp.zeros(3)], "tanh")
    policy = dataclasses.replace(policy, actor=dataclasses.replace(policy.actor, network=table))
    (drawn,), _ = policy.act(np.full(count, 1), None, None, np.random.default_rng(0))
    actions, counts = np.unique(drawn, return_counts=True)
    assert_array_equal(actions, [5, 6, 7])
    assert (abs(counts / count - chances) < 4 * np.sqrt(chances * (1 - chances) / count)).all()
    assert_array_equal(policy.predict([3, 4])[0], [5, 7])


def distribution(space, outputs, mask=None):
    actions = Actions.of(space)
    log_std = jnp.zeros(actions.continuous) if actions.continuous else None
    flags = None if mask is None else actions.mask(mask)[None]
    return distribution_of(
        actions, Gaussian, jnp.asarray(outputs, jnp.float32)[None], log_std, flags
    )


@pytest.mark.parametrize(
    ("space", "outputs", "log_prob"),
    [
        (MultiBinary((2, 3)), 12, -4.1589),
        (Box(-np.arange(1, 7, dtype=np.float32).reshape(2, 3), 9), 6, -5.5136),
        (MultiDiscrete([[2, 3, 4], [1, 5, 2]]), 17, -math.log(240)),
    ],
)
def test_grids_of_actions(space, outputs, log_prob):
    found = distribution(space, np.zeros(outputs))
    assert found.log_prob(found.mode())[0] == pytest.approx(log_prob, abs=1e-4)
    assert policy_for(LINE, space).predict([0.0])[0].shape == (2, 3)


def test_a_box_is_sampled_in_units_of_its_bounds():
    samples = np.float32([[0], [0.5], [-3]])
    assert_array_equal(Actions.of(Box(0, 1000, (1,))).from_samples(samples)[0], [[500], [750], [0]])
    unclipped = distribution(Box(0, 1000, (1,)), [0]).log_prob(samples[2:])
    assert unclipped[0] == pytest.approx(-4.5 - 0.91894, abs=1e-4)


def features(policy, observation):
    arrays = policy.spaces.observations.pack(observation)
    return encode(policy.actor.encoders, policy.inputs([array[None] for array in arrays]))[0]


def test_blackjack_has_45_one_hot_features():
    run = pg.train("Blackjack-v1", total_steps=2000)
    assert_array_equal(np.flatnonzero(features(run.policy, (14, 10, 1))), [14, 42, 44])
    assert features(run.policy, (14, 10, 1)).shape == (45,)


def test_the_order_of_keys_does_not_matter():
    first, second = (policy_for(Dict([(key, LINE) for key in keys]), LINE) for keys in ("ab", "ba"))
    assert_array_equal(features(first, {"b": [2], "a": [1]}), [1, 2])
    assert first.spaces == second.spaces


def test_images_stay_uint8_and_combine_with_the_rest():
    observations = Dict(camera=Box(0, 255, (24, 20, 3), np.uint8), speed=LINE, gear=Discrete(3))
    collector, learner = set_up(lambda: Strict(observations, Discrete(2)), pg.a2c(n_envs=2), "host")
    record = collector.collect(learner.policy)
    assert [leaf.dtype for leaf in record.observation] == [np.uint8, np.int32, np.float32]
    assert [encoder.size for encoder in learner.policy.actor.encoders] == [1, 3, 256]
    flat = policy_for(observations, LINE, network="mlp").actor.encoders
    assert [encoder.size for encoder in flat] == [1, 3, 24 * 20 * 3]
    assert isinstance(policy_for(Box(0, 9, (7, 7, 3)), LINE, network="cnn").actor.encoders[0], CNN)


@pytest.mark.slow
def test_a_cnn_learns_where_the_light_is():
    class Lamp(Strict):
        def _show(self):
            self.side, image = self.np_random.integers(2), np.zeros((20, 20), np.uint8)
            image[self.np_random.integers(20), 10 * self.side :][:10] = 255
            return image, {}

        def step(self, action):
            reward = float(action == self.side)
            return self._show()[0], reward, True, False, {}

    run = pg.train(
        lambda: Lamp(Box(0, 255, (20, 20), np.uint8), Discrete(2)),
        pg.ppo(n_steps=16),
        total_steps=3000,
    )
    assert run.return_mean == 1


@pytest.mark.parametrize(
    ("space", "named"),
    [
        (Dict(a=LINE, b=spaces.Text(5)), r"space\['b'\] is a Text"),
        (Tuple([LINE, spaces.Sequence(LINE)]), r"space\[1\] is a Sequence"),
        (spaces.Graph(LINE, None), "is a Graph"),
        (spaces.OneOf([LINE, Discrete(2)]), "is a OneOf"),
        (Discrete(10**9), "1,000,000,000 values"),
    ],
)
def test_other_spaces_are_refused_by_name_before_the_first_step(space, named):
    for pair in [(space, LINE), (LINE, space)]:
        env = gym.Env()
        env.observation_space, env.action_space = pair
        with pytest.raises(pg.UsageError, match=named):
            find_task(lambda env=env: env)


def test_a_forbidden_action_has_no_chance_and_no_gradient():
    logits, mask = jnp.array([0, 50, math.log(3)]), np.array([1, 0, 1])
    found = distribution(Discrete(3), logits, mask)
    chances = [math.exp(found.log_prob(jnp.array([[action]]))[0]) for action in range(3)]
    assert_allclose(chances, [0.25, 0, 0.75], rtol=1e-6)
    assert found.entropy()[0] == pytest.approx(0.5623, abs=1e-4)

    def objective(logits):
        found = distribution(Discrete(3), logits, mask)
        return (found.entropy() + found.log_prob(jnp.array([[0]])))[0]

    gradient = jax.grad(objective)(logits)
    assert gradient[1] == 0 != gradient[0]


def test_one_action_allowed_of_2000():
    found = distribution(Discrete(2000), np.linspace(-9, 9, 2000), np.arange(2000) == 7)
    assert (found.mode()[0, 0], found.log_prob(found.mode())[0], found.entropy()[0]) == (7, 0, 0)


@pytest.mark.parametrize(
    ("space", "flat", "nested"),
    [
        (MultiDiscrete([2, 3]), [0, 1, 1, 0, 1], (np.int8([0, 1]), np.int8([1, 0, 1]))),
        (MultiBinary(3), [1, 0, 0, 1, 1, 1], np.int8([0, 1, 2])),
        (
            Dict(b=Discrete(2), a=Tuple([LINE, Discrete(3)])),
            (1, 1, 0, 0, 1),
            {"b": [0, 1], "a": (None, [1, 1, 0])},
        ),
    ],
)
def test_a_mask_may_be_flat_or_in_gymnasiums_form(space, flat, nested):
    actions = Actions.of(space)
    assert_array_equal(actions.mask(nested), flat)
    assert_array_equal(actions.mask(flat), flat)
    assert not actions.blocked(actions.mask(flat))
    assert actions.blocked(actions.mask([*flat[:-3], 0, 0, 0]))


def two_of_four(env):
    return np.int8(env.np_random.permutation(4) < 2) * np.int8(env.time < 3)


@pytest.mark.parametrize("way", ["info", "observation", "method"])
def test_masks_hold_everywhere_and_may_be_empty_at_the_end(way):
    def make():
        return Strict(LINE, Discrete(4, start=1), float, two_of_four, way)

    run = pg.train(make, pg.a2c(estimator="advantage", net_arch=[4]), total_steps=600, out="run")
    assert run.policy.spaces.masks == way
    observation, mask = [0.0], np.int8([0, 0, 1, 0])
    if way == "observation":
        assert pg.load("run").predict({"rest": observation, "action_mask": mask})[0] == 3
        return
    assert pg.load("run").predict(observation, action_masks=mask, deterministic=False)[0] == 3
    assert_array_equal(run.policy.predict([[0], [0]], action_masks=[mask, mask[::-1]])[0], [3, 2])
    with pytest.raises(pg.UsageError, match="trained with action masks"):
        run.policy.predict(observation)
    with pytest.raises(pg.UsageError, match="forbids every action"):
        run.policy.predict(observation, action_masks=0 * mask)


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        (lambda env: np.full(4, env.time != 2), "forbids every action on its step 2"),
        (lambda env: np.ones(3), "each of the 4 discrete options"),
        (lambda env: None if env.time else np.ones(4), "no action mask on its step 1"),
    ],
)
def test_bad_masks(masks, message):
    with pytest.raises(pg.UsageError, match=message):
        pg.train(lambda: Strict(LINE, Discrete(4), masks=masks), pg.a2c(net_arch=[4]))


def test_a_compiled_mask_that_forbids_everything():
    env = Counter()
    env.action_mask = lambda count: jnp.full(2, count < 2)
    with pytest.raises(pg.UsageError, match="forbids every action on its step 2"):
        pg.train(env, pg.a2c(net_arch=[]))


def test_a_compiled_environment_with_nested_spaces_and_a_mask():
    run = pg.train(RichWalk(), total_steps=20_000)
    assert run.return_mean > run.metrics["episode_return"][0] + 2


def test_taxi_is_measured_under_its_mask():
    measured = pg.measure("Taxi-v4", estimators="td-exact", net_arch=[], batches=10)
    # An illegal pick-up or drop-off costs 10, and the mask forbids them all.
    assert measured.reference == "exact"
    assert -200 <= measured.expected_return.value < -150
    assert measured["td-exact"].verdict != "biased"
