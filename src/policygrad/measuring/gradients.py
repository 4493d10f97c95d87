"""Turns the weights of many estimators into gradients, through the loss that training descends."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from numpy.typing import NDArray

from policygrad.algorithms.estimate import score_norms
from policygrad.algorithms.experience import Experience
from policygrad.algorithms.losses import PolicyLoss
from policygrad.algorithms.rows import Rows, Spans
from policygrad.algorithms.samples import Samples
from policygrad.backend.compiler import product
from policygrad.backend.jit import jit
from policygrad.measuring.episodes import Episodes, padded, rows_at_once
from policygrad.measuring.sketch import FOLDING_BLUR, MOST_COORDINATES, fold
from policygrad.measuring.tallies import ROUNDING_BLUR
from policygrad.policies.policy import Actor, Policy

_CHUNK, _EPISODES_IN_A_CHUNK = 128, 8
_FEW_PARAMETERS, _MANY_ESTIMATORS = 2**13, 8  # a chunk's scores then fit in the cache, and repay it


def objectives(actor: Actor, samples: Samples) -> Array:
    """What REINFORCE climbs, for each sample."""
    return -PolicyLoss()(actor, samples)[0]


class Gradients:
    """The gradients of a policy for an environment. A large policy's are folded."""

    def __init__(self, policy: Policy, rng: np.random.Generator, *, may_fold: bool) -> None:
        self._policy, self._rows = policy, rows_at_once(policy)
        self._sizes: dict[object, int] = {}
        self.parameters = sum(leaf.size for leaf in jax.tree.leaves(policy.actor))
        self.coordinates, self._signs = self.parameters, None
        self.blur = ROUNDING_BLUR
        if may_fold and self.parameters > MOST_COORDINATES:
            self.coordinates, self.blur = MOST_COORDINATES, FOLDING_BLUR
            self._signs = jax.device_put(rng.choice(np.array([-1, 1], np.float32), self.parameters))

    def fold(self, gradient: NDArray[np.float64]) -> NDArray[np.float64]:
        if self._signs is None:
            return gradient
        return np.asarray(fold(gradient * np.asarray(self._signs), MOST_COORDINATES))

    def score_norms(self, episodes: Episodes) -> NDArray[np.float64]:
        norms = _score_norms(self._policy, self._block(episodes, None, 1))
        return np.asarray(norms, np.float64)[: len(episodes)]

    def estimates(self, episodes: Episodes, weights: NDArray[Any], size: int) -> NDArray[Any]:
        """From [estimators, steps] to [batches, estimators, coordinates], in batches of `size`."""
        block = self._block(episodes, (weights.T / size).astype(np.float32), size)
        return np.asarray(_estimates(self._policy, self._signs, block))[: len(episodes) // size]

    def _block(self, episodes: Episodes, weights: Any, size: int) -> "_Block":
        """Padded to sizes that only grow, since each new shape compiles a program."""
        steps = episodes.steps._replace(next_observation=None, next_mask=None, next_memory=None)
        if (count := len(steps.step)) > self._rows:
            self._rows = 1 << (count + count // 8).bit_length()
        firsts, windows = episodes.firsts, None
        if steps.memory is not None:  # a sample is then a whole episode
            longest = self._grown("length", 1 << int(episodes.lengths.max() - 1).bit_length())
            times = np.arange(longest, dtype=np.int32)[None]
            valid = times < episodes.lengths[:, None]
            windows = (np.where(valid, firsts[:, None] + times, 0).astype(np.int32), valid)
            windows = padded(windows, self._grown(("episodes", size), len(firsts)))
            firsts, count = np.arange(len(firsts)), len(firsts)
        spans = np.array([firsts[::size], np.diff(firsts[::size], append=count)], np.int32)
        starts, lengths = padded(tuple(spans), self._grown(("spans", size), spans.shape[1]))
        return _Block(
            padded(steps, self._rows), padded(weights, self._rows), starts, lengths, windows
        )

    def _grown(self, name: object, size: int) -> int:
        self._sizes[name] = max(self._sizes.get(name, 0), size)
        return self._sizes[name]


class _Block(NamedTuple):
    steps: Experience
    weights: Any
    firsts: Array
    lengths: Array
    windows: Any
    """Under a memory: each episode's rows, and which of those are its own."""

    def samples(self, policy: Policy) -> Samples:
        samples = Samples.of(policy, self.steps, self.weights)
        if self.windows is None:
            return samples
        return samples.in_windows(self.windows[0], self.steps.step == 0, self.windows[1])


@jit
def _score_norms(policy: Policy, block: _Block) -> Array:
    return score_norms(policy.actor, block.samples(policy), Spans(block.firsts, block.lengths))


@jit
def _estimates(policy: Policy, signs: Array | None, block: _Block) -> Array:
    samples = block.samples(policy)

    def total(actor: Actor, chunk: Samples, weights: Array, mask: Array | None) -> Array:
        return jnp.sum(objectives(actor, chunk._replace(advantage=weights)), where=mask)

    def by_estimator(rows: Rows) -> Any:
        """The forward pass does not depend on the weights, so one serves every estimator."""
        chunk: Samples = rows.take(samples)
        gradient = partial(jax.grad(total), policy.actor, chunk, mask=rows.mask())
        return jax.vmap(gradient, in_axes=-1)(chunk.advantage)

    def by_step(rows: Rows) -> Any:
        """Nor does a step's score, so one product can weigh the scores for every estimator."""
        chunk: Samples = rows.take(samples)
        score = partial(jax.grad(total), policy.actor, weights=jnp.ones(1), mask=None)
        scores = jax.vmap(score)(jax.tree.map(lambda array: array[:, None], chunk))
        weights = jnp.where(rows.mask()[None], chunk.advantage.T, 0.0)
        return jax.tree.map(lambda each: product(weights, each.reshape(len(each), -1)), scores)

    def finish(gradients: Any) -> Array:
        flat: Array = jax.vmap(lambda gradient: ravel_pytree(gradient)[0])(gradients)
        return flat if signs is None else fold(flat * signs[None], MOST_COORDINATES)

    spans, parameters = Spans(block.firsts, block.lengths), ravel_pytree(policy.actor)[0].size
    if block.windows is not None:
        return spans.map_sums(by_estimator, finish, _EPISODES_IN_A_CHUNK)
    if parameters <= _FEW_PARAMETERS and block.weights.shape[1] >= _MANY_ESTIMATORS:
        return spans.map_sums(by_step, finish, _CHUNK // 2)
    return spans.map_sums(by_estimator, finish, _CHUNK)
