"""Collects from a compiled environment, and notices what it returns that is not finite."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from policygrad.algorithms.experience import Experience
from policygrad.backend import trees
from policygrad.backend.jit import jit
from policygrad.config.algorithm import Algorithm, most_steps
from policygrad.envs.spaces.actions import NOTHING_ALLOWED, Actions
from policygrad.envs.task import Task
from policygrad.errors import BadOutputError, UsageError
from policygrad.policies.policy import Policy
from policygrad.training.collect.rollouts import Copies, Rollouts

_CHECKED_FIELDS = ("observation", "mask", "reward", "next_observation")


class Fault(NamedTuple):
    """The first number from the environment that was not finite, if `value` is one."""

    value: Array
    field: Array
    copy: Array
    step: Array


class Position(NamedTuple):
    copies: Copies
    key: Array
    steps_taken: Array
    fault: Fault


class CompiledCollector:
    def __init__(
        self,
        task: Task,
        algorithm: Algorithm,
        seed: np.random.SeedSequence,
    ) -> None:
        env, limit, episodes = task.compiled, task.max_episode_steps, algorithm.episodes
        assert env is not None
        most = most_steps(task.spaces.step_bytes)
        if episodes and (limit is None or episodes * limit > most):
            raise UsageError(
                f"A batch of {episodes} whole episodes needs a time limit of at most "
                f"{most // episodes:,} steps. Set max_episode_steps."
            )
        self.rollouts = Rollouts(
            env.reset,
            env.step,
            env.observe,
            getattr(env, "action_mask", None),
            limit,
            algorithm.n_envs,
            algorithm.n_steps,
            episodes,
        )
        self._seed = seed.generate_state(1)[0]

    def centred(self, policy: Policy) -> Policy:
        return policy  # a compiled environment's numbers have 32 bits already

    def start(self, policy: Policy) -> Position:
        return _start(self.rollouts, policy, self._seed)

    def collect(self, position: Any, policy: Policy) -> tuple[Position, Experience]:
        position, experience = _collect_once(self.rollouts, position, policy)
        raise_fault(position)
        return position, experience

    def snapshot(self, position: Any) -> Callable[[], dict[str, np.ndarray]]:
        return partial(trees.named, position)

    def restore(
        self, position: Position, arrays: Mapping[str, np.ndarray]
    ) -> tuple[Position, np.ndarray]:
        """Also returns a flag for each copy that had to begin a new episode instead."""
        try:
            return trees.filled(position, arrays), np.zeros(self.rollouts.n_envs, bool)
        except trees.MismatchError:  # the environment's code has changed, and its state with it
            return position, np.ones(self.rollouts.n_envs, bool)

    def close(self) -> None:
        """It holds nothing open."""


def raise_fault(position: Position | None) -> None:
    if position is None or isinstance(position.fault.value, jax.core.Tracer):
        return
    value, field, copy, step = jax.device_get(position.fault)
    if not np.isfinite(value):
        name = _CHECKED_FIELDS[field].removeprefix("next_")
        problem = (f"{value} in its {name}",) if name != "mask" else NOTHING_ALLOWED
        raise BadOutputError(int(copy), int(step), *problem)


@jit
def _start(rollouts: Rollouts, policy: Policy, seed: np.uint32) -> Position:
    key, zero = jax.random.key(seed), jnp.zeros((), jnp.int32)
    copies = rollouts.start(policy, jax.random.fold_in(key, 2**31))
    fault = Fault(jnp.zeros((), jnp.float32), zero, zero, zero)
    return Position(copies, key, jnp.zeros(rollouts.n_envs, jnp.int32), fault)


def collect(rollouts: Rollouts, position: Position, policy: Policy) -> tuple[Position, Experience]:
    key, batch_key = jax.random.split(position.key)
    copies, stream = rollouts.stream(position.copies, policy, batch_key)
    steps_taken = position.steps_taken + jnp.sum(stream.valid, axis=0, dtype=jnp.int32)
    fault = _first_fault(stream, policy.spaces.actions, position.steps_taken)
    return Position(copies, key, steps_taken, fault), rollouts.batch(stream)


_collect_once = jit(collect)


def _first_fault(stream: Experience, actions: Actions, steps_taken: Array) -> Fault:
    def non_finite_part(field: Any) -> Array:
        total = jnp.zeros(stream.valid.shape, jnp.float32)
        for leaf in jax.tree.leaves(field):
            if leaf.size and jnp.issubdtype(leaf.dtype, jnp.floating):
                entries = leaf.reshape(*stream.valid.shape, -1).astype(jnp.float32)
                total += jnp.sum(jnp.where(jnp.isfinite(entries), 0.0, entries), axis=-1)
        return total

    if stream.mask is not None:
        stream = stream._replace(mask=jnp.where(actions.blocked(stream.mask), jnp.nan, 0.0))
    values = jnp.stack([non_finite_part(getattr(stream, name)) for name in _CHECKED_FIELDS], -1)
    values = jnp.where(stream.valid[..., None], values, 0.0)
    first = jnp.argmax(values != 0).astype(jnp.int32)
    row, copy, field = jnp.unravel_index(first, values.shape)
    return Fault(values[row, copy, field], field, copy, steps_taken[copy] + row + (field > 1))
