"""What a loss is taken over: single steps, or under a memory, windows of consecutive steps."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from policygrad.algorithms.experience import Experience
from policygrad.policies.distributions import Distribution
from policygrad.policies.encoders import Inputs
from policygrad.policies.policy import Actor, Policy


class Samples(NamedTuple):
    """Arrays of shape [samples, ...], or for windows, [samples, steps, ...]."""

    inputs: Inputs
    action: Array
    old_log_prob: Array
    advantage: Any
    """What the estimator gives: the factor of each step's ∇log π."""
    target: Any = None
    """What the critic should predict."""
    starts: Array | None = None
    """Where an episode begins within a window."""
    valid: Array | None = None

    @staticmethod
    def of(policy: Policy, flat: Experience, advantage: Any) -> "Samples":
        return Samples(policy.inputs(*flat.seen), flat.action, flat.log_prob, advantage)

    def in_windows(self, rows: Array, starts: Array, valid: Array) -> "Samples":
        """These steps regrouped as `rows`. A window keeps only its first step's memory."""
        steps = self._replace(inputs=self.inputs._replace(memory=None), starts=starts)
        windows: Samples = jax.tree.map(lambda array: array[rows], steps)
        assert self.inputs.memory is not None
        inputs = windows.inputs._replace(memory=self.inputs.memory[rows[:, 0]])
        return windows._replace(inputs=inputs, valid=valid)

    def distribution(self, actor: Actor) -> Distribution:
        return actor(self.inputs) if self.starts is None else actor.replay(self.inputs, self.starts)

    def total(self, terms: Array) -> Array:
        """Each sample's sum over its steps, which lie on the last axis."""
        if self.valid is None:
            return terms
        return jnp.sum(terms, axis=-1, where=jnp.broadcast_to(self.valid, terms.shape))


def for_policy(steps: Samples, experience: Experience, window: int) -> tuple[Samples, Array]:
    """The policy's samples, and which of them hold a valid step, in rows and columns.

    A policy with a memory is differentiated through windows of that many steps.
    """
    if experience.memory is None:
        return steps, experience.valid
    length, columns = experience.valid.shape
    times = jnp.arange(-(-length // window) * window).reshape(-1, 1, window)
    rows = jnp.minimum(times, length - 1) * columns + jnp.arange(columns)[None, :, None]
    valid = (times < length) & experience.valid.ravel()[rows]
    starts = experience.step.ravel() == 0
    windows = steps.in_windows(rows.reshape(-1, window), starts, valid.reshape(-1, window))
    return windows, valid.any(axis=-1)
