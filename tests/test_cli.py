"""The command line, as a user runs it."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from toys import ROOT

COMMAND = [sys.executable, "-m", "policygrad"]
JOB = ["train", "CartPole-v1", "--total-steps", "150000", "--eval-episodes", "1"]
FACTORY = """
import gymnasium as gym

def make(limit=5):
    print("chatter")
    return gym.make("CartPole-v1", max_episode_steps=limit)

def broken():
    raise KeyError("their own bug")
"""


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        patch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
        yield folder / "policygrad"


def run(*arguments, **variables):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, env=os.environ | variables
    )


@pytest.mark.slow
def test_train_then_eval(cache):
    done = run("train", "CartPole-v1", "--json")
    result = json.loads(done.stdout)
    assert result["run"] == str(Path("runs/CartPole-v1-ppo-1"))
    assert result["return_mean"] >= 475
    assert result["steps_per_second"] == result["steps"] / result["train_seconds"]
    assert {"compile_seconds", "return_std", "training_return"} < result.keys()
    assert "steps/s" in done.stderr
    assert "\x1b" not in done.stderr

    scored = json.loads(run("eval", result["run"], "--json").stdout)
    assert (scored.pop("return_interval"), scored.pop("unfinished_episodes")) == ([500, 500], 0)
    assert scored == {"episodes": 30} | {key: result[key] for key in ("return_mean", "return_std")}
    assert "differ" in run("eval", result["run"], "--env", "Acrobot-v1").stderr

    programs = set(cache.rglob("*"))
    summary = run("train", "CartPole-v1", "--total-steps", 9, "--seed", 1, "--learning-rate", 0.1)
    assert "policygrad eval runs/CartPole-v1-ppo-2" in summary.stdout
    assert set(cache.rglob("*")) == programs
    assert any((cache / "programs").iterdir())

    # Its first programs are loaded, and their results go into one that has to be traced.
    max((cache / "programs").iterdir(), key=os.path.getsize).unlink()
    assert run("train", "CartPole-v1", "--total-steps", 9).returncode == 0


def test_a_terminal_gets_a_live_display():
    terminal = {"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1", "TERM": "xterm"}
    done = run("train", "CartPole-v1", "--total-steps", 50_000, **terminal)
    assert "steps/s" in done.stderr
    assert "\x1b[2K" in done.stderr
    assert "Return" in done.stdout


@pytest.mark.slow
def test_users_own_code():
    Path("mine.py").write_text(FACTORY)
    flags = ["--total-steps", 1, "--out", "r", "--json", "--env-kwargs", '{"limit": 3}']
    estimator = f"{ROOT / 'examples' / 'own_estimator.py'}:rank_in_batch"
    result = json.loads(run("train", "mine.py:make", *flags, "--estimator", estimator).stdout)
    assert (result["collector"], result["return_mean"]) == ("host", 3)
    assert result["estimator"] == "rank_in_batch"

    refused = run("eval", "r")
    assert (refused.returncode, "chatter" in refused.stderr) == (2, False)
    assert "--env mine.py:make" in refused.stderr
    assert run("eval", "r", "--env", "mine.py:make", "--sample").stdout.startswith("Return 3 ")

    crashed = run("train", "mine.py:broken")
    assert crashed.returncode == 1
    assert "in broken" in crashed.stderr


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    run(*JOB, "--out", folder).check_returncode()
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_job_resumes_to_the_same_files(sent, unbroken):
    pace = ["--checkpoint-seconds", "0"] * (sent == signal.SIGKILL)
    command = [*COMMAND, *JOB, *pace, "--resume"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "steps/s" in line)
        process.send_signal(sent)
        said = process.stderr.read()
    folder = Path("runs/CartPole-v1-ppo-1")
    if sent != signal.SIGKILL:
        assert f"saved in {folder}" in said
        assert process.returncode == 128 + sent

    done = run(*JOB, "--resume", "--json")
    assert 0 < json.loads(done.stdout)["resumed_from"] < 150_000
    assert f"Resuming {folder} at step" in done.stderr
    for name in ("checkpoint.safetensors", "metrics.csv"):
        assert (folder / name).read_bytes() == (unbroken / name).read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train cartpole", "Did you mean 'CartPole-v1'?"),
        ("train LunarLander-v2", "Did you mean 'LunarLander-v3'?"),
        ("train LunarLander-v3", 'pip install "gymnasium[box2d]"'),
        ("train Hopper-v3", "Use Hopper-v5"),
        ("train Hopper-v5", 'pip install "gymnasium[mujoco]"'),
        ("train ALE/Pong-v5", 'pip install "gymnasium[atari]"'),
        ("train absent:Thing-v0", "no module 'absent'"),
        ("train absent.json", "Cannot read absent.json"),
        ("train CartPole-v1 --network cnn", "needs a Box observation of 3"),
        ("train CartPole-v1 --memory-size 8", "it is for the gru network"),
        ('train Pendulum-v1 --env-kwargs {"gravity":1}', "Unknown keyword for Pendulum-v1"),
        ("train CartPole-v1 --learnin-rate 1", "--learning-rate"),
        ("train CartPole-v1 --gamma 2", "gamma must be a number from 0 to 1"),
        ("train CartPole-v1 --algo reinforce --n-steps 8", "whole episodes"),
        ("eval nowhere", "holds no saved run"),
        ("report nowhere", "holds no saved run"),
        ("train --config absent.toml", "Cannot read absent.toml"),
    ],
)
def test_a_mistake_gets_one_line_before_any_compiling(arguments, message):
    # These packages are made to look absent, whatever this machine has.
    program = (
        "import sys; sys.modules.update(Box2D=None, mujoco=None, ale_py=None)\n"
        "from policygrad.cli import main; main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, *arguments.split()],
        capture_output=True,
        text=True,
        env=os.environ | {"JAX_LOG_COMPILES": "1"},
    )
    assert (done.returncode, done.stdout) == (2, "")
    assert len(done.stderr.splitlines()) == 1
    assert message in done.stderr
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "program",
    ["import policygrad.estimators", "from policygrad.cli import main; main(['train', '--help'])"],
)
def test_help_and_the_estimators_load_no_framework(program):
    check = "import sys; print({'jax', 'torch'} & sys.modules.keys())"
    output = subprocess.check_output([sys.executable, "-c", f"{program}\n{check}"], text=True)
    assert output.splitlines()[-1] == "set()"


@pytest.mark.slow
def test_the_library_prints_nothing_and_changes_no_setting():
    program = (
        "import jax; before = dict(jax.config.values)\n"
        "import policygrad as pg; pg.train('CartPole-v1', 'a2c', total_steps=1, eval_episodes=1)\n"
        "assert before.items() <= jax.config.values.items()"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
    assert not list(Path().iterdir())
