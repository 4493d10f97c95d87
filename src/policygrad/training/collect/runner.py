"""Steps this process's copies of a Gymnasium environment, and records what they do."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from policygrad.algorithms.experience import Experience
from policygrad.envs.host.buffers import Pool, Start
from policygrad.policies.policy import Policy


class Places(NamedTuple):
    """Where the copies stand. Each array has a row for each."""

    steps: np.ndarray
    memory: np.ndarray | None
    view: list[np.ndarray]
    generators: np.ndarray
    """Their state when each copy's episode began."""


class EnvRunner:
    def __init__(self, pool: Pool) -> None:
        self.pool, self.steps = pool, np.zeros(len(pool.buffers.playing), np.int32)
        self.memory: np.ndarray | None = None
        self.to_begin: int | None = None
        """Episodes, if only so many are wanted."""

    def places(self) -> Places:
        buffers = self.pool.buffers
        view = [array.copy() for array in buffers.current]
        return Places(self.steps.copy(), self.memory, view, buffers.generators.copy())

    def restart(self, starts: Mapping[int, Start]) -> None:
        self.pool.reset(starts)
        self.steps[list(starts)] = 0

    def play(self, policy: Policy, choose: Callable[..., Array], noise: np.ndarray) -> Experience:
        """A row for each of the noise's."""
        buffers, actions = self.pool.buffers, policy.spaces.actions
        record, size = self.blank(policy, noise.shape[:2]), actions.sample_size
        current, successor = policy.narrowed(buffers.current), policy.narrowed(buffers.successor)
        before = list(zip(jax.tree.leaves(record.seen[:2]), current.arrays, strict=True))
        results = [record.reward, record.terminated, record.truncated, record.report]
        results += jax.tree.leaves(record.seen_next[:2])
        shown = [
            buffers.reward,
            buffers.terminated,
            buffers.truncated,
            buffers.report,
            *successor.arrays,
        ]
        after, view = list(zip(results, shown, strict=True)), buffers.view(current.arrays)
        buffers.playing[:] = True
        for t, draws in enumerate(noise):
            if self.to_begin is not None and not self._choose_players(self.to_begin):
                break
            current.refresh()
            for array, now in before:
                array[t] = now
            memory = None
            if record.memory is not None:
                if self.memory is not None:
                    np.copyto(record.memory[t], self.memory, where=self.steps[:, None] > 0)
                memory = record.memory[t]
            chosen = np.asarray(choose(*view, memory, draws))
            record.action[t], record.log_prob[t] = chosen[:, :size], chosen[:, size]
            if memory is not None:
                self.memory = record.next_memory[t] = chosen[:, size + 1 :]
            buffers.post(actions.from_samples(chosen[:, :size]))
            self.pool.step()
            successor.refresh()
            for array, result in after:
                array[t] = result
            record.valid[t] = valid = buffers.playing & buffers.stepped
            record.step[t] = self.steps
            if self.to_begin is not None:
                self.to_begin -= int(np.count_nonzero(valid & (self.steps == 0)))
            self.steps += valid
            self.steps[buffers.terminated | buffers.truncated] = 0
        for field in (record.reward, record.terminated, record.truncated):
            field[~record.valid] = 0
        return record

    def blank(self, policy: Policy, shape: tuple[int, ...]) -> Experience:
        def zeros(dtype: Any, *trailing: Any) -> np.ndarray:
            return np.zeros((*shape, *trailing), dtype)

        def seen() -> tuple[Any, Any, Any]:
            buffers, size = self.pool.buffers, policy.actor.network.memory_size
            shown = policy.narrowed(buffers.current).arrays
            arrays = [zeros(array.dtype, *array.shape[1:]) for array in shown]
            return *buffers.view(arrays), zeros(np.float32, size) if size else None

        (observation, mask, memory), (next_observation, next_mask, next_memory) = seen(), seen()
        return Experience(
            observation=observation,
            action=zeros(np.float32, policy.spaces.actions.sample_size),
            log_prob=zeros(np.float32),
            reward=zeros(np.float32),
            terminated=zeros(bool),
            truncated=zeros(bool),
            next_observation=next_observation,
            step=zeros(np.int32),
            valid=zeros(bool),
            mask=mask,
            next_mask=next_mask,
            memory=memory,
            next_memory=next_memory,
            report=zeros(np.float32, 2),
        )

    def _choose_players(self, to_begin: int) -> bool:
        """Copies in an episode go on, and free ones begin the batch's remaining episodes."""
        buffers, free = self.pool.buffers, self.steps == 0
        buffers.playing[:] = ~free | (np.cumsum(free) <= to_begin)
        return bool(buffers.playing.any())


def act(policy: Policy, observation: Any, mask: Any, memory: Any, noise: Array) -> Array:
    """Each copy's sample, its log-probability and any memory, in one array to fetch."""
    distribution, memory = policy.actor.step(policy.inputs(observation, mask, memory))
    action = distribution.sample(noise)
    columns = action, distribution.log_prob(action)[:, None], memory
    return jnp.concatenate(jax.tree.leaves(columns), axis=1)
