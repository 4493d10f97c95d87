"""Environments as people write them must train, and get the score that a plain loop gives."""

import random
import time
from collections import Counter
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.classic_control import CartPoleEnv, acrobot
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from numpy.testing import assert_allclose
from toys import Scripted

import policygrad as pg
from policygrad.envs.task import find_task

# ruff: noqa: NPY002
QUICK = {"algorithm": "a2c", "net_arch": [], "learning_rate": 0.1, "total_steps": 2048}
ROWS = np.random.default_rng(0).uniform(-1, 1, 1500)
SHARED = SimpleNamespace()


@pytest.fixture(autouse=True)
def fresh_shared_state():
    vars(SHARED).update(cue=0.0, live=0, most_live=0, level=1, shown=[])


class Cue(gym.Env):
    """Shows a number three times, and pays its size for naming its sign."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.show(), {}

    def step(self, action):
        self.count += 1
        reward, ended = abs(self.cue) * (action == (self.cue > 0)), self.count == 3
        return np.float32([self.cue]) if ended else self.show(), reward, ended, False, {}

    def show(self):
        self.cue = self.draw()
        return np.float32([self.cue])

    def draw(self):
        return self.np_random.uniform(-1, 1)


class SharedWorld(Cue):
    cue = property(lambda self: SHARED.cue, lambda self, value: setattr(SHARED, "cue", value))


class OwnGenerator(Cue):
    def __init__(self):
        self.market = SimpleNamespace(rng=np.random.default_rng(42))

    def draw(self):
        SHARED.shown.append(self.market.rng.uniform(-1, 1))
        return SHARED.shown[-1]


class Walker(Cue):
    def reset(self, *, seed=None, options=None):
        self.row = 0 if seed is not None else self.row
        return super().reset(seed=seed)

    def draw(self):
        self.row += 1
        SHARED.shown.append(ROWS[self.row % len(ROWS)])
        return SHARED.shown[-1]


class NoisyWalker(Walker):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + self.np_random.normal(0, 0.01), *rest


class Recentred(gym.ObservationWrapper):
    """The cue is offset by 5, which a running mean takes off again."""

    def __init__(self):
        super().__init__(Cue())
        self.total = self.count = 0

    def observation(self, observation):
        self.total, self.count = self.total + observation + 5, self.count + 1
        return observation + 5 - self.total / (self.count + 20)


class Connected(Cue):
    allowed = 1

    def __init__(self):
        if SHARED.live == self.allowed:
            raise ConnectionError("the simulator is busy")
        SHARED.live += 1
        SHARED.most_live = max(SHARED.most_live, SHARED.live)

    def close(self):
        SHARED.live -= 1


class Global(Cue):
    def draw(self):
        return np.random.uniform(-0.5, 0.5) + random.uniform(-0.5, 0.5)


def plain_loop(policy, env, episodes):
    observation, returns = env.reset(seed=123)[0], np.zeros(episodes)
    for episode in range(episodes):
        ended = False
        while not ended:
            observation, reward, ended, _, _ = env.step(policy.predict(observation)[0])
            returns[episode] += reward
        observation, _ = env.reset()
    return returns


@pytest.mark.parametrize("form", ["instance", "class", "function"])
@pytest.mark.parametrize("kind", [SharedWorld, OwnGenerator, Walker, Recentred, Connected])
def test_the_score_is_that_of_a_plain_loop(kind, form):
    given = {"instance": kind, "class": lambda: kind, "function": lambda: partial(kind)}[form]()
    run = pg.train(given, **QUICK, eval_episodes=200)
    env = given if form == "instance" else kind()
    plain_loop(run.policy, env, 200 * (kind is Recentred))  # which takes that long to settle
    ours, theirs = np.array(run.evaluation.returns), plain_loop(run.policy, env, 200)
    error = np.sqrt((ours.var() + theirs.var()) / 200)
    assert abs(ours.mean() - theirs.mean()) < 4 * error
    assert theirs.mean() > 1.5 - 4 * error  # the best is 1.5, and chance is 0.75
    assert len(set(ours)) > 190


@pytest.mark.parametrize("kind", [Cue, Global])
def test_independent_copies_are_used(kind, caplog):
    assert pg.train(kind, **QUICK).algorithm.n_envs == 16
    assert not caplog.text


def test_copies_that_disturb_each_other_are_refused_where_they_are_asked_for():
    with pytest.raises(pg.UsageError, match="stepping one copy of it changes another"):
        pg.train(SharedWorld, n_envs=4)
    with pytest.raises(pg.UsageError, match="cannot share a worker"):
        pg.train(SharedWorld, workers=1)


def test_a_function_may_return_the_same_environment():
    env = Connected()
    assert pg.train(lambda: env, **QUICK).algorithm.n_envs == 1


@pytest.mark.parametrize("copies", [None, 16])
def test_deep_copies_and_scored_episodes_do_not_repeat(copies):
    pg.train(OwnGenerator(), **QUICK, n_envs=copies)
    latest = Counter(SHARED.shown[-2000:])
    assert max(latest.values()) == 1


def test_a_vector_of_identical_copies_counts_each_episode_once():
    policy = pg.train(Cue, **QUICK).policy
    scores = pg.evaluate(policy, SyncVectorEnv([OwnGenerator] * 5), episodes=20)
    assert len(set(scores.returns)) == 20


@pytest.mark.parametrize("kind", [Walker, NoisyWalker])
@pytest.mark.parametrize("eval_every", [None, 256])
def test_a_data_set_is_seen_whole(kind, eval_every):
    pg.train(kind, **QUICK, eval_episodes=2, eval_every=eval_every)
    assert set(SHARED.shown) == set(ROWS)


@pytest.mark.parametrize("copies", [1, 2])
def test_there_are_never_more_live_copies_than_were_asked_for(copies, monkeypatch):
    monkeypatch.setattr(Connected, "allowed", 99)
    run = pg.train(Connected, **QUICK, n_envs=copies, eval_every=512)
    pg.evaluate(run.policy, Connected)
    assert (SHARED.most_live, SHARED.live, run.restarted_episodes) == (copies, 0, 0)


class Slow(Cue):
    def step(self, action):
        time.sleep(1e-4)
        observation, _, *rest = super().step(action)
        return observation, getattr(self, "level", SHARED.level), *rest


@pytest.mark.parametrize("is_instance", [False, True])
def test_every_copy_sees_what_a_callback_changes(is_instance):
    env = Slow() if is_instance else Slow

    def raise_level(metrics):
        (env if is_instance else SHARED).level = 5
        return metrics["steps"] < 768

    run = pg.train(env, **QUICK | {"total_steps": 10**6}, callback=raise_level)
    assert (run.metrics["episode_return"][-1], run.return_mean) == (15, 15)


@pytest.mark.parametrize("make", [Global, lambda: Global, OwnGenerator], ids=["one", "16", "own"])
def test_a_seed_gives_one_run_with_or_without_evaluations(make):
    runs = []
    for number, period in enumerate([None, None, 512]):
        np.random.seed(number)
        random.seed(number)
        runs.append(pg.train(make(), **QUICK, eval_every=period))
        assert np.random.random() == np.random.RandomState(number).random()
    for run in runs[1:]:
        assert (run.policy.actor, run.evaluation) == (runs[0].policy.actor, runs[0].evaluation)


@pytest.mark.parametrize("kind", [Global, OwnGenerator])
def test_one_copy_resumes_exactly_whatever_generator_it_uses(kind):
    whole = pg.train(kind(), **QUICK)
    pg.train(kind(), **QUICK, out="r", callback=lambda metrics: metrics["steps"] < 1000)
    assert pg.train(kind(), **QUICK, out="r", resume=True).policy.actor == whole.policy.actor


def test_a_run_that_had_copies_of_an_instance_resumes_with_them():
    pg.train(Cue(), **QUICK, n_envs=16, out="r", callback=lambda _: False)
    run = pg.train(Cue(), **QUICK, out="r", resume=True)
    assert (run.algorithm.n_envs, run.resumed_from, run.restarted_episodes) == (16, 256, 0)


def test_a_patched_class_gets_no_twin(monkeypatch):
    step = CartPoleEnv.step
    monkeypatch.setattr(
        CartPoleEnv, "step", lambda *given: (step(*given)[0], -100, True, False, {})
    )
    run = pg.train("CartPole-v1", **QUICK | {"total_steps": 1})
    assert (run.compiled, run.training_return) == (False, -100)
    assert find_task("Acrobot-v1").compiled
    monkeypatch.setattr(acrobot.AcrobotEnv, "LINK_MASS_1", 2.0)
    assert not find_task("Acrobot-v1").compiled


def test_a_random_map_is_one_problem_throughout():
    tasks = [find_task("FrozenLake-v1", {"map_name": None}) for _ in range(2)]
    assert len({task.source.make().unwrapped.desc.tobytes() for task in tasks * 2}) == 1
    assert tasks[0].table_digest() == tasks[1].table_digest()


@pytest.mark.parametrize("draw", [np.random.random, lambda: np.random.default_rng().random()])
def test_a_problem_drawn_for_each_copy_is_trained_and_scored_as_one(draw):
    class Prized(Cue):
        def __init__(self):
            self.prize = draw()

        def step(self, action):
            observation, _, ended, *rest = super().step(action)
            return observation, self.prize * ended, ended, *rest

    run = pg.train(Prized, **QUICK)
    assert_allclose(run.evaluation.returns, run.training_return, rtol=1e-5)


def offset_cue():
    return wrappers.TransformObservation(Cue(), lambda cue: cue + 50, Cue.observation_space)


def normalised():
    env = wrappers.NormalizeObservation(offset_cue())
    env = wrappers.TransformObservation(env, lambda x: np.clip(x, -10, 10), env.observation_space)
    return wrappers.RecordEpisodeStatistics(env)


@pytest.mark.parametrize(
    "make",
    [
        normalised,
        lambda: normalised,
        lambda: SyncVectorEnv([normalised]),
        lambda: wrappers.vector.NormalizeObservation(SyncVectorEnv([offset_cue])),
    ],
    ids=["instance", "function", "vector", "vector wrapper"],
)
def test_a_policy_takes_the_place_of_a_normalising_wrapper(make):
    run = pg.train(make(), **QUICK | {"total_steps": 8192}, eval_episodes=100, out="r")
    raw = plain_loop(pg.load("r"), offset_cue(), 100)
    for returns in (raw, run.evaluation.returns, pg.evaluate("r", make(), episodes=100).returns):
        assert np.mean(returns) > 1.5 - 4 * np.std(returns) / 10


class Lives(gym.Wrapper):
    """Ends an episode at every step, and resets only when the game is over."""

    over = True

    def step(self, action):
        observation, reward, self.over, truncated, info = self.env.step(action)
        return observation, reward, True, truncated, info

    def reset(self, **options):
        return self.env.reset(**options) if self.over else (np.zeros(1, np.float32), {})


class Impatient(gym.Wrapper):
    def step(self, action):
        observation, reward, _, *rest = self.env.step(action)
        return observation, reward, self.unwrapped.count == 2, *rest


def recorded(outer, recorder=wrappers.RecordEpisodeStatistics):
    game = Scripted(lambda _, count: (np.zeros(1, np.float32), 7.0, count == 3, False, {}))
    return outer(wrappers.TransformReward(recorder(game), lambda reward: reward / 100))


@pytest.mark.parametrize(("outer", "steps"), [(gym.Wrapper, 3), (Lives, 3), (Impatient, 2)])
def test_a_recorded_return_is_the_score(outer, steps):
    run = pg.train(recorded(outer), **QUICK | {"total_steps": 512}, eval_episodes=3)
    assert run.evaluation.returns == (7 * steps,) * 3
    assert_allclose([run.training_return, run.metrics["episode_length"][0]], [7 * steps, steps])


@pytest.mark.parametrize("outer", [gym.Wrapper, Lives])
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_recorded_return_is_the_score_in_a_vector(mode, outer):
    envs = VectorWrapper(SyncVectorEnv([partial(recorded, outer)], autoreset_mode=mode))
    run = pg.train(envs, **QUICK | {"total_steps": 1}, eval_episodes=3)
    assert (run.training_return, run.return_mean) == (21, 21)


def test_a_long_episode_is_played_to_its_end():
    year = Scripted(lambda _, count: (np.zeros(1, np.float32), 1, count == 35_040, False, {}))
    run = pg.train(year, **QUICK | {"total_steps": 1}, eval_episodes=1)
    assert (run.return_mean, run.unfinished_episodes) == (35_040, 0)
