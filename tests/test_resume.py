"""A run that is stopped goes on as if it had not been, or says why it cannot."""

import logging
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import safetensors.numpy
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.envs.registration import EnvSpec
from numpy.testing import assert_allclose, assert_array_equal
from toys import Counter, Scripted

import policygrad as pg
from policygrad.training.collect import replay

SMALL = {"algorithm": "a2c", "n_envs": 4, "n_steps": 16, "eval_episodes": 2, "workers": 0}
EPISODES = {"algorithm": "reinforce", "episodes": 4, "n_envs": 3, "eval_episodes": 2, "workers": 0}


def cartpole():
    return gym.make("CartPole-v1", max_episode_steps=40)


def vector():
    return gym.make_vec("CartPole-v1", 4, max_episode_steps=40)


def stop_at(steps):
    return lambda metrics: metrics["steps"] < steps


def stored(folder):
    return [Path(folder, name).read_bytes() for name in ("checkpoint.safetensors", "metrics.csv")]


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("CartPole-v1", SMALL),
        (cartpole, SMALL),
        (cartpole, SMALL | {"network": "gru", "memory_size": 4}),
        (cartpole, EPISODES),
        (vector, EPISODES | {"n_envs": 4}),
        (lambda: gym.make("Taxi-v4", max_episode_steps=37), SMALL | {"net_arch": ()}),
    ],
    ids=["compiled", "host", "memory", "episodes", "vector-episodes", "masks"],
)
def test_resuming_changes_no_bit(env, settings):
    settings = settings | {"total_steps": 1500}
    whole = pg.train(env, **settings, out="whole")
    for steps in (1, 300, 700, 750):
        part = pg.train(env, **settings, out="parts", resume=True, callback=stop_at(steps))
        assert (part.stopped_by, part.restarted_episodes) == ("callback", 0)
    rest = pg.train(env, **settings, out="parts", resume=True)
    assert 750 <= rest.resumed_from < rest.steps == whole.steps
    assert stored("parts") == stored("whole")
    assert (rest.training_return, rest.evaluation) == (whole.training_return, whole.evaluation)
    np.testing.assert_equal(rest.metrics, whole.metrics)


def test_workers_may_change_and_only_recent_actions_are_kept():
    pg.train(cartpole, **SMALL, total_steps=4000, out="whole")
    pg.train(cartpole, **SMALL, total_steps=4000, out="parts", callback=stop_at(3000))
    pg.train(cartpole, **SMALL | {"workers": 2}, total_steps=4000, out="parts", resume=True)
    assert stored("parts") == stored("whole")
    assert len(safetensors.numpy.load(stored("parts")[0])["collector.action"]) < 40


def outliving():
    """Pays by the steps of its whole life, which no seed brings back."""
    return Scripted(lambda total, count: ([0], total, count == 5, False, {}))


def nondeterministic():
    return gym.make(EnvSpec("Shaky-v0", CartPoleEnv, nondeterministic=True, max_episode_steps=40))


@pytest.mark.parametrize("env", [outliving, nondeterministic, vector])
def test_episodes_that_cannot_be_replayed_begin_again(env, caplog):
    pg.train(env, **SMALL, total_steps=1000, out="r", callback=stop_at(448))
    run = pg.train(env, **SMALL, total_steps=1000, out="r", resume=True)
    assert run.restarted_episodes == 4
    assert run.steps >= 1000
    assert "4 of 4 environment copies could not be played back" in caplog.text
    if env is not outliving:  # nothing of the lost episodes is added to the new ones
        assert_array_equal(run.metrics["episode_return"], run.metrics["episode_length"])


def test_a_strayed_copy_is_never_sent_a_forbidden_action():
    class Strict(Scripted):
        def action_masks(self):
            return np.arange(2) == allowed

        def step(self, action):
            assert action == allowed
            return [0], 1, False, False, {}

    for allowed in (0, 1):
        run = pg.train(
            lambda: Strict(None),
            **SMALL,
            max_episode_steps=50,
            total_steps=64 + allowed,
            out="r",
            resume=True,
        )
    assert run.restarted_episodes == 4


def test_an_endless_episode_is_not_kept_for_ever(monkeypatch):
    def endless():
        return Scripted(lambda *_: ([0], 1, False, False, {}))

    monkeypatch.setattr(replay, "_MOST_ROWS", 100)
    settings = SMALL | {"max_episode_steps": 300, "out": "r", "resume": True}
    pg.train(endless, **settings, total_steps=800)
    assert len(safetensors.numpy.load(stored("r")[0])["collector.action"]) == 0
    assert pg.train(endless, **settings, total_steps=900).restarted_episodes == 4


class TestSchedule:
    SETTINGS = SMALL | {"learning_rate": 0.001, "out": "r", "resume": True}

    def test_it_goes_on_falling(self):
        pg.train("CartPole-v1", **self.SETTINGS, total_steps=640, callback=stop_at(4 * 64))
        run = pg.train("CartPole-v1", **self.SETTINGS, total_steps=640)
        assert run.metrics["learning_rate"][4] == pytest.approx(0.0006)

    def test_a_larger_total_extends_it(self, caplog):
        pg.train("CartPole-v1", **self.SETTINGS, total_steps=128)
        run = pg.train("CartPole-v1", **self.SETTINGS, total_steps=256)
        assert_allclose(run.metrics["learning_rate"], [1e-3, 5e-4, 5e-4, 2.5e-4])
        assert "from 128 to 256 steps" in caplog.text
        assert "total_steps = 256" in Path("r/settings.toml").read_text()

    def test_a_finished_run_stays_as_it_is(self):
        first = pg.train("CartPole-v1", **self.SETTINGS, total_steps=128)
        before = stored("r")
        again = pg.train("CartPole-v1", **self.SETTINGS, total_steps=128)
        assert (stored("r"), again.evaluation) == (before, first.evaluation)
        assert again.steps_per_second == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gamma": 0.9, "seed": 3}, "seed was 0 and is now 3; gamma was 0.99 and is now 0.9"),
        ({"total_steps": 64}, "total_steps was 128, and can only grow"),
        ({"env": "Acrobot-v1"}, "env was CartPole-v1 and is now Acrobot-v1"),
        ({"estimator": "td"}, "estimator was gae and is now td"),
        ({"max_episode_steps": 9}, "max_episode_steps was not set"),
        ({"resume": False}, "Continue it with --resume"),
    ],
)
def test_other_settings_are_refused_by_name(change, message):
    settings = SMALL | {"env": "CartPole-v1", "total_steps": 128, "out": "r", "resume": True}
    pg.train(**settings)
    before = {path: path.read_bytes() for path in Path("r").iterdir()}
    with pytest.raises(pg.UsageError, match=message):
        pg.train(**settings | change)
    assert {path: path.read_bytes() for path in Path("r").iterdir()} == before


def test_rows_past_the_checkpoint_are_logged_again():
    settings = SMALL | {"env": "CartPole-v1", "total_steps": 640}
    pg.train(**settings, out="whole")
    pg.train(**settings, out="parts", callback=stop_at(200))
    Path("parts/metrics.csv").write_bytes(stored("whole")[1][:-30])
    pg.train(**settings, out="parts", resume=True)
    assert stored("parts") == stored("whole")


def test_other_versions_are_named(caplog):
    pg.train("CartPole-v1", **SMALL, total_steps=64, out="r")
    file = Path("r/run.json")
    file.write_text(file.read_text().replace(f'"numpy": "{np.__version__}"', '"numpy": "1.0"'))
    with caplog.at_level(logging.WARNING):
        pg.train("CartPole-v1", **SMALL, total_steps=64, out="r", resume=True)
    assert "began with numpy 1.0" in caplog.text


class TestStartFrom:
    @pytest.fixture
    def origin(self):
        return pg.train("CartPole-v1", **SMALL, net_arch=8, total_steps=640, out="origin")

    def test_it_takes_the_weights_and_the_shape(self, origin):
        frozen = SMALL | {"learning_rate": 0, "critic_learning_rate": 0, "start_from": "origin"}
        run = pg.train("CartPole-v1", **frozen, total_steps=64, seed=5, out="new")
        assert run.steps == 64
        assert run.policy.actor == origin.policy.actor
        assert run.critic.critic == origin.critic.critic
        assert run.policy.observation_moments.count == 640 + 64
        assert pg.train("CartPole-v1", **frozen, total_steps=1, gamma=0.5).critic.critic != (
            origin.critic.critic
        )

        shutil.rmtree("origin")
        run = pg.train("CartPole-v1", **frozen, total_steps=128, seed=5, out="new", resume=True)
        assert run.policy.observation_moments.count == 640 + 128

    def test_another_shape_or_space_is_refused(self, origin):
        with pytest.raises(pg.UsageError, match="net_arch does not apply"):
            pg.train("CartPole-v1", net_arch=32, start_from="origin")
        with pytest.raises(pg.UsageError, match="spaces of Counter differ"):
            pg.train(Counter(), start_from="origin")


class TestEvaluatingWhileTraining:
    SETTINGS = SMALL | {"total_steps": 1000, "eval_every": 200, "learning_rate": 0.03}

    def test_the_best_policy_is_kept(self):
        seen = []
        run = pg.train("CartPole-v1", **self.SETTINGS, out="r", callback=seen.append)
        steps, means = run.evaluations["steps"], run.evaluations["return_mean"]
        assert steps.tolist() == [256, 448, 640, 832, 1024]
        assert [row["steps"] for row in seen] == run.metrics["steps"].tolist()
        assert [row["return_mean"] for row in seen if "return_mean" in row] == means.tolist()
        assert run.best_return == means.max() == means[steps == run.best_steps]

        then = pg.train("CartPole-v1", **self.SETTINGS, callback=stop_at(run.best_steps))
        assert pg.load("r", best=True).actor == run.best_policy.actor == then.policy.actor
        assert pg.load("r").actor == run.policy.actor

    def test_a_resumed_run_remembers_it(self):
        pg.train("CartPole-v1", **self.SETTINGS, out="whole")
        pg.train("CartPole-v1", **self.SETTINGS, out="parts", callback=stop_at(700))
        pg.train("CartPole-v1", **self.SETTINGS, out="parts", resume=True)
        assert stored("parts") == stored("whole")
        assert (
            Path("parts/evaluations.csv").read_text() == Path("whole/evaluations.csv").read_text()
        )

    def test_it_leaves_training_alone_even_on_shared_copies(self):
        plain, watched = (
            pg.train(gym.vector.SyncVectorEnv([cartpole] * 4), **self.SETTINGS | {"eval_every": n})
            for n in (None, 200)
        )
        assert watched.policy.actor == plain.policy.actor
        assert plain.best_policy is None

    def test_a_target_stops_the_run_for_good(self):
        settings = SMALL | {"total_steps": 200_000, "eval_every": 2000, "target_return": 100}
        run = pg.train("CartPole-v1", **settings, out="r")
        assert run.stopped_by == "target_return"
        *earlier, last = run.evaluations["return_mean"]
        assert max(earlier, default=0) < 100 <= last
        assert (
            pg.train("CartPole-v1", **settings, out="r", resume=True).steps == run.steps < 200_000
        )
