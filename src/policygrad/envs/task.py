"""Turns whatever names an environment into the ways of running it."""

import copy
import dataclasses
import hashlib
import inspect
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import cloudpickle
import gymnasium as gym
import jax
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from policygrad import usercode
from policygrad.config.algorithm import most_steps
from policygrad.envs.classic_control import twin_of
from policygrad.envs.host import sources
from policygrad.envs.host.buffers import Pool
from policygrad.envs.host.pickling import is_patched
from policygrad.envs.host.registry import make_registered
from policygrad.envs.host.sources import Absent, Factory, Given, Source, WorkerConfig
from policygrad.envs.host.trial import make_copy
from policygrad.envs.host.wrappers import (
    Env,
    layers,
    make_prepared,
    normalizes,
    prepared,
    time_limit,
)
from policygrad.envs.mdp import read_mdp
from policygrad.envs.protocol import AsGymnasium, CompiledEnv, view_of
from policygrad.envs.spaces import Spaces, describe_spaces
from policygrad.envs.spaces.layout import MisfitError
from policygrad.envs.tables import TableEnv, table_of
from policygrad.errors import UsageError

Made: TypeAlias = Env | VectorEnv[Any, Any, Any] | CompiledEnv
EnvLike: TypeAlias = str | Path | Made | Callable[..., Made]

_ENDLESS, _ENDLESS_IN_GYMNASIUM = 250_000, 30_000
_INCIDENTAL = ("render_mode", "num_envs", "vectorization_mode")


@dataclass(frozen=True)
class Task:
    name: str
    spaces: Spaces
    max_episode_steps: int | None
    source: Source
    """Of the real environment, time limit included."""
    compiled: CompiledEnv | None = None
    worker_config: WorkerConfig = dataclasses.field(default_factory=WorkerConfig)
    repeatable: bool = True
    """False where it declares that a seed and the same actions may give another episode."""
    stateless: bool = False
    """Whether it is known that making more copies, and seeding each episode, changes nothing."""
    varied: bool = False
    """Whether its copies may differ, so that a score has to cover them all."""
    has_spare: bool = False
    """Whether evaluation may make a copy of its own while training's are open."""
    from_gymnasium: bool = False
    """Whether it is the id of one of Gymnasium's own environments, and nothing is patched."""

    code: str | None = None
    """A digest of the user's own source for it."""

    @property
    def endless_after(self) -> int:
        """Where there is no time limit, an episode of this many steps is taken never to end."""
        return _ENDLESS_IN_GYMNASIUM if self.from_gymnasium else _ENDLESS

    def open(self, copies: int) -> Pool:
        return self.source.open(self.spaces, copies, self.worker_config)

    def close(self) -> None:
        """Close the copy that showed the spaces, if nothing has used it. The task stays usable."""
        if isinstance(self.source, Factory):
            self.source.close_unused()

    def longest_episode(self, at_once: int) -> int:
        """In steps, where that many whole episodes must fit in one batch."""
        most = most_steps(self.spaces.step_bytes) // at_once
        return min(self.max_episode_steps or self.endless_after, most)

    def table_digest(self) -> str | None:
        """Tells whether an MDP file, or another table of outcomes, is still the same."""
        if not isinstance(table := self.compiled, TableEnv):
            return None
        arrays = map(np.asarray, (table.initial, *table.outcomes, table.horizon or 0))
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]

    def portable(self) -> "Task":
        """The task for another process, which gets the environment only if it can make its own."""
        if isinstance(self.source, Factory):
            source = dataclasses.replace(self.source, unused=[])
            with suppress(Exception):
                cloudpickle.dumps(source)
                return dataclasses.replace(self, source=source)
        return dataclasses.replace(self, source=Absent())

    def briefly(self) -> "Task":
        """For a job too short to repay workers that were not asked for."""
        return dataclasses.replace(
            self, worker_config=dataclasses.replace(self.worker_config, steps=0)
        )

    def with_workers(self, workers: int | None, timeout: float, steps: int) -> "Task":
        """A compiled environment needs no workers, and results must not depend on their number."""
        workers = 0 if self.compiled else workers
        worker_config = WorkerConfig(workers, timeout, steps, self.worker_config.step_seconds)
        return dataclasses.replace(self, worker_config=worker_config)


def find_task(
    env: EnvLike,
    env_kwargs: Mapping[str, Any] | None = None,
    max_episode_steps: int | None = None,
    *,
    twin: bool = True,
    like: Spaces | None = None,
) -> Task:
    """Without `twin`, no compiled stand-in for a Gymnasium id is looked for.

    A policy keeps its own statistics of observations, so `NormalizeObservation` is left out,
    unless the spaces `like` belong to a policy that was trained some other way.
    """
    kwargs, limit = dict(env_kwargs or {}), max_episode_steps
    is_named = isinstance(env, str | Path)
    name = str(env) if is_named else getattr(env, "__name__", type(env).__name__)
    given = env
    factory: Callable[[], Any] | None = None
    if is_named:
        if usercode.names_mdp(name):
            env = read_mdp(Path(name).expanduser())
        elif usercode.names_code(name):
            env = usercode.load(name)
        else:
            factory, limit = partial(make_registered, name, kwargs, limit), None
    is_id = factory is not None
    if callable(env) and not isinstance(env, gym.Env | VectorEnv):
        factory = _bound(name, env, kwargs)
    elif kwargs and not is_id:
        raise UsageError(f"{name} is already made, so it takes no env_kwargs.")
    made: Any = make_copy(factory, 0)[0] if factory else env
    # A lambda's source is its whole line, with whatever settings stand beside it.
    code = usercode.digest(*[given] * (name != "<lambda>"), *layers(made))
    if isinstance(made, CompiledEnv) and not isinstance(made, VectorEnv):
        task = _compiled_task(name if is_named else type(made).__name__, made, limit)
        return dataclasses.replace(task, code=code)
    if not isinstance(made, gym.Env | VectorEnv):
        raise UsageError(
            f"{name} gives a {type(made).__name__}. It must give a gymnasium.Env, a VectorEnv, or "
            "an object with CompiledEnv's reset, step, observe, spaces and max_episode_steps."
        )

    name = name if is_named else _name_of(made)
    skips = normalizes(made) and (like is None or like.skips_normalizer)
    with ExitStack() as on_failure:
        if factory:
            on_failure.callback(made.close)
        if isinstance(made, VectorEnv):
            task = _vector_task(name, prepared(made, None, skips), limit)
            if factory:  # it lives as long as the run that may measure or evaluate on it
                weakref.finalize(task.source, made.close)
        else:
            sample = prepared(made, limit, skips)
            make = factory and partial(make_prepared, factory, limit, skips)
            task = _gymnasium_task(
                name, Factory(make, [sample]) if make else Given([sample]), sample
            )
            if is_id and _is_gymnasiums_own(sample):
                compiled = (twin_of(sample) or _own_table(sample, task)) if twin else None
                task = dataclasses.replace(
                    task, compiled=compiled, stateless=True, has_spare=True, from_gymnasium=True
                )
                task.close()
        on_failure.pop_all()
    spaces = dataclasses.replace(task.spaces, skips_normalizer=skips)
    return dataclasses.replace(task, spaces=spaces, code=code)


def _name_of(env: Any) -> str:
    """Its id with any short keywords of its own, or else its class."""
    spec = env.unwrapped.spec
    if not isinstance(spec, EnvSpec):
        return type(env.unwrapped).__name__
    usual = getattr(gym.registry.get(spec.id), "kwargs", {})
    own = [
        f"{key}={value}"
        for key, value in spec.kwargs.items()
        if isinstance(value, int | float | str)
        and usual.get(key) != value
        and key not in _INCIDENTAL
    ]
    return f"{spec.id}({', '.join(own)})" if own else spec.id


def _is_gymnasiums_own(env: Any) -> bool:
    """Whether it is one of the environments that come with Gymnasium, and nothing is changed."""
    wrappers = {type(layer).__module__ for layer in layers(env)[:-1]}
    homes = type(env.unwrapped).__module__, str(getattr(env.unwrapped.spec, "entry_point", None))
    is_own = all(home.startswith("gymnasium.envs.") for home in homes)
    return is_own and wrappers <= {"gymnasium.wrappers.common"} and not is_patched(env)


def _vector_task(name: str, envs: VectorEnv[Any, Any, Any], limit: int | None) -> Task:
    if limit:
        raise UsageError("Set a vector environment's time limit where its copies are made.")
    source, spaces, limit = sources.from_vector(envs)
    return Task(name, spaces, limit, source, stateless=_is_gymnasiums_own(envs), varied=True)


def _bound(name: str, factory: Any, kwargs: dict[str, Any]) -> Callable[[], Any]:
    try:
        inspect.signature(factory).bind(**kwargs)
    except TypeError as error:
        raise UsageError(f"env_kwargs do not fit {name}: {error}.") from None
    return partial(factory, **kwargs)


def _gymnasium_task(name: str, source: Source, sample: Env) -> Task:
    repeatable = not getattr(sample.unwrapped.spec, "nondeterministic", False)
    spaces, limit = sources.read_spaces(sample), time_limit(sample)
    return Task(name, spaces, limit, source, repeatable=repeatable)


def _own_table(env: Env, task: Task) -> CompiledEnv | None:
    """Gymnasium's own tables are known to be complete, so they can stand in for it."""
    if not type(env.unwrapped).__module__.startswith("gymnasium.envs.toy_text."):
        return None
    return table_of(env, task.spaces.masks) if task.max_episode_steps else None


def _compiled_task(name: str, env: CompiledEnv, max_episode_steps: int | None) -> Task:
    # Programs are cached by the object's identity, and its owner may change it between runs.
    env = copy.copy(env)
    masks = getattr(env, "action_mask", None)
    spaces = describe_spaces(env.observation_space, env.action_space, masks and "method")
    try:
        jax.eval_shape(lambda: view_of(spaces, env.observe, masks, env.reset(jax.random.key(0))))
    except MisfitError as misfit:
        raise UsageError("{} returns {}. {}".format(name, *misfit.args)) from None
    limit = max_episode_steps or env.max_episode_steps
    source = Factory(partial(make_prepared, partial(AsGymnasium, env), limit, False))
    return Task(name, spaces, limit, source, env, stateless=True, has_spare=True)
