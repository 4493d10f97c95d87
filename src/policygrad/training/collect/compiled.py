"""Collects from a compiled environment: many rollouts and updates run as one program."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from policygrad.algorithms.experience import AnyLearner, Experience, Learner
from policygrad.backend import trees
from policygrad.backend.jit import jit
from policygrad.config.algorithm import Algorithm, most_steps
from policygrad.envs.spaces.actions import NOTHING_ALLOWED, Actions
from policygrad.envs.task import Task
from policygrad.errors import BadOutputError, UsageError
from policygrad.policies.policy import Policy
from policygrad.training.collect.convoy import Seat
from policygrad.training.collect.rollouts import Copies, Rollouts

_MOST_UPDATES_A_CALL = 512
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
        seat: Seat | None = None,
    ) -> None:
        env, limit, episodes = task.compiled, task.max_episode_steps, algorithm.episodes
        assert env is not None
        most = most_steps(task.spaces.observations.nbytes)
        if episodes and (limit is None or episodes * limit > most):
            raise UsageError(
                f"A batch of {episodes} whole episodes needs a time limit of at most "
                f"{most // episodes:,} steps. Set max_episode_steps."
            )
        self._rollouts = Rollouts(
            env.reset,
            env.step,
            env.observe,
            getattr(env, "action_mask", None),
            limit,
            algorithm.n_envs,
            algorithm.n_steps,
            episodes,
        )
        self._seed, self._seat = seed.generate_state(1)[0], seat
        self._position: Position | None = None

    def centred(self, policy: Policy) -> Policy:
        return policy  # a compiled environment's numbers have 32 bits already

    def collect(self, policy: Policy) -> Experience:
        self._position, experience = _collect_once(self._rollouts, self._place(policy), policy)
        self._raise_fault()
        return experience

    def prepare(self, learner: Learner) -> None:
        self.advance(learner, until=0)

    def advance(self, learner: AnyLearner, until: int) -> tuple[AnyLearner, np.ndarray]:
        state = self._rollouts, self._place(learner.policy), learner
        if self._seat:
            answer = self._seat.convoy.call(self._seat.number, _advance, state, until)
        else:
            answer = _advance_alone(state, np.int32(until))
        (_, self._position, learner), (metrics, updates) = answer
        self._raise_fault()
        return learner, np.asarray(metrics)[: int(updates)].copy()

    def snapshot(self) -> Callable[[], dict[str, np.ndarray]]:
        return partial(trees.named, self._position)

    def restore(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        try:
            self._position = trees.filled(self._position, arrays)
        except trees.MismatchError:  # the environment's code has changed, and its state with it
            return np.ones(self._rollouts.n_envs, bool)
        return np.zeros(self._rollouts.n_envs, bool)

    def close(self) -> None:
        pass

    def _place(self, policy: Policy) -> Position:
        return self._position or _start(self._rollouts, policy, self._seed)

    def _raise_fault(self) -> None:
        assert self._position is not None
        value, field, copy, step = jax.device_get(self._position.fault)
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


def _collect(rollouts: Rollouts, position: Position, policy: Policy) -> tuple[Position, Experience]:
    key, batch_key = jax.random.split(position.key)
    copies, stream = rollouts.stream(position.copies, policy, batch_key)
    steps_taken = position.steps_taken + jnp.sum(stream.valid, axis=0, dtype=jnp.int32)
    fault = _first_fault(stream, policy.spaces.actions, position.steps_taken)
    return Position(copies, key, steps_taken, fault), rollouts.batch(stream)


_collect_once = jit(_collect)


def _advance(state: tuple[Rollouts, Position, Learner], until: np.int32) -> Any:
    rollouts, position, learner = state

    def unfinished(carry: tuple[Any, ...]) -> Any:
        position, learner, _, updates = carry
        healthy = learner.finite & jnp.isfinite(position.fault.value)
        return healthy & (learner.steps < until) & (updates < _MOST_UPDATES_A_CALL)

    def iterate(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        position, learner, metrics, updates = carry
        position, experience = _collect(rollouts, position, learner.policy)
        learner, row = learner.learn(experience, full=rollouts.episodes is None)
        return position, learner, metrics.at[updates].set(row), updates + 1

    metrics = jnp.zeros((_MOST_UPDATES_A_CALL, learner.metric_count), jnp.float32)
    *state_now, metrics, updates = jax.lax.while_loop(
        unfinished, iterate, (position, learner, metrics, 0)
    )
    return (rollouts, *state_now), (metrics, updates)


_advance_alone = jit(_advance)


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
