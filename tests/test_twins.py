"""The compiled environments, against Gymnasium's own."""

import dataclasses
import json

import gymnasium as gym
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from toys import MDPS, set_up

import policygrad as pg
from policygrad.envs.classic_control import TWINS
from policygrad.envs.task import find_task

# Wide enough to reach each wall, speed limit and goal.
STATE_RANGES = {
    "CartPole-v1": ([-2.6, -3, -0.25, -3], [2.6, 3, 0.25, 3]),
    "Acrobot-v1": ([-np.pi, -np.pi, -12.5, -28], [np.pi, np.pi, 12.5, 28]),
    "Pendulum-v1": ([-10, -8], [10, 8]),
    "MountainCar-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "MountainCarContinuous-v0": ([-1.2, -0.07], [0.6, 0.07]),
}
env_id = pytest.mark.parametrize("env_id", TWINS)


@env_id
def test_steps_from_the_same_states_and_actions(env_id):
    real, twin, rng = gym.make(env_id).unwrapped, TWINS[env_id][1], np.random.default_rng(0)
    low, high = STATE_RANGES[env_id]
    states = rng.uniform(low, high, (4000, len(low)))
    if isinstance(real.action_space, gym.spaces.Box):
        actions = rng.uniform(-1.5, 1.5, (4000, 1)) * real.action_space.high
    else:
        actions = rng.integers(real.action_space.n, size=4000)

    expected = []
    for state, action in zip(states, actions, strict=True):
        real.reset()
        real.state = state.copy()
        expected.append(real.step(action)[:3])
    observations, rewards, terminated = map(np.array, zip(*expected, strict=True))

    keys = jax.random.split(jax.random.key(0), 4000)
    after, found_rewards, found_terminated = jax.vmap(twin.step)(
        jax.numpy.asarray(states), jax.numpy.asarray(actions), keys
    )
    # Acrobot's integrator magnifies float32 rounding at high speed.
    tolerance = 1e-3 if env_id == "Acrobot-v1" else 1e-6
    assert_allclose(jax.vmap(twin.observe)(after), observations, rtol=1e-5, atol=tolerance * 3)
    assert_allclose(found_rewards, rewards, rtol=1e-5, atol=1e-5)
    assert np.array_equal(found_terminated, terminated)
    assert terminated.any() == (env_id != "Pendulum-v1")
    if env_id != "CartPole-v1":
        assert (abs(observations[:, -1]) == real.observation_space.high[-1]).any()
    if "MountainCar" in env_id:
        assert (observations == np.float32([-1.2, 0])).all(axis=1).any()


@env_id
def test_spaces_and_starting_states(env_id):
    real, twin = gym.make(env_id), TWINS[env_id][1]
    assert (twin.observation_space, twin.action_space) == (
        real.observation_space,
        real.action_space,
    )
    assert twin.max_episode_steps == real.spec.max_episode_steps
    count = 2000
    expected = np.array([real.reset(seed=seed)[0] for seed in range(count)], float)
    starts = jax.vmap(twin.reset)(jax.random.split(jax.random.key(0), count))
    found = np.array(jax.vmap(twin.observe)(starts), float)
    for power in (1, 2):
        standard_error = np.sqrt(2 * (expected**power).var(axis=0) / count)
        difference = (found**power).mean(axis=0) - (expected**power).mean(axis=0)
        assert (abs(difference) <= 4 * standard_error).all()


@pytest.mark.parametrize("env_id", ["MountainCar-v0", "Pendulum-v1", "MountainCarContinuous-v0"])
def test_a_collected_episode_replays_on_gymnasium_to_its_time_limit(env_id):
    collector, learner = set_up(env_id, pg.reinforce(episodes=1))
    episode = jax.tree.map(lambda field: np.array(field[:, 0]), collector.collect(learner.policy))
    actions = learner.policy.spaces.actions.from_samples(episode.action)[0]
    real = gym.make(env_id)
    real.reset()
    for t, observation in enumerate(episode.observation.astype(float)):
        if env_id == "Pendulum-v1":
            observation = np.array([np.arctan2(observation[1], observation[0]), observation[2]])
        real.unwrapped.state = observation
        successor, reward, terminated, truncated, _ = real.step(actions[t])
        assert_allclose(episode.next_observation[t], successor, atol=1e-4)
        assert episode.reward[t] == pytest.approx(reward, abs=1e-4)
        assert (episode.terminated[t], episode.truncated[t]) == (terminated, truncated)
    assert truncated


@env_id
def test_an_unmodified_id_gets_its_twin_and_the_real_thing_to_score_on(env_id):
    task = find_task(env_id)
    assert task.compiled is TWINS[env_id][1]
    assert type(task.source.make().unwrapped).__module__.startswith("gymnasium.envs")


def test_the_time_limit_is_not_part_of_a_twin():
    task = find_task("CartPole-v1", max_episode_steps=7)
    assert task.compiled is not None
    assert task.max_episode_steps == task.source.make().spec.max_episode_steps == 7


def test_keywords_and_factories_get_no_twin():
    assert find_task("Pendulum-v1", {"g": 1.0}).compiled is None
    assert find_task(lambda: gym.make("CartPole-v1")).compiled is None


@pytest.mark.parametrize(
    "change",
    [
        {"kwargs": {"sutton_barto_reward": True}},
        {"entry_point": "gymnasium.envs.classic_control.acrobot:AcrobotEnv"},
        {"additional_wrappers": (gym.wrappers.TimeAwareObservation.wrapper_spec(),)},
    ],
)
def test_an_id_registered_anew_gets_no_twin(change, monkeypatch):
    spec = dataclasses.replace(gym.spec("CartPole-v1"), **change)
    monkeypatch.setitem(gym.registry, "CartPole-v1", spec)
    assert find_task("CartPole-v1").compiled is None


def test_an_mdp_pays_its_exact_expected_return():
    fields = json.loads((MDPS / "three-state.json").read_text())
    reward, transition = np.array(fields["reward"]), np.array(fields["transition"])
    value = np.zeros(3)
    for _ in range(fields["horizon"]):
        value = (reward + transition @ value).mean(axis=1)

    algorithm = pg.reinforce(episodes=20_000, n_envs=1000)
    collector, learner = set_up(MDPS / "three-state.json", algorithm)
    episodes = collector.collect(jax.tree.map(lambda weight: 0 * weight, learner.policy))
    returns = np.array(episodes.reward).sum(axis=0)
    assert abs(returns.mean() - value @ fields["initial"]) < 4 * returns.std() / 20_000**0.5
    assert episodes.terminated[-1].all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"initial": [0.5, 0.4]}, "initial sums to 0.9"),
        ({"transition": [[[1, 0], [1, 0]], [[2, -1], [1, 0]]]}, r"transition\[1\]\[0\]\[1\] is -1"),
        ({"reward": [[0, 0], [0, float("nan")]]}, r"reward\[1\]\[1\] is nan"),
        ({"reward": [[0, 0], [0]]}, r"reward\[1\] has 1 entries, but needs 2"),
        ({"transition": [[[1, 0], [1, 0]], [[1], [1, 0]]]}, r"transition\[1\]\[0\] has 1 entries"),
        ({"reward": [[0, "x"], [0, 0]]}, r"reward\[0\]\[1\] is 'x'"),
        ({"logits": [[0, 0]]}, r"logits has shape \(1, 2\)"),
        ({"critic": [0, None]}, r"critic\[1\] is nan"),
        ({"transition": [[1, 0], [1, 0]]}, r"transition has shape \(2, 2\)"),
        ({"horizon": 2.5}, "horizon must be a whole number"),
        ({"horizn": 2}, "Did you mean 'horizon'"),
    ],
)
def test_a_bad_mdp_file_names_the_entry(change, message, tmp_path):
    path = tmp_path / "bad.json"
    path.write_text(json.dumps(json.loads((MDPS / "to-go-loses.json").read_text()) | change))
    with pytest.raises(pg.UsageError, match=message):
        find_task(path)
