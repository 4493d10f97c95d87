"""What the wrappers around an environment mean for training: time limits, records, normalisers."""

import copy
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

from policygrad.errors import UsageError

Env: TypeAlias = gym.Env[Any, Any]

_NORMALIZERS = (wrappers.NormalizeObservation, wrappers.vector.NormalizeObservation)
_TRANSFORMS = (wrappers.TransformObservation, wrappers.vector.TransformObservation)


def layers(env: Any) -> list[Any]:
    """The wrappers of an environment or a vector environment from the outside in, then itself."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper | VectorWrapper) else [env]


def time_limit(env: Env) -> int | None:
    # `spec` is None unless it was made from an id.
    timers = [layer for layer in layers(env) if isinstance(layer, wrappers.TimeLimit)]
    return min((timer._max_episode_steps for timer in timers), default=None)


def prepared(env: Any, limit: int | None, skips_normalizer: bool) -> Any:
    env = without_normalizer(env) if skips_normalizer else env
    return wrappers.TimeLimit(env, limit) if limit else env


def make_prepared(make: Callable[[], Env], limit: int | None, skips_normalizer: bool) -> Any:
    return prepared(make(), limit, skips_normalizer)


def recorder_of(env: Env) -> Any:
    """Its `RecordEpisodeStatistics`, or Stable-Baselines3's `Monitor`, or None."""
    for layer in layers(env)[:-1]:
        is_monitor = {"rewards", "episode_returns", "needs_reset"} <= vars(layer).keys()
        if is_monitor or isinstance(layer, wrappers.RecordEpisodeStatistics):
            return layer
    return None


def recorded_so_far(recorder: Any) -> tuple[float, int]:
    """The return and the length of the episode that the recorder is in."""
    if isinstance(recorder, wrappers.RecordEpisodeStatistics):
        return float(recorder.episode_returns), recorder.episode_lengths
    return float(sum(recorder.rewards)), len(recorder.rewards)


def episode_report(info: Any) -> Mapping[str, Any] | None:
    """What a recorder adds to the last step's info: the return `r` and the length `l`."""
    report = info.get("episode") if info else None
    return report if isinstance(report, Mapping) and "r" in report and "l" in report else None


def normalizes(env: Any) -> bool:
    """Whether it, or a copy inside it, standardises observations by running statistics."""
    inner = env.unwrapped
    if isinstance(inner, SyncVectorEnv) and any(map(normalizes, inner.envs)):
        return True
    if isinstance(inner, AsyncVectorEnv) and any(inner.call("has_wrapper_attr", "obs_rms")):
        return any(inner.get_attr("update_running_mean"))
    return any(map(_is_running_normalizer, layers(env)))


def without_normalizer(env: Any) -> Any:
    """The environment without `NormalizeObservation`, and without a clip that follows it.

    The wrappers outside it are shallow copies, so the given environment is not changed.
    """
    if not normalizes(env):
        return env
    if isinstance(env, AsyncVectorEnv):
        raise UsageError(
            "The copies in this AsyncVectorEnv each keep the statistics of a NormalizeObservation, "
            "and a policy is useless without them. Remove that wrapper: the policy has its own."
        )
    outer = copy.copy(env)
    if isinstance(env, SyncVectorEnv):
        outer.envs = list(map(without_normalizer, env.envs))
    elif _is_running_normalizer(env) or (_is_running_normalizer(env.env) and _only_clips(env)):
        return without_normalizer(env.env)
    else:
        outer.env = without_normalizer(env.env)
    return outer


def _is_running_normalizer(layer: Any) -> bool:
    """A frozen one is a fixed part of the environment."""
    return isinstance(layer, _NORMALIZERS) and bool(layer.update_running_mean)


def _only_clips(layer: Any) -> bool:
    if isinstance(layer, _TRANSFORMS):
        shape = layer.env.observation_space.shape or ()
        probes = [np.full(shape, x, np.float32) for x in (-0.5, 1e6)]
        with suppress(TypeError, ValueError):
            small, large = map(layer.func, probes)
            return np.array_equal(small, probes[0]) and bool(np.all(large < probes[1]))
    return False
