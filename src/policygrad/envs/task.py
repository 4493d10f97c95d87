"""Turns whatever names an environment into the ways of running it."""

import copy
import dataclasses
import inspect
import weakref
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import gymnasium as gym
import jax
from gymnasium.vector import VectorEnv

from policygrad import usercode
from policygrad.algorithms import most_steps
from policygrad.envs.classic_control import twin_of
from policygrad.envs.mdp import read_mdp
from policygrad.envs.protocol import AsGymnasium, CompiledEnv, view_of
from policygrad.envs.tables import table_of
from policygrad.errors import UsageError
from policygrad.hosting import sources
from policygrad.hosting.board import Pool
from policygrad.hosting.checked import Env
from policygrad.hosting.registry import make_registered
from policygrad.hosting.sources import Factory, Source, Staffing, limited
from policygrad.spaces import Spaces, describe_spaces
from policygrad.spaces.layout import MisfitError

Made: TypeAlias = Env | VectorEnv[Any, Any, Any] | CompiledEnv
EnvLike: TypeAlias = str | Path | Made | Callable[..., Made]

LONGEST_EPISODE = 30_000
"""Where an environment has no time limit, an episode this long is taken never to end."""


@dataclass(frozen=True)
class Task:
    name: str
    spaces: Spaces
    max_episode_steps: int | None
    source: Source
    """Of the real environment, time limit included."""
    compiled: CompiledEnv | None = None
    staffing: Staffing = dataclasses.field(default_factory=Staffing)
    repeatable: bool = True
    """False where it declares that a seed and the same actions may give another episode."""

    def open(self, copies: int) -> Pool:
        return self.source.open(self.spaces, copies, self.staffing)

    def longest_episode(self, at_once: int) -> int:
        """In steps, where that many whole episodes must fit in one batch."""
        most = most_steps(self.spaces.observations.nbytes) // at_once
        return min(self.max_episode_steps or LONGEST_EPISODE, most)

    def briefly(self) -> "Task":
        """For a job too short to repay workers that were not asked for."""
        return dataclasses.replace(self, staffing=dataclasses.replace(self.staffing, steps=0))

    def staffed(self, workers: int | None, timeout: float, steps: int) -> "Task":
        """A compiled environment needs no workers, and results must not depend on their number."""
        staffing = Staffing(0 if self.compiled else workers, timeout, steps)
        return dataclasses.replace(self, staffing=staffing)


def find_task(
    env: EnvLike,
    env_kwargs: Mapping[str, Any] | None = None,
    max_episode_steps: int | None = None,
    *,
    twin: bool = True,
) -> Task:
    """Without `twin`, no compiled stand-in for a Gymnasium id is looked for."""
    kwargs, limit = dict(env_kwargs or {}), max_episode_steps
    name = str(env) if isinstance(env, str | Path) else getattr(env, "__name__", type(env).__name__)
    if isinstance(env, str | Path):
        if usercode.names_mdp(name):
            env = read_mdp(Path(name).expanduser())
        elif usercode.names_code(name):
            env = usercode.load(name)
        else:
            make = partial(make_registered, name, kwargs, limit)
            with closing(make()) as sample:
                task = _gymnasium_task(name, Factory(make), sample)
                compiled = (twin_of(sample) or _own_table(sample, task)) if twin else None
                return dataclasses.replace(task, compiled=compiled)

    is_factory = callable(env) and not isinstance(env, gym.Env | VectorEnv)
    if kwargs and not is_factory:
        raise UsageError(f"{name} is already made, so it takes no env_kwargs.")
    factory = _bound(name, env, kwargs) if is_factory else None
    made = factory() if factory else env

    if isinstance(made, VectorEnv):
        if limit:
            raise UsageError("Set a vector environment's time limit where its copies are made.")
        source, spaces, limit = sources.from_vector(made)
        if factory:  # it lives as long as the run that may measure or evaluate on it
            weakref.finalize(source, made.close)
        return Task(name, spaces, limit, source)
    if isinstance(made, CompiledEnv):
        return _compiled_task(name, made, limit)
    if not isinstance(made, gym.Env):
        raise UsageError(
            f"{name} gives a {type(made).__name__}. It must give a gymnasium.Env, a VectorEnv, or "
            "an object with CompiledEnv's reset, step, observe, spaces and max_episode_steps."
        )
    sample = limited(lambda: made, limit)
    if factory is None:
        return _gymnasium_task(name, sources.from_instance(made, limit), sample)
    with closing(sample):
        return _gymnasium_task(name, Factory(partial(limited, factory, limit)), sample)


def _bound(name: str, factory: Any, kwargs: dict[str, Any]) -> Callable[[], Any]:
    try:
        inspect.signature(factory).bind(**kwargs)
    except TypeError as error:
        raise UsageError(f"env_kwargs do not fit {name}: {error}.") from None
    return partial(factory, **kwargs)


def _gymnasium_task(name: str, source: Source, sample: Env) -> Task:
    repeatable = not getattr(sample.unwrapped.spec, "nondeterministic", False)
    spaces, limit = sources.read_spaces(sample), sources.time_limit(sample)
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
    return Task(
        name, spaces, limit, Factory(partial(limited, partial(AsGymnasium, env), limit)), env
    )
