"""Policies with a memory, and users' own networks."""

from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose, assert_array_equal
from toys import COLLECTORS, Counter, Walk, learn, set_up

import policygrad as pg
from policygrad.algorithms.estimate import make_batch
from policygrad.algorithms.executor import Executor
from policygrad.algorithms.samples import Samples, for_policy
from policygrad.cli import main
from policygrad.measuring.episodes import Sampler
from policygrad.measuring.gradients import Gradients
from policygrad.policies.critics import ScaledCritic, StateCritic
from policygrad.policies.encoders import Numbers
from policygrad.policies.networks import MLP


class Tally(eqx.Module):
    """Adds 1 to its memory at each step, and gives that as its first logit."""

    gain: jax.Array
    memory_size = 1

    def __init__(self, inputs, outputs, key):
        self.gain = jnp.array([1.0, 0.0])

    def __call__(self, features, memory):
        return self.gain * (memory + 1), memory + 1


@pytest.mark.parametrize("kind", COLLECTORS)
def test_a_memory_spans_rollouts_and_not_episodes(kind):
    algorithm = pg.ppo(network=Tally, n_envs=1, n_steps=4, batch_size=4, n_epochs=1)
    collector, learner = set_up(Counter("truncated"), algorithm, kind)
    records = [collector.collect(learner.policy) for _ in range(2)]
    acting = np.concatenate([record.next_memory.ravel() for record in records])
    assert_array_equal(acting, [1, 2, 3, 1, 2, 3, 1, 2])

    for record, counts in zip(records, acting.reshape(2, 4), strict=True):
        record = jax.device_put(record)
        steps = Samples.of(learner.policy, record.flat(), record.reward.ravel())
        for window in (3, 4):
            windows, _ = for_policy(steps, record, window)
            replayed = windows.distribution(learner.policy.actor)
            assert_array_equal(replayed.logits[windows.valid][:, 0, 0], counts)
            ratios = np.exp(replayed.log_prob(windows.action) - windows.old_log_prob)
            assert_allclose(ratios[windows.valid], 1, rtol=1e-6)

    reads_memory = StateCritic(MLP([jnp.array([[0.0], [1.0]])], [], "tanh"), (Numbers(1),))
    critic = ScaledCritic(reads_memory, 1.0)
    batch = jax.jit(lambda *given: make_batch(*given, Executor()))(
        records[0], learner.policy, critic, algorithm, learner.key
    )
    assert_array_equal(batch.next_values.ravel(), [1, 2, 3, 1])


def scores_step_by_step(policy, observations, actions, weights):
    """∇ Σ_t w_t log π of one episode, by acting through it again."""

    def objective(actor):
        def advance(memory, row):
            distribution, memory = actor.step(policy.inputs(row[0][None], None, memory))
            return memory, row[2] * distribution.log_prob(row[1][None])[0]

        return jax.lax.scan(advance, policy.blank_memory(1), (observations, actions, weights))[
            1
        ].sum()

    return ravel_pytree(jax.grad(objective)(policy.actor))[0]


def test_reinforce_and_measure_differentiate_through_whole_episodes():
    algorithm = pg.reinforce(
        network="gru", memory_size=3, net_arch=[], optimizer="sgd", learning_rate=1, episodes=11
    )
    collector, learner = set_up(Walk(), algorithm)
    policy, record = learner.policy, collector.collect(learner.policy)
    each = jax.jit(jax.vmap(scores_step_by_step, (None, 1, 1, 1)))
    weights = record.valid * record.reward.sum(axis=0, keepdims=True)
    expected = each(policy, record.observation, record.action, weights).mean(axis=0)
    after = jax.jit(learn)(learner, record)[0].policy
    step = ravel_pytree(after.actor)[0] - ravel_pytree(policy.actor)[0]
    assert_allclose(step, expected, rtol=1e-3, atol=1e-5)

    episodes = Sampler(pg.envs.task.find_task(Walk()), policy, np.random.SeedSequence(0)).take(11)
    steps, valid = episodes.steps, episodes.to_columns(episodes.steps.valid, 7)
    rows = episodes.to_columns(np.arange(len(steps.valid)), 7)
    scores = each(policy, steps.observation[rows], steps.action[rows], np.float32(valid))
    gradients = Gradients(policy, np.random.default_rng(0), may_fold=False)
    found = gradients.estimates(episodes, np.ones((1, len(steps.valid))), 11)[0, 0]
    assert_allclose(found, scores.mean(axis=0), rtol=1e-3, atol=1e-5)
    assert_allclose(gradients.score_norms(episodes), (scores**2).sum(axis=1), rtol=1e-3)


class Recall:
    """Shows one of three cues, and pays for naming it three steps later. Masks hide it before."""

    observation_space, action_space, max_episode_steps = Discrete(5), Discrete(3), 4

    def reset(self, key):
        return jax.random.randint(key, (), 0, 3), jnp.zeros((), int)

    def step(self, state, action, key):
        cue, time = state
        return (cue, time + 1), jnp.where(action == cue, jnp.where(time == 3, 1, -99), 0), time == 3

    def observe(self, state):
        cue, time = state
        return jnp.where(time == 0, cue, 3 + (time >= 3))

    def action_mask(self, state):
        return (jnp.arange(3) != state[0]) | (state[1] >= 3)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["ppo", "a2c", "reinforce"])
def test_memory_and_masks_together(preset):
    run = pg.train(Recall(), preset, network="gru", memory_size=16, total_steps=60_000, out="run")
    assert run.return_mean == 1
    assert run.metrics["episode_return"].min() >= 0

    policy, state, everything = pg.load("run"), None, np.ones((3, 3))
    for _ in range(2):
        for observation in ([0, 1, 2], [3] * 3, [3] * 3, [4] * 3):
            starts = [observation[0] == 0] * 3
            actions, state = policy.predict(observation, state, starts, action_masks=everything)
        assert_array_equal(actions, [0, 1, 2])


def test_a_memory_is_measured():
    measured = pg.measure(
        Recall(), network="gru", memory_size=4, net_arch=[], estimators="optimal-baseline"
    )
    assert measured["optimal-baseline"].verdict != "biased"
    assert measured.expected_return.low < 1 / 3 < measured.expected_return.high
    assert measured.gradient_sq.low > 0


OWN = """
import equinox as eqx, jax

def make(inputs, outputs, key):
    return eqx.nn.MLP(inputs, outputs, 16, 1, activation=jax.nn.gelu, key=key)

def wider(inputs, outputs, key):
    return eqx.nn.MLP(inputs, outputs, 17, 1, key=key)
"""


def test_a_users_network_trains_and_must_be_named_again(capsys):
    Path("own.py").write_text(OWN)
    run = pg.train("CartPole-v1", network="own.py:make", total_steps=40_000, out="run")
    assert run.return_mean > 200
    main(["eval", "run", "--network", "own.py:make", "--json"])
    assert f'"return_mean": {run.return_mean}' in capsys.readouterr().out
    with pytest.raises(pg.UsageError, match=r"Name it again: --network own\.py:make"):
        pg.load("run")
    with pytest.raises(pg.UsageError, match="do not fit"):
        pg.load("run", network="own.py:wider")


def test_a_users_network_must_have_the_right_shape():
    with pytest.raises(pg.UsageError, match=r"must return \[\(2,\)\]"):
        pg.train(
            "CartPole-v1", network=lambda inputs, outputs, key: eqx.nn.Linear(inputs, 5, key=key)
        )
