"""Presets, what a setting implies, and what is refused."""

import math

import pytest

import policygrad as pg
from policygrad.config.train import plan
from policygrad.estimators import BASELINES, CREDITS, LADDER

MONTE_CARLO = [*list(LADDER)[:6], "mean-baseline-naive", "immediate-reward"]


@pytest.mark.parametrize("name", LADDER)
def test_an_estimator_picks_its_algorithm_and_brings_its_batch(name):
    _, algorithm = plan("CartPole-v1", None, {"estimator": name})
    assert algorithm.name == ("reinforce" if name in MONTE_CARLO else "a2c")
    assert (algorithm.gamma == 1) == (name in MONTE_CARLO)
    assert bool(pg.ppo(estimator=name).episodes) == (name in MONTE_CARLO)


def test_a_baseline_or_a_target_can_bring_whole_episodes():
    algorithm = pg.a2c(estimator="td", baseline="optimal")
    assert algorithm.estimator.credit is CREDITS["td"]
    assert algorithm.estimator.baseline is BASELINES["optimal"]
    assert algorithm.episodes == pg.a2c(value_target="mc").episodes == 16


def test_a_number_is_a_constant_baseline():
    assert pg.reinforce(baseline="2.5").estimator.baseline.compute(None, None) == 2.5


def test_the_plain_step_has_no_schedule_or_clipping_unless_asked():
    plain = pg.a2c(optimizer="sgd", learning_rate=5)
    assert (plain.lr_schedule, plain.max_grad_norm) == ("constant", math.inf)
    assert pg.a2c(optimizer="sgd", lr_schedule="linear").lr_schedule == "linear"


def test_flag_text_and_python_values_agree():
    as_text = plan(
        "CartPole-v1", "ppo", {"total_steps": "1e6", "net_arch": "[32, 16]", "gamma": "0.9"}
    )
    assert as_text == plan(
        "CartPole-v1", pg.ppo(net_arch=[32, 16], gamma=0.9), {"total_steps": 1_000_000}
    )


@pytest.mark.parametrize(
    ("algo", "settings", "message"),
    [
        ("pop", {}, "Did you mean 'ppo'"),
        (None, {"learnin_rate": 1}, "Did you mean 'learning_rate'"),
        (None, {"total_timesteps": 1}, "Use total_steps"),
        (None, {"estimator": "reward_to_go"}, "Did you mean 'reward-to-go'"),
        (None, {"estimator": 3}, "must be a name, an Estimator or a function"),
        (None, {"estimator": "absent.py:f"}, "no file absent.py"),
        (None, {"baseline": "median"}, "baseline must be one of"),
        (None, {"gamma": 1.5}, "gamma must be a number from 0 to 1, not 1.5"),
        (None, {"gamma": math.nan}, "gamma must be"),
        (None, {"learning_rate": -1}, "learning_rate must be"),
        (None, {"n_envs": 2.5}, "n_envs must be a whole number"),
        (None, {"n_envs": True}, "n_envs must be a whole number"),
        (None, {"net_arch": "64,0"}, "net_arch must be"),
        (None, {"env_kwargs": "[1]"}, "env_kwargs must be a JSON object"),
        (None, {"discount_steps": "no"}, "must be true or false"),
        (None, {"total_steps": 0}, "total_steps must be"),
        (None, {"n_envs": 10**5, "n_steps": 10**5}, "Keep it to"),
        (None, {"batch_size": 4096}, "more than a whole batch"),
        (None, {"n_envs": 1, "n_steps": 1}, "cannot be standardised"),
        ("reinforce", {"n_steps": 5}, "learns from whole episodes"),
        ("reinforce", {"n_epochs": 2}, "one step a batch"),
        ("a2c", {"batch_size": 8}, "one step a batch"),
        ("a2c", {"clip_range": 0.1}, "does not use it"),
        ("reinforce", {"gae_lambda": 0.5}, "uses λ"),
        ("reinforce", {"value_target": "td"}, "has no critic"),
        ("reinforce", {"episodes": 2, "n_envs": 4}, "Lower n_envs"),
        (None, {"estimator": "mean-baseline", "episodes": 1}, "Set episodes to 2 or more"),
        (None, {"estimator": "td", "td_steps": 3}, "for the n-step estimator"),
        (pg.ppo(), {"gamma": 0.9}, r"Pass gamma to ppo\(...\)"),
    ],
)
def test_refusals_give_the_reason(algo, settings, message):
    with pytest.raises(pg.UsageError, match=message):
        plan("CartPole-v1", algo, settings)
