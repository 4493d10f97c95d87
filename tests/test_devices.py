"""Several devices give one device's update, and seeds that share a program give their own."""

import dataclasses

import gymnasium as gym
import jax
import numpy as np
import pytest
import toys
from numpy.testing import assert_allclose
from toys import set_up

import policygrad as pg
from policygrad.backend import collectives, trees
from policygrad.backend.jit import jit
from policygrad.backend.processes import ALONE
from policygrad.config.train import TrainConfig
from policygrad.envs.task import find_task
from policygrad.training import placement, setup
from policygrad.training.placement import place

BATCH = {"n_envs": 4, "n_steps": 25, "net_arch": (8,)}
WORTH_A_GPU = placement._WORTH_A_GPU  # before a fixture lowers it
learn = jit(toys.learn)


def placed(algorithm, env="CartPole-v1", total_steps=10**7, **settings):
    return place(TrainConfig(env, total_steps, **settings), algorithm, find_task(env), ALONE)


def assert_close(ours, theirs, tolerance=2e-5):
    ours, theirs = trees.named(ours), trees.named(theirs)
    assert ours.keys() == theirs.keys()
    for name, array in ours.items():
        assert_allclose(array, theirs[name], rtol=tolerance, atol=tolerance, err_msg=name)


@pytest.mark.parametrize(
    ("algorithm", "counts"),
    [
        (pg.ppo(**BATCH, batch_size=30, n_epochs=2), (2, 4)),  # neither divides evenly
        (pg.trpo(**BATCH, batch_size=30, n_epochs=1), (4,)),
        (pg.reinforce(episodes=4, net_arch=(8,), estimator="reward-to-go"), (4,)),
    ],
    ids=["ppo", "trpo", "episodes"],
)
def test_one_update_from_the_same_batch_agrees(algorithm, counts, monkeypatch):
    monkeypatch.setattr(collectives, "MESSAGE_COST", 0)
    collector, learner = set_up("CartPole-v1", algorithm)
    experience = jax.device_get(collector.collect(learner.policy))
    expected = learn(learner, experience)
    assert expected[0].policy.actor != learner.policy.actor
    for count in counts:
        found = learn(placed(algorithm, device="cpu", devices=count).put(learner), experience)
        assert len(found[1]["entropy"].sharding.device_set) == count
        assert_close(found, expected, 1e-3 if algorithm.name == "trpo" else 2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("env", ["Pendulum-v1", "Taxi-v4"])
def test_a_pair_that_shares_out_rollouts_and_values_trains_as_one_device(env, monkeypatch):
    monkeypatch.setattr(collectives, "MESSAGE_COST", 0)
    monkeypatch.setattr(placement, "cores", lambda: 2)
    algorithm = pg.ppo(n_envs=6, n_steps=100, net_arch=(8,), batch_size=200, n_epochs=2)
    assert placed(algorithm, env, device="cpu").mesh.size == 2
    pair, alone = (
        pg.train(env, algorithm, total_steps=1800, eval_episodes=1, device="cpu", devices=devices)
        for devices in (None, 1)
    )
    assert_close((pair.policy, pair.critic), (alone.policy, alone.critic), 1e-3)
    assert_close(pair.metrics, alone.metrics, 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("devices", [2, 4])
def test_cartpole_is_solved(devices, monkeypatch):
    if devices == 2:  # otherwise the policy and the critic take a device each
        monkeypatch.setattr(collectives, "MESSAGE_COST", 0)
    run = pg.train("CartPole-v1", total_steps=100_000, device="cpu", devices=devices, out="r")
    assert run.return_mean >= 475
    assert run.device == f"{devices} × CPU"
    assert pg.load("r").actor == run.policy.actor


def test_sharded_copies_take_the_same_steps():
    algorithm = pg.ppo(**BATCH, network="gru", memory_size=4, batch_size=50)
    (alone, learner), (sharded, _) = (set_up("Pendulum-v1", algorithm) for _ in range(2))
    everywhere = placed(algorithm, device="cpu", devices=4).put(learner.policy)
    for _ in range(2):
        assert_close(sharded.collect(everywhere), alone.collect(learner.policy), 1e-3)


@pytest.mark.slow
def test_seeds_that_share_a_program_are_each_that_seed_alone(monkeypatch):
    def together(*given):
        return dataclasses.replace(place(*given), seeds_at_once=3)

    def stop_one(metrics):
        return metrics["seed"] != 1 or metrics["steps"] < 200

    settings = {"algorithm": "a2c", **BATCH, "total_steps": 500, "eval_episodes": 1, "devices": 1}
    alone = [pg.train("CartPole-v1", **settings, seed=seed) for seed in range(3)]
    monkeypatch.setattr(setup, "place", together)
    settings |= {"seeds": 3, "out": "r", "resume": True}
    first = pg.train("CartPole-v1", **settings, callback=stop_one)
    assert [run.steps for run in first.runs] == [500, 200, 500]
    for run, expected in zip(pg.train("CartPole-v1", **settings).runs, alone, strict=True):
        assert_close((run.policy, run.metrics), (expected.policy, expected.metrics), 1e-3)
    with pytest.raises(ZeroDivisionError):
        pg.train(
            "CartPole-v1",
            **settings | {"out": None, "resume": False},
            callback=lambda m: 1 / m["seed"],
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    "algorithm",
    [
        pg.ppo(**BATCH, batch_size=50, n_epochs=2),
        pg.reinforce(episodes=4, net_arch=(8,), estimator="value-baseline"),
    ],
    ids=["ppo", "episodes"],
)
def test_the_sizes_for_a_gpu_give_the_same_update(algorithm, monkeypatch):
    def traced_for(backend):
        monkeypatch.setattr(jax, "default_backend", lambda: backend)
        jax.clear_caches()
        collector, learner = set_up("CartPole-v1", algorithm)
        experience = collector.collect(learner.policy)
        update = jax.jit(toys.learn).lower(learner, experience)
        return update.as_text(), (experience, update.compile()(learner, experience))

    (ours, found), (theirs, expected) = traced_for("gpu"), traced_for("cpu")
    assert ours != theirs
    assert_close(found, expected)


def test_the_default_device_follows_the_work(monkeypatch):
    asked, cpu = [], jax.local_devices(backend="cpu")
    monkeypatch.setattr(placement, "_WORTH_A_GPU", WORTH_A_GPU)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "local_devices", lambda _, platform: asked.append(platform) or cpu)
    monkeypatch.setattr(placement, "cores", lambda: 2)
    assert placed(pg.ppo()).mesh.size == 2
    assert placed(pg.ppo(), devices=1).mesh is None
    assert placed(pg.ppo(), lambda: gym.make("CartPole-v1"), seeds=256).seeds_at_once == 1
    assert placed(pg.ppo(batch_size=2048), total_steps=10**5).mesh.size == 2
    assert placed(pg.ppo(n_steps=2**16)).mesh is None
    assert asked == ["cpu"] * 5
    assert placed(pg.ppo(), seeds=1000).seeds_at_once == 256
    assert placed(pg.ppo(n_envs=4096, batch_size=2**15)).mesh is None
    assert placed(pg.ppo(net_arch=(1024, 1024))).mesh is None
    assert asked[5:] == ["gpu"] * 3


def test_devices_that_cannot_be_had_or_shared():
    with pytest.raises(pg.UsageError, match="n_envs is 16, and must be a multiple of 3"):
        pg.train("CartPole-v1", device="cpu", devices=3)
    with pytest.raises(pg.UsageError, match=r"finds no GPU|devices is 256, but JAX finds"):
        pg.train("CartPole-v1", n_envs=256, device="gpu", devices=256)


def test_products_keep_float32_precision():
    """A GPU's default would be off by 3e-4."""
    _, learner = set_up("CartPole-v1", pg.ppo(net_arch=(512,), activation="relu"))
    network, inputs = learner.policy.actor.network, np.random.default_rng(0).normal(size=(600, 4))
    first, second = (np.asarray(weight, float) for weight in network.weights)
    hidden = np.maximum(inputs @ first, 0)
    slopes = jax.grad(lambda each: (each(inputs.astype(np.float32)) ** 2).sum() / 2)(network)
    expected = [
        inputs.T @ ((hidden @ second @ second.T) * (hidden > 0)),
        hidden.T @ hidden @ second,
    ]
    for found, exact in zip(slopes.weights, expected, strict=True):
        assert np.linalg.norm(found - exact) < 1e-5 * np.linalg.norm(exact)
