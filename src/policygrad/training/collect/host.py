"""Collects from Gymnasium environments, which are stepped in Python.

Each process steps its share of the copies, and then learns what all the others did. So any of them
can save the whole run, and another number of them can resume it.
"""

import itertools
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

from policygrad.algorithms.experience import (
    SEGMENT,
    Experience,
    by_episode,
    segment_keys,
)
from policygrad.backend import trees
from policygrad.backend.jit import bound
from policygrad.backend.processes import ALONE, ProcessGroup
from policygrad.config.algorithm import Algorithm
from policygrad.envs.host.buffers import Pool
from policygrad.envs.host.generators import globals_kept
from policygrad.envs.host.local import episode_seeds
from policygrad.envs.spaces.actions import Actions
from policygrad.envs.task import Task
from policygrad.errors import UsageError
from policygrad.policies.distributions import draw_noise
from policygrad.policies.policy import Policy
from policygrad.training.collect.replay import NO_SEED, ReplayLog, Stretch
from policygrad.training.collect.runner import EnvRunner, Places, act

Tree = TypeVar("Tree")
Result = TypeVar("Result")

_PADDED_LENGTH, _COSTLY_PADDED_LENGTH = 1024, 32


class HostCollector:
    _places: Places

    def __init__(
        self,
        task: Task,
        algorithm: Algorithm,
        seed: np.random.SeedSequence,
        process_group: ProcessGroup = ALONE,
    ) -> None:
        self._task, self._n_steps, self._episodes = task, algorithm.n_steps, algorithm.episodes
        self._process_group, self._copies = process_group, algorithm.n_envs
        self._own = process_group.share(self._copies)
        self._key = jax.random.key(seed.generate_state(1)[0])
        self._longest = self._seedings = 0
        self._entropy = seed.generate_state(4)
        self._replay = ReplayLog.empty(self._copies)
        self.pool = task.open(self._copies // process_group.size)
        self._runner = EnvRunner(self.pool)
        self.fills_batches = self.pool.can_wait and not self._episodes
        try:
            self._restart(np.ones(self._copies, bool), seeded=True)
        except BaseException:
            self.close()
            raise

    def centred(self, policy: Policy) -> Policy:
        """The untrained policy with its origins at the first observation."""
        return policy.centred_on([array[0, ...] for array in self._places.view])

    def start(self, policy: Policy) -> None:
        """The copies hold their own state, so there is no position to pass along."""

    def collect(self, position: None, policy: Policy) -> tuple[None, Experience]:
        self._key, key = _split(self._key)
        segment = partial(self._segment, policy, bound(act, policy), key)
        if self._episodes is None:
            return None, segment(0, self._n_steps)

        self._runner.to_begin, segments, ended = self._episodes // self._process_group.size, [], 0
        for number in itertools.count():
            segments.append(segment(number, SEGMENT))
            if (ended := ended + int(segments[-1].ended.sum())) == self._episodes:
                break
            self._refuse_overlong(self._episodes)
        if not self.pool.can_wait:  # its idle copies have begun episodes under these weights
            self._restart(np.ones(self._copies, bool), seeded=self._task.stateless)
        stream: Experience = jax.tree.map(lambda *parts: np.concatenate(parts), *segments)
        self._longest = max(self._longest, int(stream.step.max()) + 1)
        return None, by_episode(stream, self._episodes, self._padded_length(policy))

    def prepare(self, policy: Policy) -> Experience:
        """Compile the policy for acting, and return a blank batch to compile an update with."""
        buffers = self.pool.buffers
        shape = SEGMENT if self._episodes else self._n_steps, self._copies
        noise = np.asarray(_noise(policy.spaces.actions, _split(self._key)[1], 0, shape))
        memory = policy.blank_memory(len(buffers.playing))
        bound(act, policy)(
            *buffers.view(policy.narrowed(buffers.current).arrays), memory, noise[0, self._own]
        )
        if self._episodes:
            shape = self._padded_length(policy), self._episodes
        return self._runner.blank(policy, shape)

    def snapshot(self, position: None) -> Callable[[], dict[str, np.ndarray]]:
        """Where the copies stand now. It is cheap until the function is called."""
        replay, places, size = self._replay, self._places, self._task.spaces.actions.sample_size
        arrays = {
            "steps": places.steps,
            "memory": places.memory,
            "view": places.view,
            "key": self._key,
            "counts": np.array([self._longest, self._seedings], np.int64),
            "seeds": replay.seeds,
            "ages": replay.ages,
            "lost": replay.lost,
            "generators": places.generators,
        }
        return lambda: trees.named(arrays | replay.joined(size)._asdict())

    def restore(self, position: None, arrays: Mapping[str, np.ndarray]) -> tuple[None, np.ndarray]:
        """Also returns a flag for each copy that had to begin a new episode instead."""
        own, runner = self._own, self._runner
        if "seeds" not in arrays:  # it was compiled when it was saved
            return None, np.ones(self._copies, bool)
        self._key = jax.random.wrap_key_data(jax.device_put(arrays["key"]))
        runner.steps = arrays["steps"][own].copy()
        runner.memory = arrays["memory"][own] if "memory" in arrays else None
        self._longest, self._seedings = arrays["counts"].tolist()
        stretch = Stretch(*(arrays[name] for name in Stretch._fields))
        seeds, ages, lost = arrays["seeds"], arrays["ages"], arrays["lost"]
        self._replay = ReplayLog(seeds, ages, lost, (stretch,), len(stretch.valid))
        view = [arrays[f"view.{place}"] for place in range(len(self._places.view))]
        self._places = self._places._replace(view=view, generators=arrays["generators"])
        return None, self._play_back(len(runner.steps), seeded=True)

    def lend(self, use: Callable[[Pool], Result], copies: int) -> tuple[Result, np.ndarray]:
        """Let `use` play on that many of this process's copies, then bring them back.

        Also returns a flag for each copy that had to begin a new episode instead.
        """
        with globals_kept():
            return use(self.pool), self._play_back(copies, seeded=self._task.stateless)

    def close(self) -> None:
        self.pool.close()

    def _gathered(self, table: Tree) -> tuple[Places, Tree]:
        """Where every process's copies stand, and their columns of the table, in one message."""
        tree: dict[str, Any] = {"table": table, "places": self._runner.places()}
        if self._process_group.size > 1:
            arrays = trees.named(tree)
            parts = self._process_group.all_gather(arrays)
            whole = (
                np.concatenate([part[name] for part in parts], int(name.startswith("table")))
                for name in arrays
            )
            tree = jax.tree.unflatten(jax.tree.structure(tree), whole)
        return tree["places"], tree["table"]

    def _play_back(self, count: int, *, seeded: bool) -> np.ndarray:
        """Bring this process's first copies to their places, or else restart them."""
        own, places, task = self._own, self._places, self._task
        replay, moved = self._replay.part(own), np.arange(len(self._runner.steps)) < count
        # Even where the actions are lost, so that the generators go on from where they were.
        self.pool.reset(dict(enumerate(replay.starts(places.generators[own])[:count])))
        view = [array[own] for array in places.view]
        faithful = replay.replay(self.pool, task.spaces, moved & task.repeatable, view)
        self._places, verdicts = self._gathered((faithful | ~moved)[None])
        failed = ~verdicts[0]
        if failed.any():
            failed |= not self.pool.can_wait
            self._restart(failed, seeded=seeded)
        return np.asarray(failed)

    def _restart(self, copies: np.ndarray, *, seeded: bool) -> None:
        """A seed may rewind the environment, so a copy that is under way gets none."""
        seeds = np.full(self._copies, NO_SEED)
        if seeded:
            self._seedings += 1
            sequence = np.random.SeedSequence(self._entropy, spawn_key=(self._seedings,))
            seeds = np.array(episode_seeds(sequence, self._copies, evaluation=False))
        own, chosen = seeds[self._own].tolist(), np.flatnonzero(copies[self._own]).tolist()
        self._runner.restart({copy: own[copy] if seeded else None for copy in chosen})
        can_replay = seeded or self.pool.can_wait
        self._replay = (
            self._replay.begun(copies, seeds) if can_replay else ReplayLog.empty(len(seeds))
        )
        self._places, _ = self._gathered(None)

    def _segment(
        self, policy: Policy, choose: Callable[..., Array], key: Array, number: int, rows: int
    ) -> Experience:
        noise = np.asarray(_noise(policy.spaces.actions, key, number, (rows, self._copies)))
        self._places, record = self._gathered(
            self._runner.play(policy, choose, noise[:, self._own])
        )
        if self.pool.can_wait:
            rows_after = record.ended[::-1].argmax(axis=0)
            replay = self._replay.begun(record.ended.any(axis=0), NO_SEED, rows_after - rows)
            self._replay = replay.extended(Stretch(record.action, record.reward, record.valid))
        else:  # its copies cannot be replayed one by one
            self._replay = ReplayLog.empty(self._copies)
        return record

    def _refuse_overlong(self, episodes: int) -> None:
        longest = self._task.longest_episode(episodes)
        if self._places.steps.max() > longest:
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


@jax.jit(static_argnums=(0, 3))
def _noise(actions: Actions, key: Array, segment: int, shape: tuple[int, int]) -> Array:
    return draw_noise(actions, segment_keys(key, segment)[0], shape)


@jax.jit
def _split(key: Array) -> tuple[Array, ...]:
    return tuple(jax.random.split(key))
