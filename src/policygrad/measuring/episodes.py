"""Whole episodes of a frozen policy, kept end to end so that no network runs on padding."""

import dataclasses
from functools import cached_property
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from policygrad.algorithms.experience import Experience
from policygrad.config.algorithm import PRESETS
from policygrad.envs.task import Task
from policygrad.errors import UsageError
from policygrad.policies.policy import Policy
from policygrad.training.collect import make_collector


class Episodes:
    def __init__(self, steps: Experience) -> None:
        self.steps = steps
        """One row for each step, episode after episode."""
        self.firsts = np.flatnonzero(steps.step == 0)
        self.lengths = np.diff(self.firsts, append=len(steps.step))

    def __len__(self) -> int:
        return len(self.firsts)

    @cached_property
    def _places(self) -> NDArray[np.intp]:
        numbers = np.repeat(np.arange(len(self)), self.lengths)
        return np.asarray(self.steps.step.astype(np.intp) * len(self) + numbers)

    def to_columns(self, per_step: NDArray[Any], rows: int | None = None) -> NDArray[Any]:
        """[steps] to [T, episodes], padded with zeros. Real numbers become float64."""
        dtype = np.float64 if per_step.dtype.kind == "f" else per_step.dtype
        columns = np.zeros((rows or self.lengths.max()) * len(self), dtype)
        columns[self._places] = per_step
        return columns.reshape(-1, len(self))

    def from_columns(self, columns: NDArray[Any]) -> NDArray[Any]:
        return np.take(columns, self._places)

    def returns(self, gamma: float) -> NDArray[np.float64]:
        discounted = gamma ** self.steps.step.astype(np.float64) * self.steps.reward
        return np.asarray(np.add.reduceat(discounted, self.firsts))


class Sampler:
    """Hands out episodes in the order in which they began, so that short ones get no favour."""

    def __init__(
        self, task: Task, policy: Policy, seed: np.random.SeedSequence, *, centre: bool = False
    ) -> None:
        """With `centre`, an untrained policy takes its origin from the first observation."""
        copies = 128 if task.compiled else task.source.copies or 16
        rows = 64 if task.compiled else max(32, 256 // copies)
        shape = dataclasses.replace(PRESETS["a2c"], n_envs=copies, n_steps=rows)
        self._task, self._collector = task, make_collector(task, shape, seed)
        self.policy = self._collector.centred(policy) if centre else policy
        self._position: Any = self._collector.start(self.policy)
        self._pending: list[tuple[Experience, NDArray[np.intp]]] = []
        self._playing = np.full((1, copies), -1)
        self._started = self._finished = self._taken = 0

    def take(self, count: int) -> Episodes:
        self._taken += count
        while self._finished < self._taken:
            self._play()
        steps, numbers = jax.tree.map(lambda *parts: np.concatenate(parts), *self._pending)
        order = np.argsort(numbers, kind="stable")
        wanted, later = np.split(order, [np.count_nonzero(numbers < self._taken)])
        self._pending = [(_rows(steps, later), numbers[later])]
        return Episodes(_rows(steps, wanted))

    def close(self) -> None:
        self._collector.close()

    def _play(self) -> None:
        self._position, batch = self._collector.collect(self._position, self.policy)
        stream: Experience = jax.device_get(batch)
        starts = stream.valid & (stream.step == 0)
        ranks = self._started + np.cumsum(starts).reshape(starts.shape) - 1
        numbers = np.maximum.accumulate(np.vstack([self._playing, np.where(starts, ranks, -1)]))[1:]
        self._playing, self._started = numbers[-1:], ranks[-1, -1] + 1
        # Every episode that began before the oldest unfinished one has ended.
        unfinished = stream.valid[-1] & ~stream.ended[-1]
        self._finished = numbers[-1][unfinished].min(initial=self._started)
        steps, numbers = stream.flat(), numbers.ravel()
        if not steps.valid.all():
            steps, numbers = _rows(steps, np.flatnonzero(steps.valid)), numbers[steps.valid]
        self._pending.append((steps, numbers))

        longest = self._task.longest_episode(stream.valid.shape[1])
        if stream.step.max() >= longest:
            raise UsageError(
                f"An episode has not ended after {longest:,} steps, and measuring needs whole "
                "episodes. Set max_episode_steps to less."
            )


def _rows(steps: Experience, index: NDArray[np.intp]) -> Experience:
    return steps.map(lambda field: np.take(field, index, axis=0))


def rows_at_once(policy: Policy) -> int:
    """How many steps a program takes: a power of two, and fewer where they are large."""
    return min(2**15, 1 << max(2**26 // policy.spaces.observations.nbytes, 256).bit_length() - 1)


def padded(arrays: Any, rows: int) -> Any:
    """Each array with zeros added up to that many rows, so that a program sees one shape."""

    def pad(array: NDArray[Any]) -> NDArray[Any]:
        whole = np.zeros((rows, *array.shape[1:]), array.dtype)
        whole[: len(array)] = array
        return whole

    return jax.tree.map(pad, arrays)
