"""Settings files."""

from pathlib import Path

import pytest

import policygrad as pg
from policygrad.config.files import as_toml
from policygrad.config.recipes import recipes
from policygrad.config.train import plan, recorded
from policygrad.estimators import LADDER

CLEAN = 'algo = "a2c"\nlearning_rate = 0.002\ntotal_steps = 5000\nnet_arch = [32]\nresume = true\n'


def planned(text, env="CartPole-v1", algo=None, **flags):
    Path("s.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return plan(env, algo, {"config": "s.toml", **flags})


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "# My run, déjà vu\n\n" + CLEAN.replace("\n", "  # why\n\n  "),
        CLEAN.replace("learning_rate", "learning-rate").replace("total_steps", "--total-steps"),
        CLEAN.replace("learning_rate", '"Learning Rate"').replace("a2c", "A2C"),
        CLEAN.replace("5000", "5e3").replace("0.002", '"2e-3"').replace("true", '"True"'),
        CLEAN.replace("[32]", "32"),
        CLEAN.replace("[32]", '"32"'),
        "[train]\n" + CLEAN.replace("net_arch", "[network]\nnet_arch"),
        CLEAN.replace('algo = "a2c"', "[a2c]"),
    ],
)
def test_files_as_people_save_them(text):
    job, algorithm = planned(text)
    assert (job, algorithm) == planned(CLEAN)
    assert algorithm == pg.a2c(learning_rate=0.002, net_arch=[32])
    assert (job.total_steps, job.resume) == (5000, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lerning_rate = 1", "in s.toml: 'lerning_rate'. Did you mean 'learning_rate'"),
        ("total_timesteps = 1", "Use total_steps"),
        ("[env_args]\ngamma = 0.5", "Did you mean 'env_kwargs'"),
        ("gamma = 2", "gamma in s.toml must be a number from 0 to 1"),
        ("seed = 1\ngamma = 0,9", "line 2.*'gamma = 0,9'"),
        ("algo: ppo", "not valid TOML.*'algo: ppo'"),
        ("gamma = 0.9\n[more]\nGamma = 0.8", "sets gamma twice"),
        ("[ppo]\ngamma = 0.9\n[a2c]\nn_steps = 5", "sets algo twice"),
        ('algo = "a2c"\nclip_range = 0.1', "clip_range does not apply"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        pytest.param("#" * 2**21, "too large", id="huge"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(pg.UsageError, match=message):
        planned(text)


def test_flags_beat_the_file_and_drop_what_they_leave_no_use_for():
    text = 'env = "Acrobot-v1"\nalgo = "ppo"\ngamma = 0.9\nn_steps = 64\nseed = 1\n'
    job, algorithm = planned(text, env=None, gamma=0.5, seed=2)
    assert (job.env, job.seed, algorithm) == ("Acrobot-v1", 2, pg.ppo(gamma=0.5, n_steps=64))
    job, algorithm = planned(text, algo="reinforce")
    assert (job.env, algorithm) == ("CartPole-v1", pg.reinforce(gamma=0.9))


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        *((algo, {"estimator": name}) for name in LADDER for algo in (None, "ppo")),
        ("reinforce", {"baseline": 2.5, "optimizer": "sgd", "net_arch": ()}),
        ("a2c", {"baseline": "mean", "network": "gru", "target_return": 3}),
        ("ppo", {"n_envs": 1, "n_steps": 8, "env_kwargs": {"map": None, "a b": [1.5, "é\n"]}}),
        ("ppo", {"env_kwargs": {"gamma": 2, "Deep": {"g": True}}}),
    ],
)
def test_a_runs_settings_read_back_the_same(algo, settings):
    job, algorithm = plan("Pendulum-v1", algo, settings)
    again = planned(as_toml(recorded(job, algorithm)), env=None)
    assert recorded(*again) == recorded(job, algorithm)
    assert vars(again[0]) | {"config": None} == vars(job)
    apart = {"estimator": None, "given": None}
    assert vars(again[1]) | apart == vars(algorithm) | apart
    assert again[1].estimator.name == algorithm.estimator.name


def test_a_python_object_is_never_read_back_as_a_built_in():
    def gae(batch):
        return batch.rewards

    text = as_toml(recorded(*plan("CartPole-v1", None, {"estimator": gae})))
    with pytest.raises(pg.UsageError, match="Give estimator again"):
        planned(text)
    assert planned(text, estimator=gae)[1].estimator.credit.compute is gae


@pytest.mark.parametrize("env", recipes())
def test_every_recipe_applies_whole(env):
    job, algorithm = plan(env, None, {"recipe": True})
    settings = recorded(job, algorithm)
    assert recipes()[env][algorithm.name].items() <= settings.items()
    assert "recipe" not in settings


def test_flags_beat_the_file_which_beats_the_recipe():
    assert plan("Acrobot-v1", None, {})[1] == pg.ppo()
    job, algorithm = planned("gamma = 0.5\nent_coef = 1\nrecipe = true", "Acrobot-v1", gamma=0.7)
    assert (algorithm.gamma, algorithm.ent_coef, algorithm.gae_lambda) == (0.7, 1, 0.9)
    assert job.total_steps == 10**6
    for env, algo in [("Taxi-v4", None), ("Acrobot-v1", "a2c")]:
        with pytest.raises(pg.UsageError, match="no recipe"):
            plan(env, algo, {"recipe": True})
