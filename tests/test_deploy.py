"""A trained policy elsewhere: in onnxruntime, in Stable-Baselines3, scored and filmed."""

import copy
import dataclasses
import pickle
import subprocess
import sys
from pathlib import Path

import equinox as eqx
import gymnasium as gym
import imageio_ffmpeg
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
import scipy.stats
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import batch_space
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from toys import Scripted, policy_for

import policygrad as pg
from policygrad.deploy.onnx_rules import RULES
from policygrad.policies.moments import Moments

SMALL = {"algorithm": "a2c", "n_envs": 4, "n_steps": 16, "eval_episodes": 2, "workers": 0}
VECTOR, COUNT = Box(-2, 2, (3,)), 1000


class Layers(eqx.Module):
    """Much of equinox.nn, on 64 inputs."""

    parts: tuple

    def __init__(self, inputs, outputs, key):
        nn = eqx.nn
        self.parts = (
            nn.Conv2d(1, 4, 3, padding=1, key=key),
            nn.MultiheadAttention(2, 4, key=key),
            nn.Embedding(64, 4, key=key),
            nn.LayerNorm(16),
            nn.MLP(20, outputs, 8, 2, jax.nn.gelu, key=key),
        )

    def __call__(self, x):
        conv, attend, embed, norm, mlp = self.parts
        maps = eqx.nn.MaxPool2d(2, 2)(jax.nn.elu(conv(x.reshape(1, 8, 8))))
        cells = jax.nn.softplus(eqx.nn.AvgPool2d(2, 2)(maps)).reshape(4, 4).T
        mixed = norm(attend(cells, cells[::-1], jax.nn.silu(cells)).ravel())
        return mlp(jnp.concatenate([mixed * x[3], embed(jnp.argmax(x))]))


class Lstm(eqx.Module):
    cell: eqx.nn.LSTMCell
    head: eqx.nn.Linear
    memory_size = 8

    def __init__(self, inputs, outputs, key):
        self.cell, self.head = (
            eqx.nn.LSTMCell(inputs, 4, key=key),
            eqx.nn.Linear(4, outputs, key=key),
        )

    def __call__(self, x, memory):
        hidden, cell = self.cell(x, memory.reshape(2, 4))
        return self.head(hidden), jnp.stack([hidden, cell]).ravel()


CASES = {
    "offset": (VECTOR, Discrete(3, start=5), {}),
    "bounds": (
        Box(-9, 9, (2, 2), np.float64),
        Box(
            np.float32([[0, -1, 5], [-np.inf, 0, 2]]),
            np.float32([[1000, 1, 5], [np.inf, np.inf, 3]]),
        ),
        {"activation": "relu"},
    ),
    "integers": (
        Tuple([Discrete(32), Discrete(11, start=-4), MultiDiscrete([[2, 3]], start=[[1, 7]])]),
        Tuple([Box(0, 9, (2,), np.int16), Box(0, 255, (), np.uint8), MultiBinary((2, 3))]),
        {"net_arch": ()},
    ),
    "nested": (
        Dict(b=MultiBinary(3), a=Dict(x=Box(0, 1, ()), y=Discrete(4))),
        Dict(move=MultiDiscrete([2, 4, 3], start=[-1, 0, 2**40]), turn=Box(-3, 1, (), np.float64)),
        {"masks": "info", "normalize_observations": False},
    ),
    "mask-observed": (Dict(action_mask=MultiBinary(4), x=VECTOR), Discrete(4), {}),
    "gru": (VECTOR, Discrete(4), {"network": "gru", "masks": "method"}),
    "cnn": (Dict(view=Box(0, 255, (2, 21, 23), np.uint8), x=VECTOR), Box(-1, 1, (2,)), {}),
    "pixels": (Box(0, 255, (20, 20), np.uint8), Discrete(3), {"network": "mlp"}),
    "own": (Box(-2, 2, (64,)), Box(-9, 9, (2,)), {"network": Layers}),
    "own-memory": (VECTOR, Box(-9, 9, (2,)), {"network": Lstm}),
}


def session_for(policy):
    signature = pg.export(policy, "p.onnx")
    onnx.checker.check_model("p.onnx", full_check=True)
    session = onnxruntime.InferenceSession("p.onnx")
    assert [port.name for port in session.get_inputs()] == list(signature.inputs)
    return session


def by_name(value, name):
    if isinstance(value, dict | tuple):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return {k: v for key, part in parts for k, v in by_name(part, f"{name}.{key}").items()}
    return {name: value}


@pytest.mark.parametrize("case", CASES)
def test_onnxruntime_acts_as_predict_does(case):
    observations, actions, settings = CASES[case]
    rng, policy = np.random.default_rng(0), policy_for(observations, actions, **settings)
    policy = jax.tree.map(
        lambda x: (
            x + np.float32(rng.uniform(-1, 1, x.shape) / (len(x) ** 0.5 if x.ndim > 1 else 8))
        ),
        dataclasses.replace(policy, peaks=None),
    )
    batch = batch_space(observations, COUNT)
    batch.seed(0)
    observation, extras = batch.sample(), {}
    if policy.spaces.masks:
        mask = rng.random((COUNT, policy.spaces.actions.options)) < 0.5
        mask[:, np.cumsum(policy.spaces.actions.choices) - 1] = True
        if policy.spaces.masks == "observation":
            observation["action_mask"] = mask.astype(np.int8)
        else:
            extras["action_mask"] = mask
    if size := policy.actor.network.memory_size:
        extras["state"] = rng.normal(size=(COUNT, size)).astype(np.float32)
        extras["episode_start"] = rng.random(COUNT) < 0.3
    memory = extras.get("state"), extras.get("episode_start")
    action, state = policy.predict(observation, *memory, action_masks=extras.get("action_mask"))
    expected = by_name(action, "action") | ({"next_state": state} if size else {})

    session, inputs = session_for(policy), by_name(observation, "observation") | extras
    for count in (COUNT, 1):
        found = session.run(list(expected), {name: x[:count] for name, x in inputs.items()})
        for theirs, ours in zip(found, expected.values(), strict=True):
            assert len(np.unique(ours)) > 1
            if ours.dtype.kind == "f":
                tolerance = 2e-5 * abs(ours).max()
                assert_allclose(theirs, ours[:count], atol=tolerance, rtol=0, strict=True)
            else:
                assert_array_equal(theirs, ours[:count], strict=True)


def test_an_operation_without_a_rule_is_named():
    class Sorting(eqx.Module):
        scale: jax.Array

        def __call__(self, x):
            return jnp.sort(x * self.scale)

    policy = policy_for(VECTOR, VECTOR, network=lambda *_, key: Sorting(jnp.ones(3)))
    with pytest.raises(pg.UsageError, match="operation sort"):
        pg.export(policy, "p.onnx")
    assert not list(Path().iterdir())


def test_the_normaliser_is_saved_and_exported():
    class Alternating(Scripted):
        action_space = Box(-2, 2, (1,))

        def reset(self, **_):
            return super().reset()[0] + 998, {}

    def make():
        return Alternating(lambda _, count: ([998 + 4 * (count % 2)], 0, count == 16, False, {}))

    pg.train(make, **SMALL, net_arch=(), total_steps=128, out="r")
    program = (
        "import numpy as np, policygrad as pg\n"
        "print(pg.load('r').inputs(np.float32([[1002]])).parts[0].item())"
    )
    assert float(subprocess.check_output([sys.executable, "-c", program])) == pytest.approx(1)

    policy = pg.load("r")
    pg.evaluate(policy, make, episodes=3)
    assert policy.observation_moments == Moments(*map(jnp.float32, (128, [1000], [4])))
    network = dataclasses.replace(
        policy.actor.network, weights=[jnp.full((1, 1), 3.0)], biases=[jnp.zeros(1)]
    )
    policy = eqx.tree_at(lambda policy: policy.actor.network, policy, network)
    session = session_for(policy)
    for observation, action in [(1000.5, 1.5), (1002, 2)]:
        for count in (1, 7):
            batch = np.full((count, 1), observation, np.float32)
            assert_allclose(policy.predict(batch)[0], action)
            assert_allclose(session.run(None, {"observation": batch})[0], action)


@pytest.fixture
def run():
    return pg.train("CartPole-v1", **SMALL, total_steps=640, out="r")


def test_stable_baselines3_evaluates_a_loaded_policy(run):
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    returns, _ = evaluate_policy(
        pg.load("r"), make_vec_env("CartPole-v1", 3, seed=7), 3, return_episode_rewards=True
    )
    by_hand, env = [], gym.make("CartPole-v1")
    for seed in (7, 8, 9):
        (observation, _), steps, done = env.reset(seed=seed), 0, False
        while not done:
            observation, _, *ends, _ = env.step(run.policy.predict(observation)[0])
            steps, done = steps + 1, any(ends)
        by_hand.append(steps)
    assert sorted(returns) == sorted(by_hand)


def test_a_used_policy_can_be_copied(run):
    action = run.policy.predict([0, 0, 0.1, 0])
    for twin in (copy.deepcopy(run.policy), pickle.loads(pickle.dumps(run.policy))):
        assert twin.predict([0, 0, 0.1, 0]) == action


def test_the_interval_is_students(run):
    scores = pg.evaluate("r", episodes=12, sample=True)
    assert_allclose(
        scores.interval, scipy.stats.ttest_1samp(scores.returns, 0).confidence_interval()
    )
    assert pg.evaluate("r", episodes=1).interval is None


def test_a_video_has_a_frame_for_every_state(run, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    frames = 1 + pg.evaluate("r", episodes=1, video="a.gif", max_episode_steps=6).mean
    with Image.open("a.gif") as gif:
        assert (gif.n_frames, gif.size) == (frames, (600, 400))
    pg.evaluate(run.policy, "CartPole-v1", episodes=1, video="-a:b.MP4", max_episode_steps=6)
    assert imageio_ffmpeg.count_frames_and_secs("./-a:b.MP4")[0] == frames

    with pytest.raises(pg.UsageError, match="draws no frames"):
        pg.evaluate("r", lambda: gym.make("CartPole-v1"), video="b.gif")
    with pytest.raises(pg.UsageError, match=r"must end in \.gif or \.mp4"):
        pg.evaluate("r", video="r/run.json")


def test_the_export_command(run):
    said = subprocess.check_output([sys.executable, "-m", "policygrad", "export", "r", "p.onnx"])
    assert b"input   observation: float32 [batch, 4]" in said
    assert Path("p.onnx").exists()


class Featured(eqx.Module):
    scale: jax.Array
    features: object = eqx.field(static=True)

    def __call__(self, x):
        return self.scale * self.features(x)


def policy_with(features):
    return policy_for(VECTOR, VECTOR, network=lambda *_, key: Featured(jnp.full(3, 0.2), features))


@pytest.mark.parametrize(
    "features",
    [
        lambda x: x @ jax.random.normal(jax.random.key(0), (3, 3)),
        lambda x: jnp.arctan(x * jnp.ones(3)),
        jax.lax.round,
        lambda x: jnp.take(jnp.arange(2.0), (2 * abs(x)).astype(int), mode="fill", fill_value=3),
    ],
    ids=["random", "ones", "round", "fill"],
)
def test_what_a_network_draws_makes_rounds_or_looks_up_is_exported_faithfully(features):
    policy, observations = policy_with(features), np.float32([[0.5, -0.5, 1.7], [2.5, 0.1, -1]])
    (actions,) = session_for(policy).run(None, {"observation": observations})
    assert_allclose(actions, policy.predict(observations)[0], atol=1e-5)


def test_a_file_that_would_act_differently_is_not_kept(monkeypatch):
    with pytest.raises(pg.UsageError, match="convert_element_type"):
        pg.export(policy_with(lambda x: x.astype(jnp.bfloat16)), "p.onnx")
    monkeypatch.setitem(RULES, "sin", RULES["square"])
    with pytest.raises(pg.UsageError, match="acts differently"):
        pg.export(policy_with(jnp.sin), "p.onnx")
    assert not list(Path().iterdir())
