"""Exact values and gradients of a finite problem, by dynamic programming in float64.

It judges the estimators, and so shares no code with them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from policygrad.envs.tables import TableEnv
from policygrad.stats.tally import Floats


@dataclass(frozen=True)
class Solution:
    table: TableEnv
    policy: Floats
    """π(a | s), of shape [S, A]."""
    gamma: float
    q: Floats
    """Q_t(s, a), of shape [T, S, A]."""
    v: Floats
    """V_t(s), of shape [T + 1, S]. The last row is 0."""
    visits: Floats
    """The chance of being in s at step t, of shape [T, S]."""

    @property
    def expected_return(self) -> float:
        return float(self.table.initial @ self.v[0])

    def gradient(self) -> Floats:
        """∇J in the softmax's logits: Σ_t γ^t P(s_t = s) π(a | s) (Q_t(s, a) − V_t(s))."""
        reach = self.gamma ** np.arange(len(self.q))[:, None] * self.visits
        gradient = self.policy * np.einsum("ts,tsa->sa", reach, self.q - self.v[:-1, :, None])
        rounding = 1e-14 * self.policy * np.einsum("ts,tsa->sa", reach, abs(self.q))
        return np.where(abs(gradient) > rounding, gradient, 0.0)

    def optimal_baseline(self, scores: Floats) -> float:
        """E[‖U‖² R] / E[‖U‖²], given ∇log π(a | s) in row s·A + a of `scores`.

        ‖U‖² is Σ_t ‖u_t‖² + 2 Σ_t u_t · U_{<t}. A score has mean 0 given the past, so the second
        sum meets only the rewards from t on.
        """
        states, actions = self.policy.shape
        outcomes, products = self.table.outcomes, scores @ scores.T
        moves, paying_moves = _flow(self.table, 1.0), _flow(self.table, outcomes.reward)
        pairs = np.arange(states * actions)
        by_state = sparse.csr_array((self.policy.ravel(), (pairs // actions, pairs)))
        onward = (by_state @ moves).T
        # Each is a mean taken with the indicator of s_t = s: of the reward so far, and of how
        # often each state and action has been taken so far.
        earned, taken = np.zeros(states), np.zeros((states, states * actions))
        weighted = total = 0.0
        for t, (visits, q) in enumerate(zip(self.visits, self.q, strict=True)):
            mass, to_come = visits @ by_state, self.gamma**t * q
            overlap = np.einsum("sj,saj->sa", taken, products.reshape(states, actions, -1))
            weighted += products.diagonal() @ (earned @ by_state + mass * to_come.ravel())
            weighted += 2 * np.sum(self.policy * to_come * overlap)
            total += products.diagonal() @ mass
            earned = onward @ earned + self.gamma**t * mass @ paying_moves
            taken = onward @ taken + moves.T.multiply(mass).toarray()
        return float(weighted / total) if total else 0.0


def solve(table: TableEnv, steps: int, logits: Floats, gamma: float = 1.0) -> Solution:
    """For episodes of at most `steps`, under the softmax of `logits`."""
    policy = np.exp(logits - logits.max(axis=1, keepdims=True))
    policy /= policy.sum(axis=1, keepdims=True)
    states, actions = policy.shape
    moves, pay = _flow(table, 1.0), np.sum(table.outcomes.chance * table.outcomes.reward, axis=2)

    q, v = np.zeros((steps, states, actions)), np.zeros((steps + 1, states))
    for t in reversed(range(steps)):
        q[t] = pay + gamma * (moves @ v[t + 1]).reshape(states, actions)
        v[t] = np.sum(policy * q[t], axis=1)

    visits, arrivals = np.empty((steps, states)), moves.T.tocsr()
    visits[0] = table.initial
    for t in range(1, steps):
        visits[t] = arrivals @ (visits[t - 1, :, None] * policy).ravel()
    return Solution(table, policy, gamma, q, v, visits)


def _flow(table: TableEnv, factor: Floats | float) -> Any:
    """A sparse [S·A, S] matrix: the chance of going on in each state, times the factor."""
    chance, successor, _, terminates = table.outcomes
    states, actions, width = chance.shape
    pairs = np.repeat(np.arange(states * actions), width)
    entries = np.where(terminates, 0.0, chance * factor).ravel()
    return sparse.csr_array((entries, (pairs, successor.ravel())), (states * actions, states))
