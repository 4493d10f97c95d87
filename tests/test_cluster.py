"""Real processes that train together. All their traffic stays on loopback."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from toys import free_port

import policygrad as pg
from policygrad.config.rendezvous import own_gpus, require_reachable
from policygrad.config.train import plan
from policygrad.runs.logs import read_log

ENV = """
import gymnasium as gym

def make():
    return gym.make("CartPole-v1", max_episode_steps=40)
"""
SMALL = {"n_envs": 4, "n_steps": 32, "net_arch": 8, "eval_episodes": 2, "workers": 0}


@contextmanager
def together(env, *own, **settings):
    command = [sys.executable, "-m", "policygrad", "train", env, "--json", "--resume", "--out=r"]
    command += [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    command += [f"--coordinator=127.0.0.1:{free_port()}", "--processes=2"]
    processes = [
        subprocess.Popen(
            [*command, f"--process-id={rank}", *own * rank],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"JAX_PLATFORMS": "cpu"},
        )
        for rank in range(2)
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def listening(process):
    """The addresses of its listening sockets, as /proc writes them."""
    held = {
        os.path.realpath(link).rpartition("/")[2]
        for link in Path(f"/proc/{process.pid}/fd").iterdir()
    }
    tables = (Path(f"/proc/net/{name}") for name in ("tcp", "tcp6"))
    rows = [
        line.split()
        for table in tables
        if table.exists()
        for line in table.read_text().splitlines()
    ]
    return {
        row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in held
    }


@pytest.mark.slow
def test_two_processes_survive_a_kill_and_resume_as_one_would():
    Path("env.py").write_text(ENV)
    settings = SMALL | {"algo": "a2c", "total_steps": 6000, "checkpoint_seconds": 1000}
    with together("env.py:make", **settings) as (leader, follower):
        next(line for line in leader.stderr if "steps/s" in line)
        addresses = listening(leader) | listening(follower)
        assert addresses
        assert addresses <= {"0100007F", "0000000000000000FFFF00000100007F"}  # 127.0.0.1
        follower.send_signal(signal.SIGKILL)
        killed = time.monotonic()
        assert "Another process of this run has ended" in leader.stderr.read()
        assert leader.wait() == 1
        assert time.monotonic() - killed < 15
    with together("env.py:make", **settings) as (leader, follower):
        result = json.loads(leader.communicate()[0])
        assert (follower.communicate()[0], follower.returncode, leader.returncode) == ("", 0, 0)
    assert 0 < result["resumed_from"] < 6000 <= result["steps"]
    assert (result["restarted_episodes"], result["device"]) == (0, "2 × CPU, in 2 processes")
    assert sorted(path.name for path in Path().iterdir() if path.name[0] != "_") == ["env.py", "r"]

    alone = pg.train("env.py:make", settings.pop("algo"), **settings, device="cpu")
    for name, column in read_log(Path("r"), "metrics.csv").items():
        if name in ("episodes", "episode_return", "entropy", "value_loss"):
            assert_allclose(column, alone.metrics[name], rtol=1e-3, err_msg=name)


def test_processes_with_other_settings_both_refuse():
    with together("CartPole-v1", "--seed=1") as processes:
        for process in processes:
            assert "seed is 0 in process 0, and 1 in process 1" in process.communicate()[1]
            assert process.returncode == 2


@pytest.mark.parametrize(
    ("nodes", "first"),
    [("a7", "a7"), ("gpu[03-05,09],big", "gpu03"), ("a,b[1-2]", "a"), ("r[1-2]n[08,10]", "r1n08")],
)
def test_slurm_names_the_meeting(nodes, first, monkeypatch):
    given = {"STEP_NODELIST": nodes, "JOB_ID": 3, "STEP_ID": 1, "STEP_NUM_TASKS": 4, "PROCID": 2}
    for name, value in given.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    job, _ = plan("CartPole-v1", None, {"coordinator": "slurm", "out": "r"})
    assert (job.coordinator, job.processes, job.process_id) == (f"{first}:20049", 4, 2)
    assert job.out is None
    assert plan("CartPole-v1", None, {})[0].coordinator is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"coordinator": "node1"}, "must be HOST:PORT"),
        ({"processes": 2}, "Give all three"),
        ({"coordinator": "127.0.0.1:7000", "processes": 2, "process_id": 2}, "must be below 2"),
        ({"coordinator": "slurm"}, "Start this with srun"),
    ],
)
def test_a_meeting_that_cannot_be(settings, message, monkeypatch):
    monkeypatch.delenv("SLURM_PROCID", raising=False)
    with pytest.raises(pg.UsageError, match=message):
        plan("CartPole-v1", None, settings)


@pytest.mark.parametrize(
    ("visible", "count", "own"),
    [("0,1,2,3", 1, [1]), ("4,5,6,7", 2, [2, 3]), (None, 1, [1]), ("5", 1, None)],
)
def test_slurm_tasks_on_one_node_take_different_gpus(visible, count, own, monkeypatch):
    monkeypatch.setenv("SLURM_LOCALID", "1")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert own_gpus(count) == own


def test_a_name_that_resolves_to_loopback_is_named(monkeypatch, caplog):
    require_reachable("localhost", "127.0.0.1")
    require_reachable("node1", "192.0.2.1")
    assert not caplog.text
    require_reachable("node1", "127.0.1.1")
    assert "node1 resolves to 127.0.1.1" in caplog.text
    monkeypatch.setenv("SLURM_STEP_NUM_NODES", "2")
    with pytest.raises(pg.UsageError, match=r"node1 resolves to 127\.0\.1\.1"):
        require_reachable("node1", "127.0.1.1")
