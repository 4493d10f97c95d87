"""The solver against independent truth, and the estimators' claims on random finite problems."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from numpy.testing import assert_allclose

import policygrad as pg
from policygrad.envs.tables import Outcomes, TableEnv, table_of
from policygrad.estimators import LADDER
from policygrad.measuring.critics import from_tables
from policygrad.measuring.enumeration import Enumeration, every_trajectory
from policygrad.measuring.exact import Exact
from policygrad.measuring.probes import Probe
from policygrad.measuring.solver import solve
from policygrad.stats.tally import Summary

SEEDS = range(12)


def random_problem(seed, gamma=1.0):
    """With early endings, and rewards that depend on the successor."""
    rng = np.random.default_rng(seed)
    states, actions, steps = rng.integers(2, 4), 2, rng.integers(2, 4)
    shape = (states, actions, 2)
    outcomes = Outcomes(
        rng.dirichlet(np.ones(2), shape[:2]),
        rng.integers(states, size=shape),
        rng.normal(1, 2, shape),
        rng.random(shape) < 0.3,
    )
    table = TableEnv(np.eye(states)[0], outcomes, None)
    return solve(table, steps, rng.normal(size=shape[:2]), gamma)


def softmax_scores(policy):
    within = np.eye(policy.shape[1]) - policy[:, None]
    return np.einsum("st,sab->satb", np.eye(len(policy)), within).reshape(policy.size, -1)


def by_recursion(listed, policy, state, steps, gamma):
    """(chance, return, sum of scores) of every way to go on, from Gymnasium's kind of table."""
    if not steps:
        yield 1.0, 0.0, 0.0
        return
    for action, score in enumerate(softmax_scores(policy).reshape(*policy.shape, -1)[state]):
        for chance, successor, reward, ends in zip(
            *(f[state, action] for f in listed), strict=True
        ):
            rest = by_recursion(listed, policy, successor, 0 if ends else steps - 1, gamma)
            for later_chance, later_return, later_score in rest:
                total = reward + gamma * later_return
                yield policy[state, action] * chance * later_chance, total, score + later_score


@pytest.mark.parametrize("gamma", [1.0, 0.8])
@pytest.mark.parametrize("seed", SEEDS[:5])
def test_the_solver_equals_a_sum_over_trajectories(seed, gamma):
    solution = random_problem(seed, gamma)
    ways = by_recursion(solution.table.outcomes, solution.policy, 0, len(solution.q), gamma)
    chances, returns, scores = map(np.array, zip(*ways, strict=True))
    assert solution.expected_return == pytest.approx(chances @ returns, rel=1e-12)
    assert_allclose(solution.gradient().ravel(), chances * returns @ scores, atol=1e-12)
    weights = chances * (scores**2).sum(axis=1)
    best = solution.optimal_baseline(softmax_scores(solution.policy))
    assert best == pytest.approx(np.average(returns, weights=weights), rel=1e-10)


@pytest.mark.parametrize(
    ("name", "steps", "episodes"),
    [("FrozenLake-v1", 100, 5000), ("CliffWalkingSlippery-v1", 30, 1000), ("Taxi-v4", 200, 150)],
)
def test_gymnasium_tables_at_full_horizon(name, steps, episodes):
    env, rng = gym.make(name, max_episode_steps=steps), np.random.default_rng(0)
    logits = rng.normal(size=(env.observation_space.n, env.action_space.n))
    solution = solve(table_of(env), steps, logits)

    nudge = 1e-5 * rng.normal(size=logits.shape)
    up, down = (solve(solution.table, steps, logits + way * nudge) for way in (1, -1))
    slope = (up.expected_return - down.expected_return) / 2
    assert np.sum(solution.gradient() * nudge) == pytest.approx(slope, rel=1e-5)

    returns, thresholds = np.zeros(episodes), solution.policy.cumsum(1)
    for episode in range(episodes):
        (state, _), ended = env.reset(seed=episode), False
        while not ended:
            state, reward, *flags, _ = env.step(int(thresholds[state].searchsorted(rng.random())))
            returns[episode], ended = returns[episode] + reward, any(flags)
    assert abs(returns.mean() - solution.expected_return) < 4 * returns.std() / episodes**0.5


class Costly(FrozenLakeEnv):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, reward - 1, *rest


@pytest.mark.parametrize(
    "make",
    [
        lambda: gym.make("Taxi-v4", fickle_passenger=True),
        lambda: gym.wrappers.TransformReward(gym.make("FrozenLake-v1"), lambda r: 2 * r),
        lambda: gym.make("CartPole-v1"),
        Costly,
    ],
)
def test_a_table_that_is_not_the_whole_story_is_not_used(make):
    assert table_of(make()) is None


def enumerated(seed):
    """The problem, with a wrong V, a wrong Q and the true ones."""
    solution = random_problem(seed)
    exact = Exact(0, solution.gradient().ravel(), solution, softmax_scores(solution.policy), None)
    rng = np.random.default_rng(seed)
    wrong_q = rng.normal(size=solution.q.shape)
    wrong_v = np.vstack(
        [(solution.policy * wrong_q).sum(axis=2), rng.normal(size=len(solution.v[0]))]
    )
    valuers = {
        "v": from_tables(wrong_v[0], None, ""),
        "q": from_tables(wrong_v, wrong_q, ""),
        "exact": from_tables(solution.v, solution.q, ""),
    }
    return Enumeration(*every_trajectory(solution), exact, valuers), exact.gradient


@pytest.mark.parametrize("name", LADDER)
def test_each_rung_is_unbiased_just_when_it_says(name):
    estimator, algorithm = (
        LADDER[name],
        pg.a2c(gamma=1, gae_lambda=0.5, estimator="n-step", td_steps=1),
    )

    def biased_anywhere(source):
        probe = Probe(estimator, algorithm, source)
        return any(
            not np.allclose(problem.observe(probe, 2).summary.mean, gradient, rtol=0, atol=1e-10)
            for problem, gradient in map(enumerated, SEEDS)
        )

    assert biased_anywhere(estimator.critic) == (estimator.unbiased != "always")
    assert biased_anywhere("exact") == (estimator.unbiased == "never")


@pytest.mark.parametrize("name", ["mean-baseline", "mean-baseline-naive"])
def test_pairs_give_what_all_tuples_give(name):
    (problem, _), probe = enumerated(3), Probe(LADDER[name], pg.reinforce(), None)
    from_pairs, from_tuples = (
        problem.observe(probe, 3).summary,
        Summary.exact(*problem._moments(probe, 3)),
    )
    assert_allclose(from_pairs.mean, from_tuples.mean, atol=1e-12)
    assert from_pairs.variance == pytest.approx(from_tuples.variance, rel=1e-10)


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_a_score_has_mean_zero_given_the_past(seed):
    solution = random_problem(seed)
    episodes, chances = every_trajectory(solution)
    steps = episodes.steps
    pairs = episodes.to_columns(2 * steps.observation + steps.action[:, 0])
    scores = softmax_scores(solution.policy)[pairs] * episodes.to_columns(steps.valid)[..., None]
    rewards = episodes.to_columns(steps.reward)
    assert chances.sum() == pytest.approx(1)
    assert_allclose(chances @ scores, 0, atol=1e-14)
    for earlier, later in itertools.combinations(range(len(rewards)), 2):
        assert_allclose(chances * rewards[earlier] @ scores[later], 0, atol=1e-14)
    assert abs(chances * rewards[0] @ scores[0]).max() > 1e-3
