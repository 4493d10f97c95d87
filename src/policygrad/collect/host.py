"""Collects from Gymnasium environments, which are stepped in Python."""

import itertools
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from policygrad.algorithms import Algorithm, most_steps
from policygrad.collect.experience import (
    SEGMENT,
    AnyLearner,
    Experience,
    Learner,
    by_episode,
    segment_keys,
)
from policygrad.envs.task import LONGEST_EPISODE, Task
from policygrad.errors import UsageError
from policygrad.hosting.checked import episode_seeds
from policygrad.policies.distributions import draw_noise
from policygrad.policies.policy import Policy
from policygrad.programs import program
from policygrad.spaces.actions import Actions

Act: TypeAlias = Callable[[Any, Any, Any, np.ndarray], Array]

_PADDED_LENGTH, _COSTLY_PADDED_LENGTH = 1024, 32


class HostCollector:
    def __init__(self, task: Task, algorithm: Algorithm, seed: np.random.SeedSequence) -> None:
        self._task, self._n_steps, self._episodes = task, algorithm.n_steps, algorithm.episodes
        self._key = jax.random.key(seed.generate_state(1)[0])
        self._steps = np.zeros(algorithm.n_envs, np.int32)
        self._memory: np.ndarray | None = None
        self._started = self._longest = 0
        self._pool = task.open(algorithm.n_envs)
        try:
            self._pool.reset(episode_seeds(seed, algorithm.n_envs, evaluation=False))
        except BaseException:
            self.close()
            raise

    def collect(self, policy: Policy) -> Experience:
        self._key, key = _split(self._key)
        if self._episodes is None:
            return self._segment(policy, key, 0, self._n_steps)

        self._started, segments = 0, []
        for number in itertools.count():
            segments.append(self._segment(policy, key, number, SEGMENT))
            if self._started == self._episodes and not self._steps.any():
                break
            self._refuse_overlong(self._episodes)
        if not self._pool.can_wait:  # its idle copies have begun episodes under these weights
            self._pool.reset([None] * len(self._steps))
        stream: Experience = jax.tree.map(lambda *parts: np.concatenate(parts), *segments)
        self._longest = max(self._longest, int(stream.step.max()) + 1)
        return by_episode(stream, self._episodes, self._padded_length(policy))

    def prepare(self, learner: Learner) -> None:
        policy, copies = learner.policy, len(self._steps)
        rows = SEGMENT if self._episodes else self._n_steps
        noise = _noise(policy.spaces.actions, _split(self._key)[1], 0, (rows, copies))
        seen = self._pool.board.view(self._pool.board.current)
        _acting(policy)(*seen, policy.blank_memory(copies), np.asarray(noise)[0])
        shape = (self._padded_length(policy), self._episodes) if self._episodes else (rows, copies)
        _learn(learner, self._blank(policy, shape))[1].block_until_ready()

    def advance(self, learner: AnyLearner, until: int) -> tuple[AnyLearner, np.ndarray]:
        learner, row = _learn(learner, self.collect(learner.policy))
        return learner, np.array(row)[None]

    def close(self) -> None:
        self._pool.close()

    def _segment(self, policy: Policy, key: Array, number: int, rows: int) -> Experience:
        board, actions, act = self._pool.board, policy.spaces.actions, _acting(policy)
        shape, size = (rows, len(self._steps)), actions.sample_size
        noise = np.asarray(_noise(actions, key, number, shape))
        record = self._blank(policy, shape)
        seen = jax.tree.leaves((record.observation, record.mask))
        results = [record.reward, record.terminated, record.truncated]
        results += jax.tree.leaves((record.next_observation, record.next_mask))
        shown = [board.reward, board.terminated, board.truncated, *board.successor]
        board.playing[:] = True
        for t in range(rows):
            if self._episodes and not self._choose_players():
                break
            for array, current in zip(seen, board.current, strict=True):
                array[t] = current
            memory = None
            if record.memory is not None:
                if self._memory is not None:
                    np.copyto(record.memory[t], self._memory, where=self._steps[:, None] > 0)
                memory = record.memory[t]
            chosen = np.asarray(act(*board.view([array[t] for array in seen]), memory, noise[t]))
            record.action[t], record.log_prob[t] = chosen[:, :size], chosen[:, size]
            if memory is not None:
                self._memory = record.next_memory[t] = chosen[:, size + 1 :]
            board.post(actions.from_samples(chosen[:, :size]))
            self._pool.step()
            for array, result in zip(results, shown, strict=True):
                array[t] = result
            record.valid[t] = valid = board.playing & board.stepped
            record.step[t] = self._steps
            if self._episodes:
                self._started += int(np.count_nonzero(valid & (self._steps == 0)))
            self._steps += valid
            self._steps[board.terminated | board.truncated] = 0
        for field in (record.reward, record.terminated, record.truncated):
            field[~record.valid] = 0
        return record

    def _choose_players(self) -> bool:
        """Copies in an episode go on, and free ones begin the batch's remaining episodes."""
        assert self._episodes is not None
        board, free = self._pool.board, self._steps == 0
        board.playing[:] = ~free | (np.cumsum(free) <= self._episodes - self._started)
        return bool(board.playing.any())

    def _refuse_overlong(self, episodes: int) -> None:
        steps = most_steps(self._task.spaces.observations.nbytes)
        longest = min(steps // episodes, self._task.max_episode_steps or LONGEST_EPISODE)
        if self._steps.max() > longest:
            raise UsageError(
                f"An episode has not ended after {longest:,} steps, and this algorithm keeps "
                f"{episodes} whole ones. Set max_episode_steps to that or less."
            )

    def _padded_length(self, policy: Policy) -> int:
        """Each new length compiles the update again, so it only grows, and by doubling."""
        costly = policy.grouping.images or policy.actor.network.memory_size
        length = _COSTLY_PADDED_LENGTH if costly else _PADDED_LENGTH
        while length < self._longest:
            length *= 2
        return max(min(length, self._task.max_episode_steps or length), self._longest)

    def _blank(self, policy: Policy, shape: tuple[int, int]) -> Experience:
        def zeros(dtype: Any, *trailing: Any) -> np.ndarray:
            return np.zeros((*shape, *trailing), dtype)

        def seen() -> tuple[Any, Any, Any]:
            board, size = self._pool.board, policy.actor.network.memory_size
            arrays = [zeros(array.dtype, *array.shape[1:]) for array in board.current]
            return *board.view(arrays), zeros(np.float32, size) if size else None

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
        )


def _acting(policy: Policy) -> Act:
    # Taking the policy apart costs as much as running it, so do that once and not at each step.
    leaves, structure = jax.tree.flatten(policy)
    compiled = _act_for(structure)
    return lambda *inputs: compiled(leaves, *inputs)


@lru_cache(8)
def _act_for(structure: Any) -> Callable[..., Array]:
    @jax.jit
    def act(leaves: list[Array], observation: Any, mask: Any, memory: Any, noise: Array) -> Array:
        """Each copy's sample, its log-probability and any memory, in one array to fetch."""
        policy = jax.tree.unflatten(structure, leaves)
        distribution, memory = policy.actor.step(policy.inputs(observation, mask, memory))
        action = distribution.sample(noise)
        columns = action, distribution.log_prob(action)[:, None], memory
        return jnp.concatenate(jax.tree.leaves(columns), axis=1)

    return act


@jax.jit(static_argnums=(0, 3))
def _noise(actions: Actions, key: Array, segment: int, shape: tuple[int, int]) -> Array:
    return draw_noise(actions, segment_keys(key, segment)[0], shape)


@jax.jit
def _split(key: Array) -> tuple[Array, ...]:
    return tuple(jax.random.split(key))


@program
def _learn(learner: Learner, experience: Experience) -> Any:
    return learner.learn(experience)
