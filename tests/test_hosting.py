"""Worker processes, vector environments and instances."""

import importlib
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from numpy.testing import assert_array_equal
from toys import set_up

import policygrad as pg
from policygrad.envs.copies import with_copies
from policygrad.envs.host.local import LocalPool
from policygrad.envs.host.sources import WorkerConfig
from policygrad.envs.host.workers import WorkerPool
from policygrad.envs.task import find_task
from policygrad.measuring.episodes import Sampler
from policygrad.policies.policy import make_policy
from policygrad.training.collect.host import HostCollector

SMALL = pg.a2c(n_envs=4, net_arch=[4])


def counter(action=None, in_place=False, masked=False):
    """Defined inside a function, so that it travels by value, as one in a notebook does."""

    class Counter(gym.Env):
        observation_space, action_space = Box(0, 3, (1,)), Discrete(2)
        array, total = None, 0

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return self._show(0)

        def step(self, chosen):
            self.total += 1
            assert not masked or self.count == 3 or chosen == self.count % 2
            reward = action(self) if action else None
            observation, info = self._show(self.count + 1)
            return observation, 1.0 if reward is None else reward, False, self.count == 3, info

        def _show(self, count):
            if not in_place or self.array is None:
                self.array = np.zeros(1, np.float32)
            self.count = self.array[0] = count
            return self.array, {"action_mask": np.arange(2) == count % 2} if masked else {}

    return Counter


def vector(make, mode, copies=1):
    """Wrapped, so that it has to be driven through the vector interface."""
    return VectorWrapper(SyncVectorEnv([make] * copies, autoreset_mode=mode))


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_autoreset_mode_gives_the_same_transitions(mode, masked):
    algorithm = pg.a2c(n_envs=1, n_steps=3, gamma=0.5, net_arch=[], network="gru", memory_size=2)
    collector, learner = set_up(vector(counter(masked=masked), mode), algorithm, "host")
    records = [collector.collect(learner.policy) for _ in range(3)]
    record = jax.tree.map(lambda *parts: np.concatenate(parts), *records).flat()
    record = record.map(lambda field: field[record.valid][:6])
    assert_array_equal(record.observation.ravel(), [0, 1, 2] * 2)
    assert_array_equal(record.next_observation.ravel(), [1, 2, 3] * 2)
    assert_array_equal(record.truncated, [0, 0, 1] * 2)
    assert_array_equal(record.step, [0, 1, 2] * 2)
    assert_array_equal(record.memory[:3], record.memory[3:])
    if masked:
        assert_array_equal(record.next_mask[:, 1], [1, 0, 1] * 2)


def test_a_vector_of_environments_with_a_mask_method():
    make = counter(masked=True)
    make.action_masks = lambda self: np.arange(2) == self.count % 2
    run = pg.train(vector(make, AutoresetMode.SAME_STEP, 2), pg.a2c(net_arch=[]), total_steps=1)
    assert (run.policy.spaces.masks, run.return_mean) == ("method", 3)


def test_the_filler_call_reaches_no_count_or_statistic():
    envs = vector(counter(), AutoresetMode.NEXT_STEP)
    run = pg.train(envs, pg.a2c(n_steps=4, gamma=0.5, net_arch=[]), total_steps=12)
    assert_array_equal(run.metrics["steps"], [3, 6, 9, 12])
    assert_array_equal([run.metrics["episode_return"], run.metrics["episode_length"]], 3)
    moments = run.policy.observation_moments
    assert (moments.count, moments.mean[0], run.return_mean) == (12, 1, 3)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_whole_episodes_from_a_vector(mode):
    def make():
        return gym.make("CartPole-v1")

    envs = vector(make, mode, 3)
    collector, learner = set_up(envs, pg.reinforce(episodes=7, n_envs=3, net_arch=[]), "host")
    for _ in range(3):
        record = collector.collect(learner.policy)
        assert_array_equal((record.valid & record.ended).sum(axis=0), [1] * 7)
        assert abs(record.observation[0]).max() <= 0.05
        follows = record.valid[1:]
        assert_array_equal(record.observation[1:][follows], record.next_observation[:-1][follows])
    episodes = Sampler(find_task(envs), learner.policy, np.random.SeedSequence(0)).take(20)
    assert_array_equal(np.flatnonzero(episodes.steps.ended) + 1, np.cumsum(episodes.lengths))


def test_a_plain_vector_keeps_final_observations_that_are_written_in_place():
    envs = SyncVectorEnv([counter(in_place=True)], autoreset_mode=AutoresetMode.SAME_STEP)
    collector, learner = set_up(envs, pg.a2c(n_envs=1, n_steps=3), "host")
    assert_array_equal(collector.collect(learner.policy).next_observation.ravel(), [1, 2, 3])


def test_a_native_vector_learns():
    run = pg.train(gym.make_vec("CartPole-v1", 8), total_steps=30_000, eval_episodes=11)
    assert (run.algorithm.n_envs, run.algorithm.n_steps, len(run.evaluation.returns)) == (
        8,
        256,
        11,
    )
    assert run.return_mean > 200


def test_vector_mistakes():
    envs = vector(counter(), AutoresetMode.NEXT_STEP, 2)
    for settings, message in [
        ({"n_envs": 3}, "comes with n_envs = 2"),
        ({"workers": 2}, "workers does not apply"),
        ({"max_episode_steps": 5}, "where its copies are made"),
    ]:
        with pytest.raises(pg.UsageError, match=message):
            pg.train(envs, **settings)
    envs.metadata, envs.unwrapped.autoreset_mode = {}, None
    with pytest.raises(pg.UsageError, match=r'metadata\["autoreset_mode"\]'):
        pg.train(envs)
    bad = counter(lambda env: np.nan if env.total == 5 else None)
    envs = VectorWrapper(SyncVectorEnv([counter(), bad]))
    with pytest.raises(pg.UsageError, match="copy 1 returned nan in its reward on its step 5"):
        pg.train(envs, pg.a2c(net_arch=[]))


def test_an_instance_is_the_only_copy_unless_more_are_asked_for():
    own = counter()()
    run = pg.train(own, pg.a2c(net_arch=[]), total_steps=1, eval_episodes=2)
    assert (run.algorithm.n_envs, run.steps, own.total) == (1, 256, 256 + 6)
    run = pg.train(own, SMALL, total_steps=1, eval_episodes=2)
    assert (run.algorithm.n_envs, own.total) == (4, 256 + 6)
    own.lock = threading.Lock()
    with pytest.raises(pg.UsageError, match="Counter cannot be copied"):
        pg.train(own, SMALL)
    with pytest.raises(pg.UsageError, match="made again from its arguments"):
        pg.train(type("Remade", (counter(), gym.utils.EzPickle), {})(), SMALL)


@pytest.mark.parametrize(
    "algorithm",
    [SMALL, pg.reinforce(n_envs=3, episodes=5, net_arch=[4])],
    ids=["steps", "episodes"],
)
def test_results_do_not_depend_on_the_workers(algorithm):
    gym.register("Mine-v0", lambda: gym.make("CartPole-v1").unwrapped, max_episode_steps=30)
    first, *others = (
        pg.train(env, algorithm, total_steps=1000, workers=workers, eval_episodes=3)
        for env, workers in [("Mine-v0", 0), ("Mine-v0", 1), (lambda: gym.make("Mine-v0"), 3)]
    )
    del gym.registry["Mine-v0"]
    for run in others:
        assert run.evaluation == first.evaluation
        jax.tree.map(assert_array_equal, run.policy, first.policy)


def test_copies_and_runs_get_their_own_random_streams():
    task = find_task(lambda: gym.make("CartPole-v1")).with_workers(2, 60, 0)
    starts = []
    for seed in (0, 1):
        with closing(HostCollector(task, SMALL, np.random.SeedSequence(seed))) as collector:
            starts += collector.pool.buffers.current[0][:, 0].tolist()
    assert len(set(starts)) == 8


@pytest.mark.skipif(len(getattr(os, "sched_getaffinity", str)(0)) < 2, reason="needs two cores")
def test_workers_are_used_only_where_they_pay():
    slow = counter(lambda env: time.sleep(0.002))

    def counting(env):
        type(env).shared = getattr(env, "shared", 0) + 1
        time.sleep(0.002)

    for make, steps, kind in [
        (slow, 10**6, WorkerPool),
        (slow, 10, LocalPool),
        (counter(), 10**6, LocalPool),
        (counter(counting), 10**6, LocalPool),
        (counter(lambda env: np.random.random() and time.sleep(0.002)), 10**6, LocalPool),  # noqa: NPY002
    ]:
        with closing(unasked(make, steps).open(4)) as pool:
            assert type(pool) is kind


def unasked(env, steps=10**6):
    return with_copies(find_task(env).with_workers(None, 60, steps), 4)


LEVELS = """
import time
import gymnasium as gym

LEVEL = 1

class Levels(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(9)

    def reset(self, *, seed=None, options=None):
        return LEVEL, {}

    def step(self, action):
        return LEVEL, 0, False, False, {}
"""


def test_workers_that_were_not_asked_for_get_the_users_module_as_it_is_now(monkeypatch):
    monkeypatch.setattr(WorkerConfig, "fastest", lambda *_: 2)
    monkeypatch.syspath_prepend(".")
    Path("levels.py").write_text(LEVELS)
    importlib.import_module("levels").LEVEL = 5
    monkeypatch.setitem(gym.registry, "Levels-v0", EnvSpec("Levels-v0", "levels:Levels"))
    with closing(unasked("Levels-v0").open(4)) as pool:
        pool.reset(dict.fromkeys(range(4), 0))
        assert (type(pool), pool.buffers.current[0].tolist()) == (WorkerPool, [5] * 4)


def test_a_share_stepped_in_this_process_changes_nothing(monkeypatch):
    monkeypatch.setattr(WorkerConfig, "fastest", lambda *_: 2)
    task, records = find_task(lambda: gym.make("CartPole-v1")), []
    policy = make_policy(task.spaces, SMALL, np.random.default_rng(0))
    for workers in (0, None):
        with_workers = task.with_workers(workers, 60, 1)
        with closing(HostCollector(with_workers, SMALL, np.random.SeedSequence(0))) as collector:
            records.append([collector.collect(None, policy)[1] for _ in range(4)])
            assert workers == 0 or len(collector.pool._workers) == 1
    np.testing.assert_equal(*records)


def alive(pid):
    status = Path(f"/proc/{pid}/status")
    return status.exists() and "zombie" not in status.read_text()


def faulty(fault):
    """Each copy leaves its process id in the working folder, and fails on its fifth step."""

    def action(env):
        Path(f"{os.getpid()}.pid").touch()
        return fault() if env.total == 5 else None

    return counter(action)


def unpicklable():
    def fault():
        raise ValueError("their own bug", threading.Lock())

    return fault


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (unpicklable(), pg.WorkerError, r"(?s)Worker 0 failed.*in fault.*their own bug"),
        (lambda: os._exit(3), pg.WorkerError, "Worker 0 ended with exit code 3"),
        (lambda: sys.exit(0), pg.WorkerError, "Worker 0 ended with exit code 0"),
        (lambda: os.kill(os.getpid(), 9), pg.WorkerError, "Worker 0 was killed.* -9"),
        (lambda: time.sleep(600), pg.WorkerError, "Worker 0 has not answered for 2 s"),
        (lambda: float("nan"), pg.UsageError, "copy 0 returned nan in its reward on its step 5"),
    ],
)
def test_a_failing_worker_is_named_and_leaves_no_process(fault, error, message):
    with pytest.raises(error, match=message):
        pg.train(faulty(fault), pg.a2c(n_envs=2, net_arch=[4]), workers=2, worker_timeout=2)
    pids = [int(path.stem) for path in Path().glob("*.pid")]
    assert len(pids) == 2
    assert not any(map(alive, pids))


def test_workers_load_no_jax_and_are_not_forked(monkeypatch):
    monkeypatch.delattr(os, "fork")
    make = counter(lambda env: float("jax" in sys.modules))
    run = pg.train(make, SMALL, total_steps=100, workers=1, eval_episodes=1)
    assert run.training_return == run.return_mean == 0


SCRIPT = """
import os, pathlib, time
import gymnasium as gym
import policygrad as pg

class Stuck(gym.Wrapper):
    def step(self, action):
        pathlib.Path(f"{os.getpid()}.pid").touch()
        time.sleep(600)

pg.train(lambda: Stuck(gym.make("CartPole-v1")), pg.a2c(n_envs=4, net_arch=[4]), workers=2)
"""


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_stuck_workers_do_not_outlive_a_script_without_a_main_guard(how):
    Path("script.py").write_text(SCRIPT)
    with subprocess.Popen([sys.executable, "script.py"], stderr=subprocess.DEVNULL) as process:
        while len(pids := [int(path.stem) for path in Path().glob("*.pid")]) < 2:
            assert process.poll() is None
            time.sleep(0.1)
        process.send_signal(how)
    deadline = time.monotonic() + 10
    while any(map(alive, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_what_cannot_travel_is_refused_or_stays_here():
    lock = threading.Lock()
    make = counter(lambda env: lock and time.sleep(0.002))
    with pytest.raises(pg.UsageError, match="cannot be sent to a worker"):
        pg.train(make, SMALL, workers=2)
    assert type(unasked(make).open(4)) is LocalPool


def test_endless_episodes_of_large_observations_cannot_fill_the_memory(monkeypatch):
    monkeypatch.setattr("policygrad.config.algorithm._MAX_BATCH_BYTES", 4000)
    env = counter(lambda env: setattr(env, "count", 0))
    with pytest.raises(pg.UsageError, match="has not ended after 31 steps"):
        pg.train(env, pg.reinforce(net_arch=[]), max_episode_steps=10**9)
    with pytest.raises(pg.UsageError, match="can hold 500 steps"):
        pg.train(env)


def test_workers_serve_a_process_with_many_open_files():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
        for _ in range(1100):
            stack.enter_context(Path(os.devnull).open())
        task = find_task(lambda: gym.make("CartPole-v1")).with_workers(2, 60, 0)
        pool = stack.enter_context(closing(task.open(2)))
        pool.reset({0: 0, 1: 1})
        assert (
            pool.buffers.current[0][1].tolist() == gym.make("CartPole-v1").reset(seed=1)[0].tolist()
        )


def test_gymnasiums_own_keyword_is_accepted():
    assert find_task("CartPole-v1", {"disable_env_checker": True}).max_episode_steps == 500


def test_a_vectors_own_time_limit_is_read():
    envs = gym.make_vec("CartPole-v1", 2, max_episode_steps=1000)
    assert find_task(envs).max_episode_steps == 1000


def test_a_vectors_own_mode_beats_metadata_that_another_has_overwritten():
    envs = vector(counter(), AutoresetMode.SAME_STEP)
    envs.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
    collector, learner = set_up(envs, pg.a2c(n_envs=1, n_steps=4), "host")
    record = collector.collect(learner.policy)
    assert_array_equal(record.next_observation.ravel(), [1, 2, 3, 1])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_reset_just_after_an_ending_gives_no_false_step():
    with closing(AsyncVectorEnv([counter()], shared_memory=False)) as envs:
        for _ in range(2):
            collector, learner = set_up(envs, pg.a2c(n_envs=1, n_steps=3), "host")
            record = collector.collect(learner.policy)
            assert record.reward[record.valid].all()


def test_final_observations_that_a_vector_has_overwritten_are_refused():
    envs = vector(counter(in_place=True), AutoresetMode.SAME_STEP)
    with pytest.raises(pg.UsageError, match="writes every observation into one array"):
        pg.train(envs, pg.a2c(net_arch=[]), total_steps=1)
