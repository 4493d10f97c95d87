"""The search for settings."""

import json
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import optuna
import pytest
from gymnasium.spaces import Box, Discrete

import policygrad as pg
from policygrad.config.tune import plan_search
from policygrad.training.tuning.loop import Searcher

FIXED = {"n_envs": 4, "n_steps": 8, "net_arch": (), "total_steps": 3000, "eval_episodes": 1}


class Far:
    """Pays for actions near 0.8, which the default rate is too low to reach in time."""

    observation_space, action_space = Discrete(1), Box(-1, 1, (1,))
    max_episode_steps, traces = 1, []

    def reset(self, key):
        return jnp.zeros((), jnp.int32)

    def step(self, state, action, key):
        self.traces.append(action.shape)
        return state, -abs(action[0] - 0.8), False

    def observe(self, state):
        return state


def test_it_beats_the_defaults_with_one_program_and_resumes(caplog):
    env, settings = Far(), FIXED | {"seeds": 2, "storage": "s/trials", "out": "best.toml"}
    pg.tune(env, "a2c", **settings, trials=1, fresh_seeds=2)
    traces = len(env.traces)
    caplog.clear()
    with caplog.at_level("INFO", "policygrad"):
        tuned = pg.tune(env, "a2c", **settings, trials=12)
    assert len(env.traces) <= 2 * traces
    assert (tuned.trials, caplog.text.count("Trial ")) == (12, 11)
    assert "pruned halfway" in caplog.text
    assert tuned.gain > 4 * tuned.gain_error
    assert tuned.settings["n_steps"] == 8

    again = pg.train(env, config="best.toml", seed=2)  # the first of the fresh seeds
    assert again.algorithm.learning_rate == tuned.settings["learning_rate"]
    assert again.return_mean == tuned.returns[0]

    Path("best.toml").write_text("gamma = 0.5")
    with pytest.raises(pg.UsageError, match="never overwritten"):
        pg.tune(env, "a2c", **settings, trials=12)
    with pytest.raises(pg.UsageError, match="something else than trials"):
        pg.tune(env, "a2c", storage="best.toml")
    assert Path("best.toml").read_text() == "gamma = 0.5"


def test_a_winner_that_fails_on_fresh_seeds_gives_way_to_the_defaults(monkeypatch):
    def lucky(self, settings, seed, early=None):
        return float(bool(settings) == (seed < 3))

    monkeypatch.setattr(Searcher, "_score", lucky)
    tuned = pg.tune("CartPole-v1", trials=2, gamma=0.9, out="a.toml")
    assert (tuned.search_return, tuned.gain) == (1, -1)
    assert tuned.settings == {"algorithm": "ppo", "gamma": 0.9}
    assert "learning_rate" not in Path("a.toml").read_text()


@pytest.mark.slow
def test_two_processes_share_one_study():
    command = [sys.executable, "-m", "policygrad", "tune", "CartPole-v1", "--algo=a2c", "--json"]
    command += ["--trials=24", "--seeds=1", "--fresh-seeds=2", "--storage=sqlite:///s.db"]
    command += ["--n-steps=16", "--net-arch=8", "--total-steps=200000", "--eval-episodes=1"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    outputs = [each.communicate() for each in [subprocess.Popen(command, **pipes) for _ in "ab"]]
    (name,) = optuna.get_all_study_names("sqlite:///s.db")
    trials = optuna.load_study(study_name=name, storage="sqlite:///s.db").trials
    counts = [errors.count("Trial ") for _, errors in outputs]
    assert min(counts) > 0, outputs
    assert sum(counts) == len(trials) == len({str(trial.params) for trial in trials}) in (24, 25)
    assert {json.loads(output)["config"] for output, _ in outputs} == {"CartPole-v1-a2c.toml"}


@pytest.mark.parametrize(
    ("algo", "given", "searched"),
    [
        ("reinforce", {}, "learning_rate gamma ent_coef episodes"),
        (
            "trpo",
            {"gamma": 1, "n_steps": 64},
            "critic_learning_rate target_kl gae_lambda ent_coef batch_size",
        ),
    ],
)
def test_only_what_applies_and_is_not_given_is_searched(algo, given, searched):
    search = plan_search("CartPole-v1", algo, given)
    assert list(search.ranges(search.plan({})[1], continuous=False)) == searched.split()


def test_a_search_with_nothing_left_to_search_is_refused():
    given = {"learning_rate": 0.1, "gamma": 1, "ent_coef": 0, "episodes": 4}
    with pytest.raises(pg.UsageError, match="Leave some of them out"):
        pg.tune("CartPole-v1", "reinforce", **given)


def test_a_database_error_shows_no_password():
    with pytest.raises(pg.UsageError, match="Cannot open the database") as caught:
        pg.tune("CartPole-v1", storage="nosuch://user:secret@localhost/study")
    assert "secret" not in str(caught.value)


def test_a_trial_is_pruned_by_where_it_stands_and_not_by_its_best_stage(monkeypatch):
    started = []

    def scripted(self, settings, seed, early=None):
        if early:
            started.append(settings)
            early(90 if len(started) <= 4 else 101)
        return 100 if len(started) <= 4 else 0

    monkeypatch.setattr(Searcher, "_score", scripted)
    searcher = Searcher(plan_search("CartPole-v1", None, {"trials": 5, "seeds": 3}))
    searcher.run()
    assert [trial.state.name for trial in searcher.study.trials] == ["COMPLETE"] * 4 + ["PRUNED"]


def test_a_journal_with_half_a_last_record_goes_on(monkeypatch):
    monkeypatch.setattr(Searcher, "_score", lambda *_: 1.0)
    pg.tune("CartPole-v1", trials=2, storage="trials.log")
    with Path("trials.log").open("a") as file:
        file.write('{"op_code": 4, "worker')
    for trials in (3, 4):
        assert pg.tune("CartPole-v1", trials=trials, storage="trials.log").trials == trials
