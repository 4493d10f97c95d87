"""Exact statistics of an estimator, by running it over every trajectory of a small problem."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policygrad.algorithms.experience import Experience
from policygrad.estimators import BASELINES
from policygrad.measuring.batch_size import Observed
from policygrad.measuring.critics import Valuer
from policygrad.measuring.episodes import Episodes
from policygrad.measuring.exact import Exact
from policygrad.measuring.probes import Columns, Probe, Source, in_batches
from policygrad.measuring.solver import Solution
from policygrad.stats.tally import Floats, Summary

_MOST_STEPS, _LONGEST = 2**20, 256
_MOST_WORK, _WORK_AT_ONCE = 2**26, 2**18

# A batch's estimate under these baselines is the mean over its pairs of episodes of what each pair
# gives alone, times this function of N.
_PAIR_SCALES: dict[object, Callable[[float], float]] = {
    BASELINES["mean"]: lambda size: 1.0,
    BASELINES["mean-naive"]: lambda size: 2 * (1 - 1 / size),
}


def every_trajectory(solution: Solution) -> tuple[Episodes, Floats] | None:
    """Each possible episode and its chance, unless there are too many."""
    table, limit = solution.table, len(solution.q)
    outcomes = table.outcomes
    odds = (solution.policy[..., None] * outcomes.chance).reshape(len(table.initial), -1)
    states = np.flatnonzero(table.initial)
    chances, paths = table.initial[states], np.zeros((len(states), 0), np.intp)
    finished: list[tuple[NDArray[np.intp], Floats]] = []
    kept = 0
    while len(states):
        length = paths.shape[1] + 1
        if length == table.horizon:  # an MDP's reward is the action's, and nothing comes after it
            odds = np.zeros_like(odds)
            odds[:, :: outcomes.chance.shape[2]] = solution.policy
        branches = np.count_nonzero(odds, axis=1)[states].sum()
        if (kept + branches) * length > _MOST_STEPS or length > _LONGEST:
            return None
        parents, choices = np.nonzero(odds[states])
        moves = states[parents] * odds.shape[1] + choices
        paths, chances = (
            np.column_stack([paths[parents], moves]),
            chances[parents] * odds.flat[moves],
        )
        ended = outcomes.terminates.flat[moves] | (length == limit)
        finished.append((paths[ended], chances[ended]))
        kept += ended.sum()
        paths, chances, states = (
            paths[~ended],
            chances[~ended],
            outcomes.successor.flat[moves[~ended]],
        )

    moves = np.concatenate([paths.ravel() for paths, _ in finished])
    step = np.concatenate([np.indices(paths.shape)[1].ravel() for paths, _ in finished])
    state, action, _ = np.unravel_index(moves, outcomes.chance.shape)
    steps = Experience(
        observation=state,
        action=action[:, None],
        log_prob=np.log(solution.policy[state, action]),
        reward=outcomes.reward.flat[moves],
        terminated=outcomes.terminates.flat[moves] | (step + 1 == table.horizon),
        truncated=step + 1 == limit,
        next_observation=outcomes.successor.flat[moves],
        step=step,
        valid=np.ones(len(moves), bool),
        mask=None if table.masks is None else table.masks[state],
        next_mask=None if table.masks is None else table.masks[outcomes.successor.flat[moves]],
    )
    return Episodes(steps), np.concatenate([chances for _, chances in finished])


class Enumeration:
    def __init__(
        self, episodes: Episodes, chances: Floats, exact: Exact, valuers: Mapping[Source, Valuer]
    ) -> None:
        assert exact.scores is not None
        self.chances, self._solution, steps = chances, exact.solution, episodes.steps
        actions = exact.solution.policy.shape[1]
        visited, pairs = np.unique(
            steps.observation * actions + steps.action[:, 0], return_inverse=True
        )
        self._pairs = episodes.to_columns(pairs)
        # An estimate is a combination of these scores. The small factor has their inner products.
        self._scores = exact.scores[visited]
        self._factor = np.linalg.qr(self._scores.T).R.T
        valid = episodes.to_columns(steps.valid)
        norms = [
            self._squared_lengths(self._combinations(valid[:, part], part))
            for part in self._tuples(1)
        ]
        limit = len(exact.solution.q)
        self.columns = Columns(episodes, valuers, np.concatenate(norms), limit)

    def observe(self, probe: Probe, size: int) -> Observed | None:
        """For batches of `size` episodes, if the work fits."""
        if not probe.may_couple or self._acts_alone(probe, size):
            mean, variance = self._moments(probe, 1, copies=size if probe.may_couple else 1)
            return Observed(Summary.exact(mean, variance / size), size)
        if probe.ours and (scale := _PAIR_SCALES.get(probe.estimator.baseline)):
            return self._from_pairs(probe, size, scale) if self._fits(probe, 2, 2) else None
        if not self._fits(probe, size, size):
            return None
        return Observed(Summary.exact(*self._moments(probe, size)), size, scales=False)

    def first_step_error(self, probe: Probe) -> Summary:
        """Of a value target at an episode's first step, less the true value of its state."""
        episodes = self.columns.episodes
        truth = self._solution.v[0, episodes.steps.observation[episodes.firsts]]
        errors = self.columns.weights(probe, in_batches(1))[0, :, 0] - truth
        mean = self.chances @ errors
        return Summary.exact(mean, float(self.chances @ (errors - mean) ** 2))

    def _moments(self, probe: Probe, size: int, copies: int = 1) -> tuple[Floats, float]:
        """Over every tuple of `size` episodes. Each is run in a batch with `copies` of itself."""
        total, square = np.zeros(len(self._scores)), 0.0
        origin: Any = None  # the first estimate: sums taken from there lose no digits
        for tuples in self._tuples(size, copies):
            weights = self._weights(probe, np.tile(tuples, copies))[..., :size]
            estimates = self._combinations(weights, tuples)
            origin = estimates[0].copy() if origin is None else origin
            estimates -= origin
            chances = self.chances[tuples].prod(axis=1)
            total += chances @ estimates
            square += chances @ self._squared_lengths(estimates)
        return (origin + total) @ self._scores, max(float(square - self._squared_lengths(total)), 0)

    def _from_pairs(self, probe: Probe, size: int, scale: Callable[[float], float]) -> Observed:
        """Hoeffding's variance of a U-statistic: (4 (N − 2) ζ₁ + 2 ζ₂) / (N (N − 1)).

        ζ₂ is the variance of a pair's estimate, and ζ₁ that of its mean given one episode.
        """
        given_one, square = np.zeros((len(self.chances), len(self._scores))), 0.0
        for tuples in self._tuples(2):
            estimates = self._combinations(self._weights(probe, tuples), tuples)
            mine, partners = tuples.T
            starts = np.flatnonzero(np.diff(mine, prepend=-1))
            shares = self.chances[partners, None] * estimates
            given_one[mine[starts]] += np.add.reduceat(shares, starts)
            square += self.chances[tuples].prod(axis=1) @ self._squared_lengths(estimates)
        mean = self.chances @ given_one
        one = float(self.chances @ self._squared_lengths(given_one - mean))
        two = max(float(square - self._squared_lengths(mean)), 0.0)

        def summary(count: float) -> Summary:
            spread = 4 * one + max(2 * two - 4 * one, 0.0) / (count - 1)
            return Summary.exact(
                scale(count) * mean @ self._scores, scale(count) ** 2 * spread / size
            )

        return Observed(summary(size), size, summary(math.inf), math.inf)

    def _acts_alone(self, probe: Probe, size: int) -> bool:
        """Whether a user's estimator gives an episode the same weights in whatever company."""
        if probe.fewest_episodes > 1 or size == 1 or not self._fits(probe, 1, size):
            return False
        rng = np.random.default_rng(0)
        for tuples in self._tuples(1, size):
            alone = np.tile(tuples, size)
            company = rng.integers(len(self.chances), size=alone.shape)
            company[:, -1] = tuples[:, 0]
            found = self._weights(probe, company)[..., -1], self._weights(probe, alone)[..., 0]
            if not np.allclose(*found, rtol=1e-12, atol=0):
                return False
        return True

    def _weights(self, probe: Probe, tuples: NDArray[np.intp]) -> Floats:
        weights = self.columns.weights(probe, lambda array: np.take(array, tuples, axis=-1))
        return weights[: len(self._pairs)]

    def _combinations(self, weights: NDArray[Any], tuples: NDArray[np.intp]) -> Floats:
        """How much of each score is in the estimate of each tuple."""
        count, scores = len(tuples), len(self._scores)
        places = np.take(self._pairs, tuples, axis=1) + scores * np.arange(count)[:, None]
        sums = np.bincount(places.ravel(), weights.ravel(), count * scores)
        return np.asarray(sums.reshape(count, scores) / tuples.shape[1], np.float64)

    def _squared_lengths(self, combinations: Floats) -> Any:
        coordinates = combinations @ self._factor
        return np.einsum("...i,...i", coordinates, coordinates)

    def _fits(self, probe: Probe, size: int, columns: int) -> bool:
        work = columns * self.columns.rows(probe) + len(self._scores)
        return size * math.log(len(self.chances)) + math.log(work) <= math.log(_MOST_WORK)

    def _tuples(self, size: int, copies: int = 1) -> Iterator[NDArray[np.intp]]:
        count = len(self.chances)
        at_once = max(_WORK_AT_ONCE // (size * copies * len(self._pairs) + len(self._scores)), 1)
        digits = count ** np.arange(size)[::-1]
        for first in range(0, count**size, at_once):
            yield np.arange(first, min(first + at_once, count**size))[:, None] // digits % count
