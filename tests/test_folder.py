"""The run folder: what it holds, and what it survives."""

import errno
import json
import os
import resource
import shutil
import signal
import struct
from pathlib import Path

import filelock
import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal
from tensorboardX.proto.event_pb2 import Event
from toys import MDPS, ROOT, Mixed, Scripted

import policygrad as pg
from policygrad.runs.report.groups import grouped, read_runs
from policygrad.training import checkpoint

SMALL = {"algorithm": "a2c", "n_envs": 4, "n_steps": 16, "eval_episodes": 2, "workers": 0}
FORMAT_1 = ROOT / "tests" / "data" / "format-1"


def train(env="CartPole-v1", **settings):
    return pg.train(env, **SMALL | {"total_steps": 192, "out": "r"} | settings)


def contents(folder="r"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_it_holds_the_trained_policy_and_a_log_that_pandas_reads():
    run = train(out="a/b")
    assert pg.load("a/b").actor == run.policy.actor
    assert pg.evaluate("a/b", episodes=2) == run.evaluation
    log = pd.read_csv("a/b/metrics.csv")
    assert list(log) == list(run.metrics)
    assert log["steps"].tolist() == [64, 128, 192]
    assert_array_equal(log["entropy"].astype("float32"), run.metrics["entropy"])
    assert json.loads(Path("a/b/run.json").read_text())["versions"]["numpy"] == np.__version__
    with pytest.raises(pg.UsageError, match="no best policy"):
        pg.load("a/b", best=True)


def test_a_folder_of_other_files_is_left_alone():
    Path("r").mkdir()
    Path("r/notes.txt").write_text("mine")
    for resume in (False, True):
        with pytest.raises(pg.UsageError, match="not empty"):
            train(resume=resume)
    assert contents() == {"notes.txt": b"mine"}


def test_two_writers_cannot_share_a_folder():
    def intrude(metrics):
        with pytest.raises(pg.UsageError, match="Another process is writing"):
            train(resume=True)

    assert train(callback=intrude).steps == 192
    assert train(resume=True).resumed_from == 192


def test_damage_and_later_formats_are_named():
    train()
    checkpoint, description = Path("r/checkpoint.safetensors"), Path("r/run.json")
    whole = checkpoint.read_bytes()
    later = safetensors.numpy.save(safetensors.numpy.load(whole), {"format": "3"})
    for broken, message in [(whole[: len(whole) // 2], "cut short"), (later, "later format")]:
        checkpoint.write_bytes(broken)
        for use in (lambda: pg.load("r"), lambda: train(resume=True)):
            with pytest.raises(pg.UsageError, match=message):
                use()
        assert checkpoint.read_bytes() == broken
    for text, message in [('{"format": 3}', "later format"), ('{"form', "run.json is damaged")]:
        description.write_text(text)
        with pytest.raises(pg.UsageError, match=message):
            pg.load("r")


def test_a_full_disk_leaves_the_last_checkpoint_whole():
    train()
    before = contents()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill(metrics):
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))

    try:
        with pytest.raises(pg.UsageError, match=r"Cannot write to r.checkpoint.*File too large"):
            train(resume=True, total_steps=400, callback=fill)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents().keys() == before.keys()
    assert contents()["checkpoint.safetensors"] == before["checkpoint.safetensors"]
    assert train(resume=True, total_steps=400).resumed_from == 192


def test_an_unwritable_folder_is_refused_before_training(monkeypatch):
    Path("file").touch()
    with pytest.raises(pg.UsageError, match=r"Cannot write to file.r: Not a directory"):
        train(out="file/r")

    def refuse(*_):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    train()
    before = contents()
    monkeypatch.setattr(Path, "write_bytes", refuse)
    with pytest.raises(pg.UsageError, match="Read-only file system"):
        train(resume=True, total_steps=400, callback=pytest.fail)
    assert contents() == before


def test_a_failed_run_keeps_its_last_good_update():
    def make():
        return Scripted(lambda total, _: ([0], 1 if total < 40 else np.nan, False, False, {}))

    with pytest.raises(pg.UsageError, match="step 40"):
        train(make)
    assert pg.load("r").observation_moments.count == 4 * 32


def test_a_run_that_fails_at_once_gives_its_folder_back():
    with pytest.raises(pg.UsageError, match="step 1"):
        train(lambda: Scripted(lambda *_: ([0], None, False, False, {})))
    assert contents() == {}


def test_a_signal_waits_for_the_save_and_its_handler_is_put_back(monkeypatch):
    def interrupted(run, arrays, write=checkpoint.write_checkpoint):
        signal.raise_signal(signal.SIGTERM)
        write(run, arrays)

    monkeypatch.setattr(checkpoint, "write_checkpoint", interrupted)
    with pytest.raises(SystemExit, match="143"):
        train(checkpoint_seconds=0)
    assert pg.load("r").observation_moments.count == 64
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_the_run_or_gives_back_an_unused_folder(sent, monkeypatch):
    def send(*_):
        assert callable(signal.getsignal(sent)), "it would end the process"
        signal.raise_signal(sent)

    with pytest.raises(SystemExit, match=str(128 + sent)):
        train(callback=send)
    assert pg.load("r").observation_moments.count == 64
    monkeypatch.setattr("policygrad.training.agent.initial_state", send)
    with pytest.raises(SystemExit, match=str(128 + sent)):
        train(out="early")
    assert contents("early") == {}
    assert signal.getsignal(sent) == signal.SIG_DFL


def test_a_log_whose_checkpoint_is_gone_is_never_erased():
    train()
    Path("r/checkpoint.safetensors").unlink()
    before = contents()
    with pytest.raises(pg.UsageError, match="has a log but no checkpoint"):
        train(resume=True)
    assert contents() == before


def test_a_run_that_was_killed_before_its_first_checkpoint_starts_again(monkeypatch):
    monkeypatch.setattr("policygrad.runs.writer._SECONDS_BETWEEN_FLUSHES", 0)
    train(callback=lambda _: shutil.copytree("r", "killed", dirs_exist_ok=True))
    assert contents("killed").keys() & {"metrics.csv", "checkpoint.safetensors"} == {"metrics.csv"}
    train(out="killed", resume=True)
    assert contents("killed") == contents()


def test_a_checkpoint_whose_second_half_is_zeros_is_refused():
    train()
    whole = contents()["checkpoint.safetensors"]
    Path("r/checkpoint.safetensors").write_bytes(whole[: len(whole) // 2].ljust(len(whole), b"\0"))
    for use in (lambda: pg.load("r"), lambda: train(resume=True)):
        with pytest.raises(pg.UsageError, match=r"damaged: .* is not as it was written"):
            use()


def test_deeply_nested_json_gets_one_line():
    nested = "[" * 100_000
    train()
    Path("r/run.json").write_text(nested)
    Path("deep.json").write_text(nested)
    for use in (lambda: pg.load("r"), lambda: train("deep.json"), lambda: train(env_kwargs=nested)):
        with pytest.raises(pg.UsageError) as caught:
            use()
        assert len(str(caught.value)) < 300


def test_a_folder_never_runs_the_code_that_it_names():
    train()
    Path("trap.py").write_text("raise SystemExit('it ran')")
    description, settings = Path("r/run.json"), Path("r/settings.toml")
    clean = description.read_text()
    for old, new in [
        ('"CartPole-v1"', '"trap.py:x"'),
        ('"CartPole-v1"', '"trap:X-v0"'),
        ('"network": null', '"network": "trap.py:x"'),
    ]:
        description.write_text(clean.replace(old, new))
        for use in (pg.evaluate, pg.measure):
            with pytest.raises(pg.UsageError, match="never runs"):
                use("r")
    with pytest.raises(pg.UsageError, match="never runs"):
        train(start_from="r", out=None)
    settings.write_text(settings.read_text().replace('"gae"', '"trap.py:x"'))
    with pytest.raises(pg.UsageError, match="never runs code"):
        pg.train(config=settings)


def test_keywords_that_json_cannot_hold_are_not_saved_as_something_else():
    kwargs = {"desc": np.array([list("SF"), list("FG")])}
    run = train("FrozenLake-v1", env_kwargs=kwargs)
    for use in (lambda: pg.evaluate("r"), lambda: pg.train(config="r/settings.toml")):
        with pytest.raises(pg.UsageError, match="env_kwargs"):
            use()
    assert pg.evaluate("r", episodes=2, env_kwargs=kwargs) == run.evaluation


def test_tensorboard_gets_the_log():
    run = train(tensorboard=True, eval_every=100)
    (file,) = Path("r/tensorboard").iterdir()
    data, scalars = file.read_bytes(), {}
    while data:  # a record is its length, a checksum, the event and another checksum
        (length,) = struct.unpack_from("<Q", data)
        event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
        for value in event.summary.value:
            scalars.setdefault(value.tag, {})[event.step] = value.simple_value
    assert scalars["train/entropy"] == dict(
        zip([64, 128, 192], run.metrics["entropy"], strict=True)
    )
    assert list(scalars["eval/return_mean"]) == [128, 192]


@pytest.mark.parametrize("name", ["compiled", "host"])
def test_format_1_still_opens(name):
    """These folders are never made again. A later format must migrate them."""
    run = shutil.copytree(FORMAT_1 / name, "r")
    expected = json.loads((FORMAT_1 / "expected.json").read_text())[name]
    for best in (False, True):
        actions, _ = pg.load(run, best=best).predict(expected["observations"])
        assert_allclose(actions, expected["best" if best else "latest"], atol=1e-5)
    assert "<svg" in pg.report(run).read_text("utf-8")
    resumed = pg.train(config="r/settings.toml", out=run, resume=True)
    assert (resumed.resumed_from, resumed.steps, resumed.restarted_episodes) == (320, 640, 0)
    assert len(resumed.metrics["steps"]) == 10
    assert_allclose(resumed.metrics["value_loss"][5:7], expected["next_value_losses"], rtol=1e-3)


def test_format_1_keeps_its_scaling_of_images_and_wide_numbers():
    run = shutil.copytree(FORMAT_1 / "scaling", "r")
    expected = json.loads((FORMAT_1 / "expected.json").read_text())["scaling"]
    observation = Mixed().reset(seed=1)[0] | {"still": np.float32([1e-6])}
    assert_allclose(pg.load(run).predict(observation)[0], expected["latest"], atol=1e-6)
    settings = {"algorithm": "a2c", "network": "mlp", "net_arch": [], "total_steps": 1024}
    resumed = pg.train(Mixed(), **settings, out=run, resume=True)
    assert (resumed.resumed_from, resumed.restarted_episodes) == (512, 0)
    assert_allclose(resumed.metrics["value_loss"][2], expected["next_value_loss"], rtol=1e-4)
    assert_array_equal(*(each.predict(observation)[0] for each in (pg.load(run), resumed.policy)))


def test_an_edited_mdp_is_refused_by_resume_and_by_tune():
    fields = json.loads((MDPS / "three-state.json").read_text())
    search = {"trials": 1, "seeds": 1, "fresh_seeds": 2, "total_steps": 1, "storage": "s.log"}
    Path("m.json").write_text(json.dumps(fields))
    train("m.json")
    pg.tune("m.json", **SMALL, **search)
    fields["reward"][0][0] += 1
    Path("m.json").write_text(json.dumps(fields))
    with pytest.raises(pg.UsageError, match=r"m\.json has changed"):
        train("m.json", resume=True)
    with pytest.raises(pg.UsageError, match=r"m\.json has changed"):
        pg.tune("m.json", **SMALL, **search)


def test_lambdas_are_reported_by_their_environments():
    train(lambda: gym.make("CartPole-v1"), out="runs/a")
    train(lambda: gym.make("CartPole-v1", sutton_barto_reward=True), out="runs/b", seed=1)
    names = [group.name for group in grouped(read_runs(["runs"]))]
    assert names == ["CartPole-v1", "CartPole-v1(sutton_barto_reward=True)"]


PAYING = """
import gymnasium as gym

def make():
    return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda _: {})
"""


def test_edited_code_leaves_no_stale_best_policy_or_winner(caplog):
    search = {"trials": 1, "seeds": 1, "fresh_seeds": 2, "total_steps": 1, "storage": "s.log"}
    Path("own.py").write_text(PAYING.format(100))
    assert train("own.py:make", eval_every=64).best_return > 100
    pg.tune("own.py:make", **SMALL, **search)
    Path("own.py").write_text(PAYING.format(-1))
    assert train("own.py:make", eval_every=64, total_steps=256, resume=True).best_return < 0
    assert "code of own.py:make has changed" in caplog.text
    with pytest.raises(pg.UsageError, match="has changed since the trials"):
        pg.tune("own.py:make", **SMALL, **search)


def test_a_lock_that_a_killed_job_left_says_how_to_go_on(monkeypatch):
    train()
    monkeypatch.setattr("filelock.FileLock", filelock.SoftFileLock)  # as where flock is missing
    Path("r/.lock").write_text("1\nanother-node\n")
    with pytest.raises(pg.UsageError, match=r"delete r/\.lock"):
        train(resume=True)
    Path("r/.lock").unlink()
    assert train(resume=True).resumed_from == 192
