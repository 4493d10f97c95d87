"""Episode ends and bad numbers, on both collectors."""

import dataclasses
from types import SimpleNamespace

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from toys import COLLECTORS, Counter, RichWalk, Scripted, Walk, set_up

import policygrad as pg
from policygrad.algorithms.metrics import METRICS, running_returns

collector_kind = pytest.mark.parametrize("kind", COLLECTORS)


@pytest.mark.parametrize(
    "env", [Walk(), Walk(continuous=True), RichWalk()], ids=["discrete", "continuous", "rich"]
)
@pytest.mark.parametrize(
    "algorithm",
    [pg.a2c(n_envs=3, n_steps=20), pg.reinforce(n_envs=3, episodes=20)],
    ids=["steps", "episodes"],
)
def test_both_collectors_give_the_same_record(algorithm, env):
    if isinstance(env, RichWalk):
        algorithm = dataclasses.replace(algorithm, network="gru")
    compiled, learner = set_up(env, algorithm, "compiled")
    hosted, _ = set_up(env, algorithm, "host")
    for _ in range(3):
        ours = compiled.collect(learner.policy)
        theirs = hosted.collect(learner.policy)._replace(report=None)
        for name, one, other in zip(ours._fields, ours, theirs, strict=True):
            for mine, hosts in zip(*map(jax.tree.leaves, (one, other)), strict=True):
                assert mine.dtype == hosts.dtype, name
                assert_allclose(mine, hosts, atol=1e-5, err_msg=name)
    assert theirs.terminated.any()
    assert (theirs.truncated & ~theirs.terminated).any() or isinstance(
        env.action_space, gym.spaces.Box
    )


@collector_kind
@pytest.mark.parametrize("ending", ["terminated", "truncated", "both"])
def test_a_rollout_cut_right_after_an_ending(kind, ending):
    collector, learner = set_up(Counter(ending), pg.a2c(n_envs=1, n_steps=3), kind)
    for _ in range(2):
        record = collector.collect(learner.policy)
        assert_array_equal(record.observation.ravel(), [0, 1, 2])
        assert_array_equal(record.next_observation.ravel(), [1, 2, 3])
        assert_array_equal(record.reward.ravel(), [1, 1, 1])
        assert_array_equal(record.terminated.ravel(), [0, 0, ending != "truncated"])
        assert_array_equal(record.truncated.ravel(), [0, 0, ending != "terminated"])
        assert record.valid.all()


@collector_kind
def test_logged_returns_and_lengths_span_rollouts(kind):
    collector, learner = set_up(Counter(), pg.a2c(n_envs=1, n_steps=2, gamma=0.5), kind)
    rows = []
    while learner.steps < 12:
        learner, new_rows = collector.advance(learner, 12)
        rows.extend(new_rows)
    log = SimpleNamespace(**dict(zip(METRICS, np.transpose(rows), strict=True)))
    assert_array_equal(log.episodes, [0, 1, 1, 0, 1, 1])
    assert_array_equal(log.episode_return[log.episodes > 0], [3, 3, 3, 3])
    assert_array_equal(log.episode_length[log.episodes > 0], [3, 3, 3, 3])
    seen = np.array([1, 1.5, 1.75])
    assert learner.return_moments.root_mean_square() == pytest.approx(np.mean(seen**2) ** 0.5)


def test_the_return_scale_starts_again_with_each_episode():
    collector, learner = set_up(Counter("truncated"), pg.a2c(n_envs=1, n_steps=6))
    _, sums = running_returns(collector.collect(learner.policy), jnp.zeros((2, 1)), 0.5)
    assert_array_equal(sums[:, 1, 0], [1, 1.5, 1.75, 1, 1.5, 1.75])


def test_an_environment_that_reuses_its_array():
    class InPlace(gym.Env):
        observation_space, action_space = Counter.observation_space, Counter.action_space

        def __init__(self):
            self.count = np.zeros(1, np.float32)

        def reset(self, *, seed=None, options=None):
            self.count[:] = 0
            return self.count, {}

        def step(self, action):
            self.count += 1
            return self.count, 1, self.count[0] == 3, False, {}

    collector, learner = set_up(InPlace, pg.a2c(n_envs=1, n_steps=3), "host")
    record = collector.collect(learner.policy)
    assert_array_equal(record.observation.ravel(), [0, 1, 2])
    assert_array_equal(record.next_observation.ravel(), [1, 2, 3])


class ShortOrLong(Counter):
    """Lasts 1 step or 40, on the toss of a coin."""

    def __init__(self):
        self.max_episode_steps = 40

    def reset(self, key):
        return jnp.where(jax.random.bernoulli(key), 40.0, 1.0)

    def step(self, left, action, key):
        return left - 1, jnp.ones(()), left == 1


@collector_kind
def test_whole_episodes_have_no_preference_for_short_ones(kind):
    collector, learner = set_up(ShortOrLong(), pg.reinforce(n_envs=3, episodes=4), kind)
    lengths = []
    for _ in range(150):
        record = jax.device_get(collector.collect(learner.policy))
        lengths.append(record.valid.sum(axis=0))
        assert_array_equal(record.observation[0, :, 0], lengths[-1])
        assert_array_equal((record.valid & record.ended).sum(axis=0), [1] * 4)
    long = np.array(lengths) == 40
    assert abs(long.mean() - 0.5) < 4 * 0.5 / long.size**0.5


def test_the_host_starts_no_episode_that_it_does_not_use():
    made = []

    def make():
        made.append(
            Scripted(lambda total, count: ([0], 1, count == total % 5 + 1 or count > 4, 0, {}))
        )
        return made[-1]

    collector, learner = set_up(make, pg.reinforce(n_envs=3, episodes=7), "host")
    used = sum(collector.collect(learner.policy).valid.sum() for _ in range(3))
    assert used == sum(env.total for env in made)


def test_the_host_keeps_episodes_that_outgrow_its_padding():
    def make():
        return Scripted(lambda total, count: ([count], 1, count == 1500, False, {}))

    collector, learner = set_up(make, pg.reinforce(episodes=1), "host")
    record = collector.collect(learner.policy)
    assert_array_equal(record.observation[record.valid].ravel(), np.arange(1500))


def test_an_endless_episode_is_refused_where_whole_ones_are_needed(monkeypatch):
    monkeypatch.setattr("policygrad.envs.task._ENDLESS", 50)
    with pytest.raises(pg.UsageError, match="Set max_episode_steps"):
        pg.train(lambda: Scripted(lambda *_: ([0], 1, False, False, {})), "reinforce")
    endless = Counter()
    endless.max_episode_steps = None
    with pytest.raises(pg.UsageError, match="Set max_episode_steps"):
        pg.train(endless, "reinforce")


@pytest.mark.parametrize(
    ("bad", "named"),
    [
        (([0], np.nan, False, False, {}), "nan in its reward"),
        (([0], -np.inf, False, False, {}), "-inf in its reward"),
        (([0], None, False, False, {}), "None in its reward"),
        (([np.nan], 1, False, False, {}), "nan in its observation"),
        (([0, 0], 1, False, False, {}), r"an observation of shape \(2,\)"),
        (({"a": 0}, 1, False, False, {}), "the observation {'a': 0}"),
        (([0], 1, False, {}), "4 values"),
    ],
)
def test_bad_output_on_the_host_names_copy_step_and_field(bad, named):
    copies = iter(range(3))

    def make():
        faulty = next(copies) == 1
        return Scripted(
            lambda total, count: bad if faulty and total == 5 else ([0], 1, count == 3, False, {})
        )

    collector, learner = set_up(make, pg.a2c(n_envs=3, n_steps=3), "host")
    collector.collect(learner.policy)
    with pytest.raises(pg.UsageError, match=f"copy 1 returned {named} on its step 5"):
        collector.collect(learner.policy)


def test_a_discrete_observation_must_lie_in_its_space():
    def make():
        env = gym.make("FrozenLake-v1", disable_env_checker=True)
        return gym.wrappers.TransformObservation(env, lambda x: x + 16, env.observation_space)

    with pytest.raises(pg.UsageError, match="observation 16 on its first reset"):
        pg.train(make)


class GoesBad(Counter):
    """Counts on for ever. A copy that starts at 100 gives a bad number on its fifth step."""

    def __init__(self, field, value):
        self.field, self.value, self.max_episode_steps = field, value, None

    def step(self, count, action, key):
        spoiled = jnp.where(count == 104, self.value, 1.0)
        if self.field == "reward":
            return count + 1, spoiled, False
        return count + spoiled, 1.0, False


@pytest.mark.parametrize(
    ("field", "value"), [("reward", np.nan), ("reward", np.inf), ("observation", np.nan)]
)
def test_bad_output_when_compiled_names_copy_step_and_field(field, value):
    collector, learner = set_up(GoesBad(field, value), pg.a2c(n_envs=3, n_steps=3))
    collector.advance(learner, 0)
    copies = collector.position.copies._replace(state=jnp.array([0.0, 100, 0]))
    collector.position = collector.position._replace(copies=copies)
    with pytest.raises(
        pg.UsageError, match=f"copy 1 returned {value} in its {field} on its step 5"
    ):
        collector.advance(learner, 1000)


@pytest.mark.parametrize("reward", [None, jnp.ones(2)])
def test_a_compiled_reward_must_be_one_number(reward):
    class Wrong(Counter):
        def step(self, count, action, key):
            return count, reward, False

    with pytest.raises(pg.UsageError, match="reward"):
        pg.train(Wrong())


@collector_kind
def test_each_rollout_draws_new_action_noise(kind):
    collector, learner = set_up(Counter(), pg.a2c(n_envs=2, n_steps=60), kind)
    first, second = (collector.collect(learner.policy).action for _ in range(2))
    assert (first != second).any()
    assert (first[:, 0] != first[:, 1]).any()
