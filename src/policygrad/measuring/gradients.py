"""Turns the weights of many estimators into gradients, through the loss that training descends."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from numpy.typing import NDArray

from policygrad.algorithms import PRESETS
from policygrad.collect.experience import Experience
from policygrad.measuring.episodes import Episodes, padded
from policygrad.policies.policy import Actor, Policy
from policygrad.programs import program
from policygrad.training.estimate import score_norms
from policygrad.training.losses import Samples, actor_loss
from policygrad.training.rows import Rows, Spans

MOST_COORDINATES = 16_381  # a prime, so that no layer's rows fold onto each other
FEWEST_ROWS = 2**15
_CHUNK = 128


def objectives(actor: Actor, features: Array, actions: Array) -> Array:
    """What REINFORCE climbs at each step, for a weight of 1. Its gradient is the score."""
    ones = jnp.ones(len(actions), features.dtype)
    return -actor_loss(PRESETS["reinforce"], 1.0, actor, Samples(features, actions, ones, ones))[0]


def step_scores(actor: Actor, features: Array, actions: Array) -> Array:
    """One flat score in each row."""

    def score(feature: Array, action: Array) -> Array:
        gradient = jax.grad(lambda actor: objectives(actor, feature[None], action[None])[0])(actor)
        flat: Array = ravel_pytree(gradient)[0]
        return flat

    return jax.vmap(score)(features, actions)


class Gradients:
    """A large policy's gradients are folded into fewer coordinates, with random signs.

    That count sketch keeps lengths and angles to about 1%, and makes memory follow one gradient.
    """

    def __init__(self, policy: Policy, rng: np.random.Generator, *, may_fold: bool) -> None:
        self._policy, self._rows = policy, FEWEST_ROWS
        self._spans: dict[object, int] = {}
        self.parameters = sum(leaf.size for leaf in jax.tree.leaves(policy.actor))
        self.coordinates, self._signs = self.parameters, None
        self.blur = 1e-5  # the rounding of float32
        if may_fold and self.parameters > MOST_COORDINATES:
            self.coordinates, self.blur = MOST_COORDINATES, math.sqrt(2 / MOST_COORDINATES)
            self._signs = jax.device_put(rng.choice(np.array([-1, 1], np.float32), self.parameters))

    def fold(self, gradient: NDArray[np.float64]) -> NDArray[np.float64]:
        if self._signs is None:
            return gradient
        return np.asarray(_fold(gradient[None].astype(np.float32), self._signs)[0], np.float64)

    def score_norms(self, episodes: Episodes) -> NDArray[np.float64]:
        steps, spans = self._fitted(episodes.steps, episodes.firsts, "episodes")
        return np.asarray(_score_norms(self._policy, steps, *spans), np.float64)[: len(episodes)]

    def estimates(self, episodes: Episodes, weights: NDArray[Any], size: int) -> NDArray[Any]:
        """From [estimators, steps] to [batches, estimators, coordinates], in batches of `size`."""
        steps, firsts = episodes.steps, episodes.firsts[::size]
        rows = steps.observation, steps.action, (weights.T / size).astype(np.float32)
        rows, spans = self._fitted(rows, firsts, len(weights))
        return np.asarray(_estimates(self._policy, self._signs, rows, *spans))[: len(firsts)]

    def _fitted(self, rows: Any, firsts: NDArray[np.intp], use: object) -> tuple[Any, Any]:
        """Padded to sizes that only grow, since each new shape compiles a program."""
        count = len(rows[0])
        if count > self._rows:
            self._rows = 1 << (count + count // 8).bit_length()
        self._spans[use] = max(self._spans.get(use, 0), len(firsts))
        spans = firsts.astype(np.int32), np.diff(firsts, append=count).astype(np.int32)
        return padded(rows, self._rows), padded(spans, self._spans[use])


@program
def _score_norms(policy: Policy, steps: Experience, firsts: Array, lengths: Array) -> Array:
    return score_norms(policy, steps, Spans(firsts, lengths))


@program
def _estimates(
    policy: Policy, signs: Array | None, steps: tuple[Array, ...], firsts: Array, lengths: Array
) -> Array:
    def weighted_scores(rows: Rows) -> Any:
        observations, actions, weights = rows.take(steps)
        weights = jnp.where(rows.mask()[None], weights.T, 0.0)
        features = policy.features(observations)
        # The loss is linear in the weights, so one forward pass serves every estimator.
        _, pull_back = jax.vjp(lambda actor: objectives(actor, features, actions), policy.actor)
        return jax.vmap(pull_back)(weights)

    def finish(gradients: Any) -> Array:
        flat: Array = jax.vmap(lambda gradient: ravel_pytree(gradient)[0])(gradients)
        return flat if signs is None else _fold(flat, signs)

    return Spans(firsts, lengths).map_sums(weighted_scores, finish, _CHUNK)


def _fold(gradients: Any, signs: Array) -> Array:
    signed = jnp.pad(gradients * signs[None], ((0, 0), (0, -signs.size % MOST_COORDINATES)))
    return signed.reshape(len(gradients), -1, MOST_COORDINATES).sum(axis=1)
