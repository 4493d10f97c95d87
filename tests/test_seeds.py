"""Several seeds in one job."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import scipy.stats

import policygrad as pg

SMALL = {"algorithm": "a2c", "n_envs": 4, "n_steps": 16, "eval_episodes": 2, "workers": 0}


@pytest.mark.parametrize("env", ["CartPole-v1", lambda: gym.make("CartPole-v1")])
def test_each_seed_is_that_seed_alone(env):
    reports = []
    runs = pg.train(
        env, **SMALL, total_steps=640, seed=5, seeds=3, out="r", progress=reports.append
    )
    for seed, run in enumerate(runs.runs, 5):
        alone = pg.train(env, **SMALL, total_steps=640, seed=seed)
        assert pg.load(f"r/seed-{seed}").actor == run.policy.actor == alone.policy.actor
        assert run.evaluation == alone.evaluation
    assert runs.steps == reports[-1].steps == reports[-1].total_steps == 3 * 640
    assert "(3 seeds)" in pg.report("r").read_text("utf-8")
    with pytest.raises(pg.UsageError, match="not empty"):
        pg.train(env, **SMALL, seeds=2, out="r")
    with pytest.raises(pg.UsageError, match=r"folder of runs.*seed-5"):
        pg.load("r")


def test_a_failure_ends_the_other_seeds_and_they_resume():
    def fail(metrics):
        assert metrics["seed"] != 1 or metrics["steps"] < 128, "their own bug"

    settings = SMALL | {"total_steps": 200_000, "seeds": 2, "out": "r", "resume": True}
    with pytest.raises(AssertionError, match="their own bug"):
        pg.train("CartPole-v1", **settings, callback=fail)
    assert pg.train("CartPole-v1", **settings).runs[1].resumed_from == 128


@pytest.mark.slow
def test_the_command_saves_every_seed_on_sigterm():
    command = [sys.executable, "-m", "policygrad", "train", "CartPole-v1", "--seeds", "4", "--json"]
    command += ["--total-steps", "100000", "--eval-episodes", "1", "--out", "r", "--resume"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "steps/s" in line)
        process.send_signal(signal.SIGTERM)
        assert "saved in r" in process.stderr.read()
    result = json.loads(subprocess.check_output(command))
    assert result["runs"][0]["resumed_from"] > 0 == result["runs"][3]["resumed_from"]
    assert result["return_interval"][0] <= result["return_iqm"] <= result["return_interval"][1]
    assert len(list(Path("r").glob("*/checkpoint.safetensors"))) == 4


def test_the_interquartile_mean():
    scores = np.random.default_rng(0).exponential(size=40)
    figure = pg.stats.interquartile_mean(scores)
    assert figure.value == pytest.approx(scipy.stats.trim_mean(scores, 0.25))
    theirs = scipy.stats.bootstrap(
        [scores], lambda x, axis: scipy.stats.trim_mean(x, 0.25, axis), method="percentile", rng=0
    )
    # A quantile of 2,000 resamples is uncertain by 0.06 standard errors.
    assert figure[1:] == pytest.approx(theirs.confidence_interval, abs=0.25 * theirs.standard_error)
    assert pg.stats.interquartile_mean([0, 1, 2, 4, 99]).value == pytest.approx(0.3 + 0.8 + 1.2)
