"""Where copies of an environment come from: a function, an instance, or a vector environment."""

import math
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from gymnasium.vector import SyncVectorEnv, VectorEnv

from policygrad.envs.host.buffers import Pool, SharedBuffers
from policygrad.envs.host.generators import globals_kept
from policygrad.envs.host.local import LocalPool
from policygrad.envs.host.pickling import packed
from policygrad.envs.host.trial import make_copy
from policygrad.envs.host.vector import VectorPool, all_copies_have, seeded_reset
from policygrad.envs.host.workers import WorkerPool
from policygrad.envs.host.wrappers import Env, time_limit
from policygrad.envs.spaces import MASK_KEY, Spaces, describe_spaces
from policygrad.errors import UsageError
from policygrad.machine import cores

_WORTH_A_WORKER = 150e-6  # seconds of stepping in each call; a message there and back takes 40 µs
_WORTH_STARTING = 2.0  # seconds of stepping in the whole job


@dataclass(frozen=True)
class WorkerConfig:
    """How many worker processes to use. None asks for what is fastest over about `steps` steps."""

    workers: int | None = 0
    timeout: float = math.inf
    steps: int = 0
    step_seconds: float = 0.0
    """The time of a step. It stays 0 where workers could change the results."""

    def fastest(self, copies: int) -> int:
        workers = min(cores(), copies, int(copies * self.step_seconds / _WORTH_A_WORKER))
        if workers < 2 or os.name != "posix" or self.steps * self.step_seconds < _WORTH_STARTING:
            return 0
        # A call lasts as long as the busiest worker, so more that do not lighten it are wasted.
        return -(-copies // -(-copies // workers))


class Source(Protocol):
    @property
    def copies(self) -> int | None:
        """Their number, where it cannot be chosen."""

    def open(self, spaces: Spaces, copies: int, worker_config: WorkerConfig) -> Pool: ...


@dataclass(frozen=True)
class Factory:
    make: Callable[[], Env]
    unused: list[Env] = field(default_factory=list)
    """The copy that showed the spaces. It goes first, since some can be made only once."""
    copies: int | None = None

    def take(self, number: int = 0) -> Env:
        """A copy that the caller must close."""
        return self.unused.pop() if self.unused else make_copy(self.make, number)[0]

    def close_unused(self) -> None:
        while self.unused:
            self.unused.pop().close()

    def open(self, spaces: Spaces, copies: int, worker_config: WorkerConfig) -> Pool:
        if worker_config.workers:
            # Those that were asked for keep the environment out of this process.
            self.close_unused()
            workers = min(worker_config.workers, copies)
            return WorkerPool(packed(self.make), spaces, copies, workers, worker_config.timeout)
        workers, package = 0 if worker_config.workers == 0 else worker_config.fastest(copies), b""
        if workers:
            with suppress(UsageError):
                package = packed(self.make, by_value=True)
        if package:
            return WorkerPool(package, spaces, copies, workers, worker_config.timeout, self.take)
        return LocalPool.made(self.take, range(copies), spaces, SharedBuffers(spaces, copies))


@dataclass(frozen=True)
class Given:
    """Environments that are used as they are, and left open."""

    envs: list[Env]

    @property
    def copies(self) -> int:
        return len(self.envs)

    def open(self, spaces: Spaces, copies: int, worker_config: WorkerConfig) -> Pool:
        _refuse_workers(worker_config)
        return LocalPool(self.envs, spaces, SharedBuffers(spaces, self.copies), owned=False)


@dataclass(frozen=True)
class Vector:
    envs: VectorEnv[Any, Any, Any]

    @property
    def copies(self) -> int:
        return self.envs.num_envs

    def open(self, spaces: Spaces, copies: int, worker_config: WorkerConfig) -> Pool:
        _refuse_workers(worker_config)
        return VectorPool(self.envs, spaces)


class Absent:
    """Stands for an environment that stayed behind when its run was pickled."""

    copies = 1

    def open(self, spaces: Spaces, copies: int, worker_config: WorkerConfig) -> Pool:
        raise UsageError(
            "The run's environment stayed in the process that trained it. Save the run with out, "
            "and give its folder and env."
        )


def from_vector(envs: VectorEnv[Any, Any, Any]) -> tuple[Source, Spaces, int | None]:
    """With its spaces, and its time limit if that shows."""
    if type(envs) is SyncVectorEnv:  # its own copies can wait, and lose no final observation
        spaces, *_ = map(read_spaces, envs.envs)  # it may reset them, and must treat all alike
        return Given(list(envs.envs)), spaces, time_limit(envs.envs[0])
    spaces = describe_spaces(envs.single_observation_space, envs.single_action_space)
    if spaces.actions.choices and not spaces.masks:
        with globals_kept():
            if all_copies_have(envs, "action_masks"):
                spaces = replace(spaces, masks="method")
            elif MASK_KEY in seeded_reset(envs, 0)[1]:
                spaces = replace(spaces, masks="info")
    # `make_vec` notes a limit that it was given among the keywords.
    limit = getattr(envs.spec, "kwargs", {}).get("max_episode_steps")
    limit = limit or getattr(envs.spec, "max_episode_steps", None)
    return Vector(envs), spaces, limit if limit and limit > 0 else None


def read_spaces(env: Env) -> Spaces:
    """Looks for masks in the observation, then for a method, then in the first reset's info."""
    given = env.observation_space, env.action_space
    spaces = describe_spaces(*given, "method" if env.has_wrapper_attr("action_masks") else None)
    if spaces.actions.choices and not spaces.masks:
        with globals_kept(0):
            result = env.reset(seed=0)
        if isinstance(result, tuple) and isinstance(result[-1], dict) and MASK_KEY in result[-1]:
            return describe_spaces(*given, "info")
    return spaces


def _refuse_workers(worker_config: WorkerConfig) -> None:
    if worker_config.workers:
        raise UsageError(
            "This environment is used as it was given, so workers does not apply. "
            "Pass a function that makes one copy, such as `lambda: MyEnv()`."
        )
