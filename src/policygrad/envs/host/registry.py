"""Makes an environment from a Gymnasium id, and says plainly why when it cannot."""

import importlib
import importlib.util
import inspect
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, find_highest_version, load_env_creator

from policygrad.errors import UsageError, unknown

# Ids that a package registers when it is imported: how they start, its module, what to install.
_PLUGINS = [
    ("ALE/", "ale_py", "gymnasium[atari]"),
    ("MiniGrid-", "minigrid", "minigrid"),
    ("BabyAI-", "minigrid", "minigrid"),
]
_GYMNASIUM_EXTRAS = {"box2d": "box2d", "mujoco": "mujoco", "phys2d": "jax", "tabular": "jax"}


def make_registered(
    name: str, kwargs: Mapping[str, Any], max_episode_steps: int | None
) -> gym.Env[Any, Any]:
    spec = _find_spec(name)
    kwargs = _with_one_map(spec, kwargs)
    try:
        _check_kwargs(spec, kwargs)
        return gym.make(spec.id, **{"max_episode_steps": max_episode_steps, **kwargs})
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        entry_point = spec.entry_point
        home = entry_point if isinstance(entry_point, str) else entry_point.__module__
        if not home.startswith("gymnasium.") and isinstance(error, ImportError):
            raise
        for package, extra in _GYMNASIUM_EXTRAS.items():
            if home.startswith(f"gymnasium.envs.{package}"):
                raise _missing(name, f"gymnasium[{extra}]") from None
        raise UsageError(f"Cannot make {name}: {error}") from None


def _find_spec(name: str) -> EnvSpec:
    """The registration of `Id` or `module:Id`."""
    module, _, env_id = name.rpartition(":") if name[:1].isidentifier() else ("", "", name)
    if module:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise  # the module is there, and one of its own imports failed
            raise UsageError(
                f"There is no module {module!r}. Install its package, or add its folder to "
                "PYTHONPATH."
            ) from None
    for start, plugin, package in _PLUGINS:
        if env_id.startswith(start) and env_id not in gym.registry:
            if importlib.util.find_spec(plugin) is None:
                raise _missing(name, package)
            importlib.import_module(plugin)
    if env_id not in gym.registry:
        advice = "Give a Gymnasium id, module:Id, file.py:factory or an MDP file (.json)."
        raise unknown("environment", env_id, gym.registry, advice)
    spec = gym.registry[env_id]
    # Gymnasium keeps a retired id registered, with an entry point that only raises an error.
    latest = find_highest_version(spec.namespace, spec.name)
    if getattr(spec.entry_point, "__module__", "") == "gymnasium.envs" and latest != spec.version:
        raise UsageError(f"{env_id} is no longer part of Gymnasium. Use {spec.name}-v{latest}.")
    return spec


def _with_one_map(spec: EnvSpec, kwargs: Mapping[str, Any]) -> Mapping[str, Any]:
    """Given no map, FrozenLake would draw another for each copy, whatever the seed."""
    every = {"map_name": "4x4", "desc": None, **spec.kwargs, **kwargs}
    is_lake = str(spec.entry_point).endswith("toy_text.frozen_lake:FrozenLakeEnv")
    if not (is_lake and every["map_name"] is None and every["desc"] is None):
        return kwargs
    from gymnasium.envs.toy_text.frozen_lake import generate_random_map

    return {**kwargs, "desc": generate_random_map(seed=0)}


def _check_kwargs(spec: EnvSpec, kwargs: Mapping[str, Any]) -> None:
    entry_point = spec.entry_point
    creator = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
    if not kwargs or creator is None:
        return
    parameters = inspect.signature(creator).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key in kwargs:
            if key not in [*parameters, "max_episode_steps", "disable_env_checker"]:
                raise unknown(f"keyword for {spec.id}:", key, parameters)


def _missing(name: str, package: str) -> UsageError:
    return UsageError(f'{name} needs a package that is not installed: pip install "{package}"')
