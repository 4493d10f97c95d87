"""Each rung's mean and variance over every trajectory of a small MDP, against exact values."""

import itertools
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from toys import MDPS

from policygrad.estimators import BASELINES, CREDITS, LADDER, Batch, Estimator, constant

NAMES = sorted(path.stem for path in MDPS.glob("*.json"))


class Enumerated:
    def __init__(self, name, gamma=1.0):
        fields = json.loads((MDPS / f"{name}.json").read_text())
        self.expected = json.loads((MDPS / "expected" / f"{name}.json").read_text())
        self.horizon, self.gamma = fields.pop("horizon"), gamma
        vars(self).update({key: np.array(value) for key, value in fields.items()})

        pairs = list(np.ndindex(self.reward.shape))
        states, actions = np.array(list(itertools.product(pairs, repeat=self.horizon))).T
        policy = self.policy(self.logits)
        chance = self.initial[states[0]] * policy[states, actions].prod(axis=0)
        chance *= self.transition[states[:-1], actions[:-1], states[1:]].prod(axis=0)
        self.chance, self.states, self.actions = (
            array[..., chance > 0] for array in (chance, states, actions)
        )
        # ∇log π(a|s) is e_a − π(·|s) in row s of the logits.
        within_row = np.eye(policy.shape[1])[self.actions] - policy[self.states]
        self.scores = np.eye(len(policy))[self.states][..., None] * within_row[..., None, :]

    @staticmethod
    def policy(logits):
        return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)

    def true_q(self, logits):
        tables, value = [], np.zeros(len(logits))
        for _ in range(self.horizon):
            tables.insert(0, self.reward + self.gamma * self.transition @ value)
            value = (self.policy(logits) * tables[0]).sum(axis=1)
        return np.array(tables)

    def true_gradient(self):
        """Of the discounted return: dynamic programming, differentiated by a complex step."""
        gradient = np.zeros(self.logits.shape)
        for index in np.ndindex(gradient.shape):
            logits = self.logits.astype(complex)
            logits[index] += 1e-20j
            value = self.initial @ (self.policy(logits) * self.true_q(logits)[0]).sum(axis=1)
            gradient[index] = value.imag / 1e-20
        return gradient

    def statistics(self, estimator, episodes=1, true_critic=False):
        """Mean and variance of the estimate over every tuple of that many episodes."""
        tuples = np.array(list(itertools.product(range(len(self.chance)), repeat=episodes)))
        states, actions, scores = (a[:, tuples] for a in (self.states, self.actions, self.scores))
        time = np.arange(self.horizon)[:, None, None] + 0 * states
        q = self.true_q(self.logits)
        v = (self.policy(self.logits) * q).sum(axis=-1)
        values = v[time, states] if true_critic else self.critic[states]
        last = time == self.horizon - 1
        batch = Batch(
            self.reward[states, actions],
            terminated=last,
            truncated=np.zeros_like(last),
            valid=np.ones_like(last),
            values=values,
            next_values=np.roll(values, -1, axis=0),
            q_values=q[time, states, actions] if true_critic else values * actions,
            score_norms=(scores.sum(axis=0) ** 2).sum(axis=(-1, -2)),
            gamma=self.gamma,
            gae_lambda=0.5,
            td_steps=2,
        )
        weights = estimator(batch, discount_steps=True)
        estimates = np.einsum("tbn,tbnsa->bsa", weights, scores) / episodes
        chance = self.chance[tuples].prod(axis=1)
        mean = np.einsum("b,bsa->sa", chance, estimates)
        return mean, chance @ ((estimates - mean) ** 2).sum(axis=(1, 2))


def assert_matches(found, expected, variance_of_one=False):
    assert_allclose(found[0], expected["mean"], rtol=1e-8, atol=1e-9)
    assert_allclose(
        found[1] / (4 if variance_of_one else 1), expected["variance"], rtol=1e-8, atol=1e-9
    )


@pytest.mark.parametrize("name", NAMES)
def test_rungs_of_one_episode_match_the_reference(name):
    mdp = Enumerated(name)
    expected = mdp.expected["estimators"]
    for rung in expected.keys() & LADDER.keys():
        if not LADDER[rung].baseline.min_episodes:
            assert_matches(mdp.statistics(LADDER[rung]), expected[rung], variance_of_one=True)
    best_constant = Estimator(CREDITS["total-return"], constant(mdp.expected["optimal_baseline"]))
    for key, estimator in {
        "q-exact": LADDER["q-critic"],
        "advantage-exact": LADDER["advantage"],
        "optimal-baseline-exact": best_constant,
        "td-exact": LADDER["td"],
    }.items():
        found = mdp.statistics(estimator, true_critic=True)
        assert_matches(found, expected[key], variance_of_one=True)


@pytest.mark.parametrize("rung", ["mean-baseline", "mean-baseline-naive"])
def test_rungs_that_couple_a_batch_match_the_reference(rung):
    mdp = Enumerated("to-go-loses")
    assert_matches(mdp.statistics(LADDER[rung], episodes=4), mdp.expected["estimators"][rung])


@pytest.mark.parametrize("gamma", [1.0, 0.7])
@pytest.mark.parametrize("baseline", BASELINES)
@pytest.mark.parametrize("credit", CREDITS)
def test_every_composition_is_unbiased_just_when_it_says(credit, baseline, gamma):
    mdp, estimator = Enumerated("delayed", gamma), Estimator(CREDITS[credit], BASELINES[baseline])

    def is_unbiased(true_critic):
        mean, _ = mdp.statistics(estimator, episodes=2, true_critic=true_critic)
        return np.allclose(mean, mdp.true_gradient(), rtol=1e-8, atol=1e-9)

    assert is_unbiased(true_critic=False) == (estimator.unbiased == "always")
    assert is_unbiased(true_critic=True) == (estimator.unbiased != "never")
