"""One update, against gradients worked out apart from it."""

import dataclasses
import itertools
import json
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys
from gymnasium.spaces import Box
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose, assert_array_equal
from toys import COLLECTORS, MDPS, Counter, Walk, set_up

import policygrad as pg
from policygrad.algorithms.descent import Descent, Trained, descend, start_optimizer
from policygrad.algorithms.estimate import make_batch, value_targets
from policygrad.algorithms.executor import Executor
from policygrad.algorithms.rows import Rows, shuffle_draws
from policygrad.estimators import LADDER
from policygrad.policies.critics import ScaledCritic, StateCritic
from policygrad.policies.distributions import draw_noise
from policygrad.policies.encoders import Inputs, Numbers
from policygrad.policies.networks import MLP

learn = jax.jit(lambda learner, experience: toys.learn(learner, experience)[0])


def weights_of(network):
    return np.array(ravel_pytree(network)[0], float)


def counter_batch(algorithm, ending, kind="compiled"):
    """Counter's batch under the critic V = 2, 4, 6, 8."""
    collector, learner = set_up(Counter(ending), algorithm, kind)
    critic = StateCritic(MLP([jnp.array([[2.0]])], [jnp.array([2.0])], "tanh"), (Numbers(1),))
    experience = collector.collect(learner.policy)
    return jax.jit(partial(make_batch, executor=Executor()))(
        experience, learner.policy, ScaledCritic(critic, 1.0), algorithm, learner.key
    )


@pytest.mark.parametrize("kind", COLLECTORS)
@pytest.mark.parametrize(
    ("ending", "targets"),
    [("truncated", [2.75, 3.5, 5]), ("terminated", [1.75, 1.5, 1]), ("both", [1.75, 1.5, 1])],
)
def test_value_targets_bootstrap_only_at_a_time_limit(kind, ending, targets):
    algorithm = pg.a2c(n_envs=1, n_steps=7, gamma=0.5, gae_lambda=1)
    found = value_targets(counter_batch(algorithm, ending, kind), algorithm)
    assert_allclose(found[:, 0], [*targets, *targets, 1 + 0.5 * 4])


@pytest.mark.parametrize(
    ("settings", "targets", "weights"),
    [
        ({"estimator": "value-baseline"}, [1.75, 1.5, 1], [-0.25, -2.5, -5]),
        ({"estimator": "value-baseline", "value_target": "td"}, [3, 4, 1], [-0.25, -2.5, -5]),
        ({"estimator": "td", "value_target": "td"}, [3, 4, 5], [1, 0, -1]),
        ({"estimator": "td", "value_target": "mc"}, [2.75, 3.5, 5], [1, 0, -1]),
    ],
)
def test_only_monte_carlo_rungs_take_a_time_limit_as_the_end(settings, targets, weights):
    algorithm = pg.reinforce(episodes=1, gamma=0.5, **settings)
    batch = counter_batch(algorithm, "truncated")
    assert_allclose(value_targets(batch, algorithm)[:, 0], targets)
    assert_allclose(algorithm.estimator(batch)[:, 0], weights)


def test_the_step_discount_starts_again_with_each_episode():
    algorithm = pg.a2c(estimator="td", n_envs=1, n_steps=7, gamma=0.5)
    weights = algorithm.estimator(counter_batch(algorithm, "truncated"), discount_steps=True)
    assert_allclose(weights[:, 0], [1, 0, -0.25, 1, 0, -0.25, 1])


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("estimator", ["total-return", "optimal-baseline"])
def test_reinforce_takes_the_textbook_step(estimator, continuous):
    count, rate = 100, 0.01
    algorithm = pg.reinforce(
        estimator=estimator, optimizer="sgd", learning_rate=rate, gamma=1, episodes=count
    )
    collector, learner = set_up(Walk(continuous), algorithm, total_steps=1000)
    learner = learn(learner, collector.collect(learner.policy))  # moves schedule and statistics
    policy, episodes = learner.policy, collector.collect(learner.policy)

    def log_prob(actor, observations, actions, valid):
        return jnp.sum(valid * actor(policy.inputs(observations)).log_prob(actions))

    def score(*episode):
        return ravel_pytree(jax.grad(log_prob)(policy.actor, *episode))[0]

    scores = np.array(jax.vmap(score, 1)(episodes.observation, episodes.action, episodes.valid))
    returns, norms = np.array(episodes.reward.sum(axis=0), float), (scores**2).sum(axis=1)
    if estimator == "optimal-baseline":
        batch = make_batch(episodes, policy, None, learner.algorithm, learner.key, Executor())
        assert_allclose(batch.score_norms, norms, rtol=1e-4)
        returns = returns - [
            np.average(np.delete(returns, i), weights=np.delete(norms, i)) for i in range(count)
        ]
    step = weights_of(learn(learner, episodes).policy.actor) - weights_of(policy.actor)
    assert_allclose(step, rate * returns @ scores / count, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("estimator", [n for n, e in LADDER.items() if e.unbiased == "always"])
def test_the_real_training_step_follows_the_exact_gradient(estimator):
    path, repeats = MDPS / "delayed.json", 400
    algorithm = pg.reinforce(
        estimator=estimator, optimizer="sgd", learning_rate=1, gamma=1, episodes=64, net_arch=()
    )
    collector, learner = set_up(path, algorithm)
    table = MLP([jnp.array(json.loads(path.read_text())["logits"])], [jnp.zeros(2)], "tanh")
    learner = jax.tree.map(
        lambda node: table if node is learner.policy.actor.network else node,
        learner,
        is_leaf=lambda node: isinstance(node, MLP),
    )
    after = [learn(learner, collector.collect(learner.policy)) for _ in range(repeats)]
    steps = np.array([one.policy.actor.network.weights[0] - table.weights[0] for one in after])
    exact = json.loads((MDPS / "expected" / "delayed.json").read_text())["gradient"]
    assert (abs(steps.mean(axis=0) - exact) < 4 * steps.std(axis=0) / repeats**0.5).all()


class Quadratic(Counter):
    """One step, which pays −(a − 2)²."""

    action_space = Box(-np.inf, np.inf, (1,))

    def step(self, count, action, key):
        return count, -((action[0] - 2) ** 2), True


def test_a_gaussian_policy_follows_the_closed_form_gradient():
    algorithm = pg.reinforce(
        optimizer="sgd", learning_rate=1, episodes=512, n_envs=512, net_arch=(), log_std_init=0
    )
    collector, learner = set_up(Quadratic(), algorithm)
    actors = [learn(learner, collector.collect(learner.policy)).policy.actor for _ in range(100)]
    steps = np.array([[actor.network.biases[0][0], actor.log_std[0]] for actor in actors])
    # J = −(μ − 2)² − σ², so at μ = 0 and σ = 1, ∂J/∂μ = 4 and ∂J/∂log σ = −2.
    assert (abs(steps.mean(axis=0) - [4, -2]) < 4 * steps.std(axis=0) / 10).all()


@pytest.mark.parametrize("continuous", [False, True])
def test_a_q_critic_is_averaged_over_the_policy(continuous):
    _, learner = set_up(Walk(continuous), pg.a2c(estimator="advantage"))
    rng, count = np.random.default_rng(0), 20_000
    actor, critic = jax.tree.map(
        lambda weight: weight + 0.2 * rng.normal(size=weight.shape),
        (learner.policy.actor, learner.critic),
    )
    features, keys = Inputs((jnp.ones((count, 2)),)), jax.random.split(learner.key)
    actions = actor(features).sample(draw_noise(actor.actions, keys[0], (count,)))
    advantages = critic(features, actions) - critic.state_value(features, actor, keys[1])
    assert advantages.std() > 0.1
    assert abs(advantages.mean()) < 4 * advantages.std() / count**0.5


def count_uses(valid, batch_size, n_epochs=1, chunk=2048):
    """Descends a loss whose gradient is −1 on the entry of each sample that is used."""
    size = len(valid)
    descent, start = Descent("sgd", lambda _: 1.0, np.inf, n_epochs, batch_size), jnp.zeros(size)

    def loss(uses, samples):
        return -uses[samples], {"ones": jnp.ones(len(samples))}

    state, rows = start_optimizer("sgd", start), Rows.where(jnp.array(valid, bool))
    given = Trained(start, state, 0), jnp.arange(size), rows, jax.random.key(0), Executor(chunk)
    return descend(descent, loss, *given)[0].network


def test_every_sample_is_used_once_an_epoch_with_the_same_weight():
    assert_allclose(count_uses([1] * 9, batch_size=4, n_epochs=3), [3 / 4] * 9)
    assert_allclose(
        count_uses([1, 0, 1, 1, 0, 1, 1], None, chunk=2), [0.2, 0, 0.2, 0.2, 0, 0.2, 0.2]
    )


def test_a_batch_with_one_valid_sample_or_none():
    assert_array_equal(count_uses([0] * 8 + [1], batch_size=4), [0] * 8 + [1])
    assert_array_equal(count_uses([0] * 9, batch_size=4), [0] * 9)


@pytest.mark.parametrize("valid", [9, 1, 0])
def test_ppo_stays_finite_on_ragged_minibatches(valid):
    collector, learner = set_up("CartPole-v1", pg.ppo(n_envs=1, n_steps=9, batch_size=4))
    record = collector.collect(learner.policy)._replace(valid=jnp.arange(9)[:, None] < valid)
    after = learn(learner, record)
    assert np.isfinite(weights_of((after.policy, after.critic))).all()
    assert after.steps == valid


def test_the_shuffle_reaches_every_order_equally_often():
    draws, rows = 24_000, Rows.where(jnp.array([1, 0, 1, 1, 0, 1], bool))
    orders = np.array(jax.vmap(rows.shuffled)(shuffle_draws(jax.random.key(0), draws)).index[:, :4])
    found, counts = np.unique(orders, axis=0, return_counts=True)
    assert_array_equal(found, list(itertools.permutations([0, 2, 3, 5])))
    assert (abs(counts - 1000) < 4 * (1000 * 23 / 24) ** 0.5).all()


def test_the_shuffle_parts_neighbours_in_a_large_batch():
    size, parts, rows = 8192, 4, Rows.where(jnp.ones(8192, bool))
    order = np.array(rows.shuffled(shuffle_draws(jax.random.key(0), 1)[0]).index)
    assert_array_equal(np.sort(order), np.arange(size))
    minibatch = np.argsort(order) // (size // parts)
    for distance in (1, 2, 64, 1024):
        together = np.mean(minibatch[distance:] == minibatch[:-distance])
        assert abs(together - 1 / parts) < 4 * (3 / 16 / (size - distance)) ** 0.5


def test_each_update_takes_its_minibatches_in_a_new_order():
    collector, learner = set_up("CartPole-v1", pg.ppo(n_envs=1, n_steps=9, batch_size=4))
    record = collector.collect(learner.policy)
    frozen = dataclasses.replace(learner.algorithm, learning_rate=0.0, critic_learning_rate=0.0)
    still = learn(dataclasses.replace(learner, algorithm=frozen), record)
    assert_array_equal(weights_of(still.policy.actor), weights_of(learner.policy.actor))
    # The same weights and batch, a whole update later: only the order can differ.
    first, second = (
        learn(dataclasses.replace(learner, key=at.key), record) for at in (learner, still)
    )
    assert not np.allclose(weights_of(first.policy.actor), weights_of(second.policy.actor))


@pytest.mark.parametrize("preset", [pg.ppo, pg.a2c, pg.reinforce])
def test_without_reward_nothing_moves(preset):
    collector, learner = set_up(Counter(pay=0.0), preset(estimator="gae"))
    after, _ = collector.advance(learner, 5000)
    assert after.finite
    before = weights_of((learner.policy.actor, learner.critic))
    assert_array_equal(weights_of((after.policy.actor, after.critic)), before)


@pytest.mark.parametrize("log_std", [-100.0, 100.0])
def test_an_extreme_deviation_stays_finite(log_std):
    collector, learner = set_up("Pendulum-v1", pg.ppo())
    actor = dataclasses.replace(learner.policy.actor, log_std=jnp.array([log_std]))
    learner = dataclasses.replace(learner, policy=dataclasses.replace(learner.policy, actor=actor))
    record = collector.collect(learner.policy)
    assert np.isfinite(record.action).all()
    after = learn(learner, record)
    assert np.isfinite(weights_of((after.policy, after.actor_optimizer))).all()


@pytest.mark.slow
@pytest.mark.parametrize("episodes", [6, 16])
def test_the_logged_noise_is_what_measure_finds(episodes):
    settings = {"estimator": "reward-to-go", "net_arch": [], "episodes": episodes}
    path = MDPS / "delayed.json"
    run = pg.train(path, pg.reinforce(learning_rate=0, **settings), total_steps=1)
    exact = pg.measure(run, estimators="reward-to-go", episodes=episodes)
    signal, noise = exact.gradient_sq.value, exact["reward-to-go"].variance.value

    collector, learner = set_up(path, run.algorithm)
    learn = jax.jit(lambda experience: toys.learn(learner, experience)[0].noise.sums)
    readings = np.array([learn(collector.collect(run.policy)) for _ in range(1000)], float)
    errors = readings.std(axis=0) / len(readings) ** 0.5
    assert np.all(abs(readings.mean(axis=0) - [signal, noise, noise * 4 * episodes]) < 4 * errors)


def test_noise_figures_follow_from_the_readings():
    many, one = (pg.train("CartPole-v1", pg.a2c(n_envs=n), total_steps=20_000) for n in (16, 1))
    ratio, scale = many.metrics["gradient_snr"], many.metrics["noise_scale"]
    assert (ratio > 0).any()
    assert_allclose((ratio * scale)[ratio > 0], 16 * 16, rtol=1e-4)
    assert np.isnan(one.metrics["gradient_snr"]).all()
