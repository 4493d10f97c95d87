"""`train` from end to end."""

import dataclasses
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import gymnasium as gym
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from toys import MDPS, ROOT, Counter, Scripted

import policygrad as pg
from policygrad.backend.jit import jit
from policygrad.estimators import LADDER, Credit, Estimator
from policygrad.training import loop


class Target(Counter):
    """Two steps. The first action is paid a step late, and is best at 0.5."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Box(-np.inf, np.inf, (1,))

    def reset(self, key):
        return jax.numpy.zeros(2)

    def step(self, state, action, key):
        time, first_action = state
        reward = -time * (first_action - 0.5) ** 2
        return jax.numpy.stack([time + 1, action[0]]), reward, time == 1

    def observe(self, state):
        return state


def leaves(run):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(run.policy)])


def test_the_defaults_solve_cartpole():
    run = pg.train("CartPole-v1")
    assert run.compiled
    assert run.return_mean >= 475
    assert 250_000 <= run.steps < 250_000 + run.algorithm.n_envs * run.algorithm.n_steps
    assert run.metrics["steps"][-1] == run.steps
    assert run.metrics["episode_return"][0] < 50 < 475 < run.training_return


@pytest.mark.slow
@pytest.mark.parametrize("name", LADDER)
def test_every_rung_credits_a_delayed_continuous_action(name):
    batch = 32 if LADDER[name].credit.monte_carlo else 256
    run = pg.train(Target(), estimator=name, total_steps=1200 * batch)
    learned = run.policy.predict([0.0, 0.0])[0][0] == pytest.approx(0.5, abs=0.15)
    assert learned == (name != "immediate-reward")


def test_an_mdp_file_trains_to_its_optimum():
    run = pg.train(MDPS / "delayed.json", total_steps=50_000, eval_episodes=5)
    assert_array_equal(run.policy.predict([0, 1])[0], [1, 1])


@pytest.mark.slow
@pytest.mark.parametrize("form", ["compiled", "gymnasium"])
def test_the_example_environment_is_learned(form):
    run = pg.train(f"{ROOT}/examples/{form}_env.py:Docking", total_steps=100_000)
    assert run.compiled == (form == "compiled")
    assert run.metrics["episode_length"][-1] < 20


@pytest.mark.slow
def test_users_own_estimators():
    def lose(batch):
        return -LADDER["reward-to-go"](batch)

    run = pg.train("CartPole-v1", estimator=lose, total_steps=100_000)
    assert (run.algorithm.name, run.algorithm.estimator.name) == ("reinforce", "lose")
    assert run.training_return < 15

    def td(batch):
        return batch.rewards + batch.gamma * batch.next_values * ~batch.terminated - batch.values

    own = Estimator(Credit(td, monte_carlo=False, critic="v"))
    theirs, ours = (pg.train("CartPole-v1", estimator=e, total_steps=1000) for e in (own, "td"))
    assert_allclose(leaves(theirs), leaves(ours), atol=1e-5)

    with pytest.raises(pg.UsageError, match="one weight a step"):
        pg.train("CartPole-v1", estimator=lambda batch: batch.rewards.sum(axis=0))


def test_a_seed_fixes_the_run_however_often_it_reports(monkeypatch):
    first, other = (pg.train("CartPole-v1", total_steps=20_000, seed=seed) for seed in (1, 2))
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_REPORTS", 0)
    reports = []
    again = pg.train("CartPole-v1", total_steps=20_000, seed=1, progress=reports.append)
    assert_array_equal(leaves(first), leaves(again))
    assert first.evaluation == again.evaluation
    assert not np.array_equal(leaves(first), leaves(other))
    assert [report.steps for report in reports] == [0, *again.metrics["steps"]]


def test_new_numbers_compile_nothing(caplog):
    with jax.log_compiles():
        pg.train("MountainCar-v0", total_steps=1, eval_episodes=1)
        assert "Compiling" in caplog.text
        caplog.clear()
        algorithm = pg.ppo(learning_rate=0.1, gamma=0.5, clip_range=0.3, ent_coef=0.1)
        pg.train("MountainCar-v0", algorithm, total_steps=5000, seed=9, eval_episodes=1)
    assert "Compiling" not in caplog.text


def test_a_compiled_environment_changed_between_runs_is_compiled_again():
    env = Counter()
    assert pg.train(env, "reinforce", total_steps=1).training_return == 3
    env.pay = 2.0
    run = pg.train(env, "reinforce", total_steps=1)
    assert run.training_return == run.return_mean == 6


def test_an_estimator_changed_between_runs_is_compiled_again():
    def scaled(batch):
        return factor * batch.rewards

    algorithm, factor = pg.reinforce(estimator=scaled), 0
    still = pg.train("CartPole-v1", algorithm, total_steps=1)
    factor = 1
    moved = pg.train("CartPole-v1", algorithm, total_steps=1)
    assert not np.array_equal(leaves(still), leaves(moved))


@pytest.mark.skipif(sys.platform != "linux", reason="counts memory maps in /proc")
def test_old_programs_are_freed():
    run, maps = jit(lambda function, x: function(x)), []
    for number in range(60):
        assert run(jax.tree_util.Partial(lambda x, number=number: x + number), 1) == number + 1
        maps.append(len(Path("/proc/self/maps").read_text().splitlines()))
    assert maps[-1] - maps[19] < 40  # each program that is kept holds several


def test_a_compiled_observation_must_fit_its_space():
    env = Counter()
    env.observation_space = gym.spaces.Box(0, 1, (3,))
    with pytest.raises(pg.UsageError, match=r"returns an observation of shape \(1,\)"):
        pg.train(env)


def test_the_rate_falls_with_the_steps():
    algorithm = pg.a2c(n_envs=1, n_steps=10, learning_rate=0.001)
    run = pg.train(Counter(), algorithm, total_steps=100)
    assert_allclose(run.metrics["learning_rate"], np.arange(10, 0, -1) / 10_000, rtol=1e-6)


def test_each_copy_is_seeded_once_and_evaluation_gets_a_seed_that_training_never_saw():
    made = []

    def make():
        made.append(Scripted(lambda total, count: ([0], 1, count == 3, False, {})))
        return made[-1]

    run = pg.train(make, pg.a2c(n_envs=4, n_steps=2048), total_steps=16_000, eval_episodes=23)
    (first, scoring), *others = ([s for s in env.seeds if s is not None] for env in made[-4:])
    training = {first, *(seed for (seed,) in others)}
    assert len(training) == 4
    assert scoring % 2 not in {seed % 2 for seed in training}
    assert run.evaluation.returns == (3,) * 23


def test_an_endless_episode_cannot_hang_evaluation(monkeypatch):
    monkeypatch.setattr("policygrad.envs.task._ENDLESS", 50)

    def make():
        return Scripted(lambda *_: ([0], 1, False, False, {}))

    run = pg.train(make, pg.a2c(n_envs=4), total_steps=1, eval_episodes=3)
    assert (run.return_mean, run.unfinished_episodes, run.training_return) == (50, 1, None)
    assert run.evaluation.interval is None
    assert pg.train(make, pg.a2c(n_envs=4), total_steps=1, max_episode_steps=7).return_mean == 7


def test_divergence_is_named_and_not_blamed_on_the_environment():
    with pytest.raises(pg.UsageError, match="diverged"):
        pg.train("Pendulum-v1", pg.reinforce(optimizer="sgd", learning_rate=1e30))


def test_one_environment_cannot_stand_for_many_copies():
    env = gym.make("CartPole-v1")
    with pytest.raises(pg.UsageError, match="the same environment each time"):
        pg.train(lambda: env, n_envs=2)


def test_a_given_value_counts_even_where_it_is_the_default():
    envs = gym.make_vec("CartPole-v1", 2)
    settings = {"algorithm": "a2c", "total_steps": 1, "eval_episodes": 1}
    run = pg.train(envs, **settings, n_steps=16, activation="relu", out="r")
    assert run.algorithm.n_steps == 16
    with pytest.raises(pg.UsageError, match="comes with n_envs = 2"):
        pg.train(envs, **settings, n_envs=16)
    with pytest.raises(pg.UsageError, match="activation does not apply"):
        pg.train(envs, **settings, activation="tanh", start_from="r")


def test_a_preset_may_be_changed_with_replace():
    with pytest.raises(pg.UsageError, match="objective must be one of"):
        pg.train(Counter(), dataclasses.replace(pg.ppo(), objective="clpped"))
    mine = dataclasses.replace(pg.a2c(baseline=1.0), name="mine", n_steps=3)
    run = pg.train(Counter(), mine, total_steps=1, out="r")
    assert (run.algorithm.name, run.steps) == ("mine", 48)
    assert run.algorithm.estimator.name == "gae (baseline 1.0)"
    assert pg.load("r").actor == run.policy.actor


def test_presets_and_runs_can_be_pickled():
    assert pickle.loads(pickle.dumps(pg.ppo(gamma=0.5))) == pg.ppo(gamma=0.5)
    assert pickle.loads(pickle.dumps(pg.reinforce(baseline=2))).baseline == 2
    locked = gym.make("CartPole-v1")
    locked.lock = threading.Lock()
    for env in (lambda: gym.make("CartPole-v1"), locked):
        run = pg.train(env, "a2c", total_steps=1, eval_episodes=1)
        arrived = pickle.loads(pickle.dumps(run))
        assert (arrived.policy.actor, arrived.algorithm) == (run.policy.actor, run.algorithm)
    with pytest.raises(pg.UsageError, match="stayed in the process"):
        pg.measure(arrived)


@pytest.mark.slow
def test_it_trains_in_a_program_that_uses_64_bits(monkeypatch):
    monkeypatch.setenv("JAX_ENABLE_X64", "1")
    script = "import policygrad as pg; print(pg.train('CartPole-v1', total_steps=1).steps)"
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"2048"
