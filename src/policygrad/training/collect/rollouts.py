"""Steps the copies of a compiled environment, as pure JAX functions."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from policygrad.algorithms.experience import SEGMENT, Experience, by_episode, segment_keys
from policygrad.backend import collectives
from policygrad.backend.compiler import on_cpu
from policygrad.envs.protocol import view_of
from policygrad.errors import UsageError
from policygrad.policies.distributions import draw_noise
from policygrad.policies.policy import Policy

_LARGEST_CONSTANT = 2**14
_FEW_COPIES = 8


class Copies(NamedTuple):
    state: Any
    step: Array
    """Steps since each copy's episode began."""
    memory: Array | None


class Rollouts(eqx.Module):
    """The environment's copies, and how to take a batch from them."""

    reset: Callable[..., Any] = eqx.field(static=True)
    step: Callable[..., Any] = eqx.field(static=True)
    observe: Callable[..., Any] = eqx.field(static=True)
    action_mask: Callable[..., Any] | None = eqx.field(static=True)
    limit: int | None = eqx.field(static=True)
    n_envs: int = eqx.field(static=True)
    n_steps: int = eqx.field(static=True)
    episodes: int | None = eqx.field(static=True)

    def start(self, policy: Policy, key: Array) -> Copies:
        state = jax.vmap(self.reset)(jax.random.split(key, self.n_envs))
        return Copies(
            state,
            jnp.zeros(self.n_envs, jnp.int32),
            jax.tree.map(jnp.asarray, policy.blank_memory(self.n_envs)),
        )

    def scan(
        self, copies: Copies, policy: Policy, keys: Array, rows: int
    ) -> tuple[Copies, Experience]:
        """Step every copy `rows` times, resetting those that end."""
        shape, actions = (rows, self.n_envs), policy.spaces.actions
        view = jax.vmap(
            partial(view_of, policy.spaces, self.observe, self.action_mask, centre=policy.centred)
        )
        # Random draws cost far less in bulk than inside the loop.
        noise = draw_noise(actions, keys[0], shape)
        fresh_states = jax.vmap(jax.vmap(self.reset))(jax.random.split(keys[1], shape))
        step_keys = jax.random.split(keys[2], shape)

        def one_step(copies: Copies, draws: tuple[Any, ...]) -> tuple[Copies, tuple[Any, ...]]:
            noise, fresh_state, step_key = draws
            inputs = policy.inputs(*view(copies.state), copies.memory)
            distribution, memory = policy.actor.step(inputs)
            action = distribution.sample(noise)
            state, reward, terminated = jax.vmap(self._checked_step)(
                copies.state, actions.join(actions.from_samples(action)), step_key
            )
            ended = terminated | self._out_of_time(copies.step)
            going_on = Copies(state, copies.step + 1, memory)
            fresh = jax.tree.map(jnp.zeros_like, going_on)._replace(state=fresh_state)
            after = jax.tree.map(partial(_select, ended), fresh, going_on)
            return after, (copies, distribution, action, reward, terminated, state, memory)

        # With few copies, the loop itself is much of a step.
        unroll = 1 + (self.n_envs < _FEW_COPIES) if on_cpu() else 4
        devices = max(
            collectives.shards(), collectives.devices_for(rows * self.n_envs, policy.actor)
        )
        devices = 1 if self.n_envs % devices else devices
        draws = collectives.shard((noise, fresh_states, step_keys), 1, devices)
        copies, steps = jax.lax.scan(
            one_step, collectives.shard(copies, 0, devices), draws, unroll=unroll
        )
        last, steps = collectives.all_gather(
            (jax.tree.map(lambda x: x[None], copies), steps), 1, devices
        )
        copies = jax.tree.map(lambda x: x[0], last)
        before, distribution, action, reward, terminated, state, memory = steps
        observation, mask = jax.vmap(view)(before.state)
        next_observation, next_mask = jax.vmap(view)(state)
        valid = jnp.ones(shape, bool)
        if valid.size > _LARGEST_CONSTANT:  # XLA would work through it while compiling
            valid = jax.lax.optimization_barrier(valid)
        return copies, Experience(
            observation=observation,
            action=action,
            log_prob=distribution.log_prob(action),
            reward=reward,
            terminated=terminated,
            truncated=self._out_of_time(before.step),
            next_observation=next_observation,
            step=before.step,
            valid=valid,
            mask=mask,
            next_mask=next_mask,
            memory=before.memory,
            next_memory=memory,
        )

    def stream(self, copies: Copies, policy: Policy, key: Array) -> tuple[Copies, Experience]:
        """One batch, with a column for each copy."""
        if self.episodes is None:
            return self.scan(copies, policy, segment_keys(key, 0), self.n_steps)
        stream = self._whole_episodes(copies, policy, key)
        return self.start(policy, jax.random.fold_in(key, 2**31)), stream

    def batch(self, stream: Experience) -> Experience:
        if self.episodes is None or self.limit is None:
            return stream
        return by_episode(stream, self.episodes, self.limit)

    def _whole_episodes(self, copies: Copies, policy: Policy, key: Array) -> Experience:
        """Run until the first episodes to start have all ended. Later ones are not valid."""
        assert self.limit is not None
        assert self.episodes is not None
        episodes = self.episodes
        most_rows = math.ceil(episodes / self.n_envs) * self.limit

        def segment(copies: Copies, number: Array | int) -> tuple[Copies, Experience]:
            return self.scan(copies, policy, segment_keys(key, number), SEGMENT)

        def extend(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            finished, started, busy, number, copies, stream = carry
            copies, rows = segment(copies, number)
            starts = rows.step == 0
            rank = started + jnp.cumsum(starts.ravel(), dtype=jnp.int32).reshape(starts.shape)
            valid = busy[None] & (jnp.cumsum(starts & (rank > episodes), axis=0) == 0)
            stream = jax.tree.map(
                lambda whole, part: jax.lax.dynamic_update_slice_in_dim(
                    whole, part, number * SEGMENT, 0
                ),
                stream,
                rows._replace(valid=valid),
            )
            finished += jnp.sum(valid & rows.ended, dtype=jnp.int32)
            return finished, rank[-1, -1], valid[-1], number + 1, copies, stream

        empty = jax.tree.map(
            lambda rows: jnp.zeros((most_rows + SEGMENT, *rows.shape[1:]), rows.dtype),
            jax.eval_shape(segment, copies, 0)[1],
        )
        start = (0, 0, jnp.ones(self.n_envs, bool), 0, copies, empty)
        stream: Experience = jax.lax.while_loop(lambda at: at[0] < episodes, extend, start)[-1]
        return stream

    def _checked_step(self, state: Any, action: Any, key: Array) -> tuple[Any, Array, Array]:
        result = self.step(state, action, key)
        if len(result) != 3 or any(part is None or jnp.size(part) != 1 for part in result[1:]):
            raise UsageError(
                "A compiled environment's step must return the state, one number as the reward, "
                "and one flag for termination."
            )
        reward, terminated = jnp.asarray(result[1], jnp.float32), jnp.asarray(result[2], bool)
        return result[0], reward.reshape(()), terminated.reshape(())

    def _out_of_time(self, step: Array) -> Array:
        return step + 1 >= self.limit if self.limit else jnp.zeros(step.shape, bool)


def _select(flags: Array, chosen: Array, other: Array) -> Array:
    return jax.vmap(jnp.where)(flags, chosen, other)
