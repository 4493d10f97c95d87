"""Collects from Gymnasium environments, which are stepped in Python."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from policygrad import trees
from policygrad.algorithms import Algorithm
from policygrad.collect.experience import (
    SEGMENT,
    AnyLearner,
    Experience,
    Learner,
    by_episode,
    segment_keys,
)
from policygrad.collect.trail import Stretch, Trail
from policygrad.envs.task import Task
from policygrad.errors import UsageError
from policygrad.hosting.board import NO_SEED
from policygrad.hosting.checked import episode_seeds
from policygrad.policies.distributions import draw_noise
from policygrad.policies.policy import Policy
from policygrad.programs import bound, program
from policygrad.spaces.actions import Actions

_PADDED_LENGTH, _COSTLY_PADDED_LENGTH = 1024, 32


class HostCollector:
    def __init__(self, task: Task, algorithm: Algorithm, seed: np.random.SeedSequence) -> None:
        self._task, self._n_steps, self._episodes = task, algorithm.n_steps, algorithm.episodes
        self._key = jax.random.key(seed.generate_state(1)[0])
        self._steps = np.zeros(algorithm.n_envs, np.int32)
        self._memory: np.ndarray | None = None
        self._started = self._longest = self._seedings = 0
        self._entropy = seed.generate_state(4)
        self._trail = Trail(
            np.full(algorithm.n_envs, NO_SEED), np.zeros(algorithm.n_envs, np.int64)
        )
        self._pool = task.open(algorithm.n_envs)
        try:
            self._restart(np.ones(algorithm.n_envs, bool))
        except BaseException:
            self.close()
            raise

    def collect(self, policy: Policy) -> Experience:
        self._key, key = _split(self._key)
        act = bound(_act, policy)
        if self._episodes is None:
            return self._segment(policy, act, key, 0, self._n_steps)

        self._started, segments = 0, []
        for number in itertools.count():
            segments.append(self._segment(policy, act, key, number, SEGMENT))
            if self._started == self._episodes and not self._steps.any():
                break
            self._refuse_overlong(self._episodes)
        if not self._pool.can_wait:  # its idle copies have begun episodes under these weights
            self._restart(np.ones(len(self._steps), bool))
        stream: Experience = jax.tree.map(lambda *parts: np.concatenate(parts), *segments)
        self._longest = max(self._longest, int(stream.step.max()) + 1)
        return by_episode(stream, self._episodes, self._padded_length(policy))

    def prepare(self, learner: Learner) -> None:
        policy, copies = learner.policy, len(self._steps)
        rows = SEGMENT if self._episodes else self._n_steps
        noise = _noise(policy.spaces.actions, _split(self._key)[1], 0, (rows, copies))
        seen = self._pool.board.view(self._pool.board.current)
        bound(_act, policy)(*seen, policy.blank_memory(copies), np.asarray(noise)[0])
        shape = (self._padded_length(policy), self._episodes) if self._episodes else (rows, copies)
        _learn(learner, self._blank(policy, shape))[1].block_until_ready()

    def advance(self, learner: AnyLearner, until: int) -> tuple[AnyLearner, np.ndarray]:
        learner, row = _learn(learner, self.collect(learner.policy))
        return learner, np.array(row)[None]

    def snapshot(self) -> Callable[[], dict[str, np.ndarray]]:
        trail, size = self._trail, self._task.spaces.actions.sample_size
        position = {
            "key": self._key,
            "steps": self._steps.copy(),
            "memory": self._memory,
            "counts": np.array([self._longest, self._seedings], np.int64),
            "view": [array.copy() for array in self._pool.board.current],
            "seeds": trail.seeds,
            "ages": trail.ages,
        }
        return lambda: trees.named(position | trail.joined(size)._asdict())

    def restore(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        failed = np.ones(len(self._steps), bool)
        if "seeds" not in arrays:  # it was compiled when it was saved
            return failed
        self._key = jax.random.wrap_key_data(jax.device_put(arrays["key"]))
        self._steps, self._memory = arrays["steps"].copy(), arrays.get("memory")
        self._longest, self._seedings = arrays["counts"].tolist()
        stretch = Stretch(*(arrays[name] for name in Stretch._fields))
        self._trail = Trail(arrays["seeds"], arrays["ages"], (stretch,), len(stretch.valid))
        if self._task.repeatable:
            view = [arrays[f"view.{place}"] for place in range(len(self._pool.board.current))]
            failed = ~self._trail.replay(self._pool, self._task.spaces, view)
        if failed.any():
            failed |= not self._pool.can_wait
            self._restart(failed)
        return failed

    def close(self) -> None:
        self._pool.close()

    def _restart(self, copies: np.ndarray) -> None:
        seeds = self._new_seeds()
        self._pool.reset({copy: int(seeds[copy]) for copy in np.flatnonzero(copies).tolist()})
        self._trail, self._steps[copies] = self._trail.seeded(copies, seeds), 0

    def _new_seeds(self) -> np.ndarray:
        self._seedings += 1
        sequence = np.random.SeedSequence(self._entropy, spawn_key=(self._seedings,))
        return np.array(episode_seeds(sequence, len(self._steps), evaluation=False))

    def _follow(self, record: Experience, offered: np.ndarray) -> None:
        """Add the rows to the trail, which begins anew for each copy that took its seed."""
        if not self._pool.can_wait:  # its copies can neither be seeded nor replayed one by one
            self._trail = self._trail.seeded(True, np.full(len(offered), NO_SEED))
            return
        taken = offered != self._pool.board.seeds
        trail = self._trail.seeded(taken, offered, -1 - record.ended.argmax(axis=0))
        self._trail = trail.extended(Stretch(record.action, record.reward, record.valid))

    def _segment(
        self, policy: Policy, act: Callable[..., Array], key: Array, number: int, rows: int
    ) -> Experience:
        board, actions = self._pool.board, policy.spaces.actions
        shape, size = (rows, len(self._steps)), actions.sample_size
        noise = np.asarray(_noise(actions, key, number, shape))
        record = self._blank(policy, shape)
        before = list(zip(jax.tree.leaves(record.seen[:2]), board.current, strict=True))
        results = [record.reward, record.terminated, record.truncated]
        results += jax.tree.leaves(record.seen_next[:2])
        shown = [board.reward, board.terminated, board.truncated, *board.successor]
        after, view = list(zip(results, shown, strict=True)), board.view(board.current)
        board.playing[:], due = True, self._trail.due()
        board.seeds[:] = offered = np.where(due, self._new_seeds() if due.any() else 0, NO_SEED)
        for t in range(rows):
            if self._episodes and not self._choose_players():
                break
            for array, current in before:
                array[t] = current
            memory = None
            if record.memory is not None:
                if self._memory is not None:
                    np.copyto(record.memory[t], self._memory, where=self._steps[:, None] > 0)
                memory = record.memory[t]
            chosen = np.asarray(act(*view, memory, noise[t]))
            record.action[t], record.log_prob[t] = chosen[:, :size], chosen[:, size]
            if memory is not None:
                self._memory = record.next_memory[t] = chosen[:, size + 1 :]
            board.post(actions.from_samples(chosen[:, :size]))
            self._pool.step()
            for array, result in after:
                array[t] = result
            record.valid[t] = valid = board.playing & board.stepped
            record.step[t] = self._steps
            if self._episodes:
                self._started += int(np.count_nonzero(valid & (self._steps == 0)))
            self._steps += valid
            self._steps[board.terminated | board.truncated] = 0
        for field in (record.reward, record.terminated, record.truncated):
            field[~record.valid] = 0
        self._follow(record, offered)
        return record

    def _choose_players(self) -> bool:
        """Copies in an episode go on, and free ones begin the batch's remaining episodes."""
        assert self._episodes is not None
        board, free = self._pool.board, self._steps == 0
        board.playing[:] = ~free | (np.cumsum(free) <= self._episodes - self._started)
        return bool(board.playing.any())

    def _refuse_overlong(self, episodes: int) -> None:
        longest = self._task.longest_episode(episodes)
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


def _act(policy: Policy, observation: Any, mask: Any, memory: Any, noise: Array) -> Array:
    """Each copy's sample, its log-probability and any memory, in one array to fetch."""
    distribution, memory = policy.actor.step(policy.inputs(observation, mask, memory))
    action = distribution.sample(noise)
    columns = action, distribution.log_prob(action)[:, None], memory
    return jnp.concatenate(jax.tree.leaves(columns), axis=1)


@jax.jit(static_argnums=(0, 3))
def _noise(actions: Actions, key: Array, segment: int, shape: tuple[int, int]) -> Array:
    return draw_noise(actions, segment_keys(key, segment)[0], shape)


@jax.jit
def _split(key: Array) -> tuple[Array, ...]:
    return tuple(jax.random.split(key))


@program
def _learn(learner: Learner, experience: Experience) -> Any:
    return learner.learn(experience)
