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
from policygrad.collect.players import Places, Players, act
from policygrad.collect.trail import Stretch, Trail
from policygrad.crew import ALONE, Crew
from policygrad.envs.task import Task
from policygrad.errors import UsageError
from policygrad.hosting.board import NO_SEED
from policygrad.hosting.checked import episode_seeds
from policygrad.policies.distributions import draw_noise
from policygrad.policies.policy import Policy
from policygrad.programs import bound, program
from policygrad.spaces.actions import Actions

Tree = TypeVar("Tree")

_PADDED_LENGTH, _COSTLY_PADDED_LENGTH = 1024, 32


class HostCollector:
    _places: Places

    def __init__(
        self, task: Task, algorithm: Algorithm, seed: np.random.SeedSequence, crew: Crew = ALONE
    ) -> None:
        self._task, self._n_steps, self._episodes = task, algorithm.n_steps, algorithm.episodes
        self._crew, self._copies = crew, algorithm.n_envs
        self._own = crew.share(self._copies)
        self._key = jax.random.key(seed.generate_state(1)[0])
        self._longest = self._seedings = 0
        self._entropy = seed.generate_state(4)
        self._trail = Trail(np.full(self._copies, NO_SEED), np.zeros(self._copies, np.int64))
        self._pool = task.open(self._copies // crew.size)
        self._players = Players(self._pool)
        self._learn = _LEARN[self._pool.can_wait and not self._episodes]
        try:
            self._restart(np.ones(self._copies, bool))
        except BaseException:
            self.close()
            raise

    def collect(self, policy: Policy) -> Experience:
        self._key, key = _split(self._key)
        segment = partial(self._segment, policy, bound(act, policy), key)
        if self._episodes is None:
            return segment(0, self._n_steps)

        self._players.to_begin, segments, ended = self._episodes // self._crew.size, [], 0
        for number in itertools.count():
            segments.append(segment(number, SEGMENT))
            if (ended := ended + int(segments[-1].ended.sum())) == self._episodes:
                break
            self._refuse_overlong(self._episodes)
        if not self._pool.can_wait:  # its idle copies have begun episodes under these weights
            self._restart(np.ones(self._copies, bool))
        stream: Experience = jax.tree.map(lambda *parts: np.concatenate(parts), *segments)
        self._longest = max(self._longest, int(stream.step.max()) + 1)
        return by_episode(stream, self._episodes, self._padded_length(policy))

    def prepare(self, learner: Learner) -> None:
        policy, board = learner.policy, self._pool.board
        shape = SEGMENT if self._episodes else self._n_steps, self._copies
        noise = np.asarray(_noise(policy.spaces.actions, _split(self._key)[1], 0, shape))
        memory = policy.blank_memory(len(board.playing))
        bound(act, policy)(*board.view(board.current), memory, noise[0, self._own])
        if self._episodes:
            shape = self._padded_length(policy), self._episodes
        self._learn(learner, self._players.blank(policy, shape))[1].block_until_ready()

    def advance(self, learner: AnyLearner, until: int) -> tuple[AnyLearner, np.ndarray]:
        learner, row = self._learn(learner, self.collect(learner.policy))
        return learner, np.array(row)[None]

    def snapshot(self) -> Callable[[], dict[str, np.ndarray]]:
        trail, places, size = self._trail, self._places, self._task.spaces.actions.sample_size
        position = {
            "steps": places.steps,
            "memory": places.memory,
            "view": places.view,
            "key": self._key,
            "counts": np.array([self._longest, self._seedings], np.int64),
            "seeds": trail.seeds,
            "ages": trail.ages,
        }
        return lambda: trees.named(position | trail.joined(size)._asdict())

    def restore(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        failed, own, players = np.ones(self._copies, bool), self._own, self._players
        if "seeds" not in arrays:  # it was compiled when it was saved
            return failed
        self._key = jax.random.wrap_key_data(jax.device_put(arrays["key"]))
        players.steps = arrays["steps"][own].copy()
        players.memory = arrays["memory"][own] if "memory" in arrays else None
        self._longest, self._seedings = arrays["counts"].tolist()
        stretch = Stretch(*(arrays[name] for name in Stretch._fields))
        self._trail = Trail(arrays["seeds"], arrays["ages"], (stretch,), len(stretch.valid))
        faithful = ~failed[own]
        if self._task.repeatable:
            view = [arrays[f"view.{place}"][own] for place in range(len(self._places.view))]
            faithful = self._trail.part(own).replay(self._pool, self._task.spaces, view)
        self._places, verdicts = self._gathered(faithful[None])
        failed = ~verdicts[0]
        if failed.any():
            failed |= not self._pool.can_wait
            self._restart(failed)
        return np.asarray(failed)

    def close(self) -> None:
        self._pool.close()

    def _gathered(self, table: Tree) -> tuple[Places, Tree]:
        """Where every process's copies stand, and their columns of the table, in one message."""
        tree: dict[str, Any] = {"table": table, "places": self._players.places()}
        if self._crew.size > 1:
            arrays = trees.named(tree)
            parts = self._crew.gathered(arrays)
            whole = (
                np.concatenate([part[name] for part in parts], int(name.startswith("table")))
                for name in arrays
            )
            tree = jax.tree.unflatten(jax.tree.structure(tree), whole)
        return tree["places"], tree["table"]

    def _restart(self, copies: np.ndarray) -> None:
        seeds = self._new_seeds()
        self._players.restart(copies[self._own], seeds[self._own])
        self._trail = self._trail.seeded(copies, seeds)
        self._places, _ = self._gathered(None)

    def _new_seeds(self) -> np.ndarray:
        self._seedings += 1
        sequence = np.random.SeedSequence(self._entropy, spawn_key=(self._seedings,))
        return np.array(episode_seeds(sequence, self._copies, evaluation=False))

    def _segment(
        self, policy: Policy, choose: Callable[..., Array], key: Array, number: int, rows: int
    ) -> Experience:
        noise = np.asarray(_noise(policy.spaces.actions, key, number, (rows, self._copies)))
        due, own = self._trail.due(), self._own
        offered = np.where(due, self._new_seeds() if due.any() else 0, NO_SEED)
        played = self._players.play(policy, choose, noise[:, own], offered[own])
        self._places, record = self._gathered(played)
        self._follow(record, offered)
        return record

    def _follow(self, record: Experience, offered: np.ndarray) -> None:
        """Add the rows to the trail, which begins anew for each copy that took its seed."""
        if not self._pool.can_wait:  # its copies can neither be seeded nor replayed one by one
            self._trail = self._trail.seeded(True, np.full(len(offered), NO_SEED))
            return
        taken = offered != self._places.untaken
        trail = self._trail.seeded(taken, offered, -1 - record.ended.argmax(axis=0))
        self._trail = trail.extended(Stretch(record.action, record.reward, record.valid))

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


def _learn(learner: Learner, experience: Experience, *, full: bool) -> Any:
    return learner.learn(experience, full=full)


_LEARN = {full: program(partial(_learn, full=full)) for full in (False, True)}
