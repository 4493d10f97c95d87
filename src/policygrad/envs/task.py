"""Turns whatever names an environment into the ways of running it."""

import copy
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import gymnasium as gym
import jax
from gymnasium.wrappers import TimeLimit

from policygrad import usercode
from policygrad.envs.classic_control import twin_of
from policygrad.envs.mdp import read_mdp
from policygrad.envs.protocol import AsGymnasium, CompiledEnv
from policygrad.envs.registry import find_spec, make_registered
from policygrad.errors import UsageError

Env: TypeAlias = gym.Env[Any, Any]
EnvLike: TypeAlias = str | Path | CompiledEnv | Callable[..., Env | CompiledEnv]

LONGEST_EPISODE = 30_000
"""Where an environment has no time limit, an episode this long is taken never to end."""


@dataclass(frozen=True)
class Task:
    name: str
    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]
    max_episode_steps: int | None
    make: Callable[[], Env]
    """Makes one copy of the real environment, time limit included."""
    compiled: CompiledEnv | None

    def make_copies(self, count: int) -> list[Env]:
        copies = [self.make() for _ in range(count)]
        if len({id(env.unwrapped) for env in copies}) < count:
            raise UsageError(
                f"{self.name} returns the same environment each time. It must make a new one."
            )
        return copies


def find_task(
    env: EnvLike, env_kwargs: Mapping[str, Any] | None = None, max_episode_steps: int | None = None
) -> Task:
    kwargs = dict(env_kwargs or {})
    name = str(env) if isinstance(env, str | Path) else getattr(env, "__name__", type(env).__name__)
    if isinstance(env, str | Path):
        if usercode.names_mdp(name):
            env = read_mdp(Path(name).expanduser())
        elif usercode.names_code(name):
            env = usercode.load(name)
        else:
            make = partial(make_registered, name, find_spec(name), kwargs, max_episode_steps)
            sample = make()
            return _gymnasium_task(name, make, sample, twin_of(sample))

    if callable(env):
        factory = _bound(name, env, kwargs)
        made = factory()
    elif kwargs:
        raise UsageError(f"{name} is already made, so it takes no env_kwargs.")
    elif isinstance(env, gym.Env):
        raise UsageError(
            "Training needs several copies of the environment. "
            "Pass its id, or a function that makes one, such as `lambda: MyEnv()`."
        )
    else:
        made = env

    if isinstance(made, CompiledEnv):
        return _compiled_task(name, made, max_episode_steps)
    if not isinstance(made, gym.Env):
        raise UsageError(
            f"{name} gives a {type(made).__name__}. It must give a gymnasium.Env, or an object "
            "with CompiledEnv's reset, step, observe, spaces and max_episode_steps."
        )
    sample = _limited(made, max_episode_steps)
    return _gymnasium_task(name, lambda: _limited(factory(), max_episode_steps), sample, None)


def short_name(env: str) -> str:
    """A name for the environment that is safe in a path."""
    return re.sub(r"[^\w.-]+", "-", re.sub(r"\.(json|py)\b", "", Path(env).name))


def _bound(name: str, factory: Callable[..., Any], kwargs: dict[str, Any]) -> Callable[[], Any]:
    try:
        inspect.signature(factory).bind(**kwargs)
    except TypeError as error:
        raise UsageError(f"env_kwargs do not fit {name}: {error}.") from None
    return partial(factory, **kwargs)


def _limited(env: Env, max_episode_steps: int | None) -> Env:
    return TimeLimit(env, max_episode_steps) if max_episode_steps else env


def _gymnasium_task(
    name: str, make: Callable[[], Env], sample: Env, twin: CompiledEnv | None
) -> Task:
    sample.close()
    limits, layer = [], sample
    while isinstance(layer, gym.Wrapper):
        if isinstance(layer, TimeLimit):
            limits.append(layer._max_episode_steps)  # `spec` is None unless made from an id
        layer = layer.env
    limit = min(limits, default=None)
    return Task(name, sample.observation_space, sample.action_space, limit, make, twin)


def _compiled_task(name: str, env: CompiledEnv, max_episode_steps: int | None) -> Task:
    # Programs are cached by the object's identity, and its owner may change it between runs.
    env = copy.copy(env)
    shape = getattr(
        jax.eval_shape(lambda: env.observe(env.reset(jax.random.key(0)))), "shape", None
    )
    if env.observation_space.shape not in (shape, None):
        raise UsageError(
            f"{name}'s observe returns shape {shape}, but its observation_space has shape "
            f"{env.observation_space.shape}. Make them agree."
        )
    limit = max_episode_steps or env.max_episode_steps
    return Task(
        name,
        env.observation_space,
        env.action_space,
        limit,
        lambda: _limited(AsGymnasium(env), limit),
        env,
    )
