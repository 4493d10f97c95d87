"""Where copies of an environment come from: a function, an instance, or a vector environment."""

import copy
import math
import os
import random
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.utils import EzPickle
from gymnasium.vector import SyncVectorEnv, VectorEnv
from gymnasium.wrappers import TimeLimit

from policygrad.errors import UsageError
from policygrad.hosting.board import Board, Pool
from policygrad.hosting.checked import Env, LocalPool
from policygrad.hosting.vector import VectorPool, seeded_reset
from policygrad.hosting.workers import WorkerPool, packed
from policygrad.machine import cores
from policygrad.spaces import MASK_KEY, Spaces, describe_spaces

_WORTH_A_WORKER = 150e-6  # seconds of stepping in each call; a message there and back takes 40 µs
_WORTH_STARTING = 2.0  # seconds of stepping in the whole job
_TRIAL_STEPS, _TRIAL_SECONDS = 24, 0.2


@dataclass(frozen=True)
class Staffing:
    """How many worker processes to use. None asks for what is fastest over about `steps` steps."""

    workers: int | None = 0
    timeout: float = math.inf
    steps: int = 0


class Source(Protocol):
    @property
    def copies(self) -> int | None:
        """Their number, where it cannot be chosen."""

    def open(self, spaces: Spaces, copies: int, staffing: Staffing) -> Pool: ...


@dataclass(frozen=True)
class Factory:
    make: Callable[[], Env]
    copies = None

    def open(self, spaces: Spaces, copies: int, staffing: Staffing) -> Pool:
        workers, package = staffing.workers, b""
        if workers:
            package = packed(self.make)
        elif workers is None and (workers := self._fastest(spaces, copies, staffing.steps)):
            with suppress(UsageError):
                package = packed(self.make)
        if workers and package:
            # Workers that were asked for also keep the environment out of this process.
            here = None if staffing.workers else self.make
            return WorkerPool(package, spaces, copies, min(workers, copies), staffing.timeout, here)
        return LocalPool([self.make() for _ in range(copies)], spaces, Board(spaces, copies))

    def _fastest(self, spaces: Spaces, copies: int, steps: int) -> int:
        most = min(cores(), copies)
        if most < 2 or os.name != "posix" or not steps:
            return 0
        seconds = self._step_seconds(spaces)
        workers = min(most, int(copies * seconds / _WORTH_A_WORKER))
        if workers < 2 or steps * seconds < _WORTH_STARTING:
            return 0
        # A call lasts as long as the busiest worker, so more that do not lighten it are wasted.
        return -(-copies // -(-copies // workers))

    def _step_seconds(self, spaces: Spaces) -> float:
        """Of a spare copy, which takes the first action that is allowed."""
        actions, times = spaces.actions, [0.0]
        with (
            closing(LocalPool([self.make()], spaces, Board(spaces, 1))) as pool,
            suppress(UsageError),
        ):
            board, sample = pool.board, np.zeros((1, actions.sample_size), np.float32)
            pool.reset({0: 0})
            while len(times) < _TRIAL_STEPS and sum(times) < _TRIAL_SECONDS:
                if spaces.masks:
                    flags = np.split(board.current[-1][0], np.cumsum(actions.choices)[:-1])
                    sample[0, : len(flags)] = list(map(np.argmax, flags))
                board.post(actions.from_samples(sample))
                started = time.perf_counter()
                pool.step()
                times.append(time.perf_counter() - started)
        return float(np.median(times[-max(len(times) - 1, 1) :]))


@dataclass(frozen=True)
class Given:
    """Environments that are used as they are, and left open."""

    envs: list[Env]

    @property
    def copies(self) -> int:
        return len(self.envs)

    def open(self, spaces: Spaces, copies: int, staffing: Staffing) -> Pool:
        _refuse_workers(staffing)
        return LocalPool(self.envs, spaces, Board(spaces, self.copies), owned=False)


@dataclass(frozen=True)
class Vector:
    envs: VectorEnv[Any, Any, Any]

    @property
    def copies(self) -> int:
        return self.envs.num_envs

    def open(self, spaces: Spaces, copies: int, staffing: Staffing) -> Pool:
        _refuse_workers(staffing)
        return VectorPool(self.envs, spaces)


def from_instance(env: Env, limit: int | None) -> Source:
    """Copies of it, where those are sure to be faithful and to draw their own random numbers."""
    generators = np.random.Generator, np.random.RandomState, random.Random
    # EzPickle rebuilds an environment from its arguments, and forgets what was changed since.
    if not any(
        isinstance(layer, EzPickle)
        or any(
            isinstance(value, generators)
            for key, value in vars(layer).items()
            if key != "_np_random"
        )
        for layer in layers(env)
    ):
        with suppress(Exception):
            return Factory(partial(limited, partial(copy.deepcopy, copy.deepcopy(env)), limit))
    return Given([limited(lambda: env, limit)])


def from_vector(envs: VectorEnv[Any, Any, Any]) -> tuple[Source, Spaces, int | None]:
    """With its spaces, and its time limit if that shows."""
    if type(envs) is SyncVectorEnv:  # its own copies can wait, and lose no final observation
        return Given(envs.envs), read_spaces(envs.envs[0]), time_limit(envs.envs[0])
    spaces = describe_spaces(envs.single_observation_space, envs.single_action_space)
    if spaces.actions.choices and not spaces.masks:
        ask = getattr(envs.unwrapped, "call", None)
        if ask and all(ask("has_wrapper_attr", "action_masks")):
            spaces = replace(spaces, masks="method")
        elif MASK_KEY in seeded_reset(envs, 0)[1]:
            spaces = replace(spaces, masks="info")
    return Vector(envs), spaces, getattr(envs.spec, "max_episode_steps", None)


def read_spaces(env: Env) -> Spaces:
    """Looks for masks in the observation, then for a method, then in the first reset's info."""
    given = env.observation_space, env.action_space
    spaces = describe_spaces(*given, "method" if env.has_wrapper_attr("action_masks") else None)
    if spaces.actions.choices and not spaces.masks:
        result = env.reset(seed=0)
        if isinstance(result, tuple) and isinstance(result[-1], dict) and MASK_KEY in result[-1]:
            return describe_spaces(*given, "info")
    return spaces


def layers(env: Env) -> list[Env]:
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def time_limit(env: Env) -> int | None:
    # `spec` is None unless it was made from an id.
    limits = [layer._max_episode_steps for layer in layers(env) if isinstance(layer, TimeLimit)]
    return min(limits, default=None)


def limited(make: Callable[[], Env], limit: int | None) -> Env:
    return TimeLimit(make(), limit) if limit else make()


def _refuse_workers(staffing: Staffing) -> None:
    if staffing.workers:
        raise UsageError(
            "This environment is used as it was given, so workers does not apply. "
            "Pass a function that makes one copy, such as `lambda: MyEnv()`."
        )
