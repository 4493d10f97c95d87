"""Finite Markov decision processes, and the JSON files that hold them."""

import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete
from jax import Array
from numpy.typing import ArrayLike, NDArray

from policygrad.envs.protocol import CompiledEnv
from policygrad.errors import UsageError, unknown
from policygrad.settings import whole

_REQUIRED = ("initial", "transition", "reward", "horizon")
_OPTIONAL = ("logits", "critic")


class FiniteMDP(CompiledEnv):
    """`initial[S]`, `transition[S][A][S]` and `reward[S][A]`. The horizon is a termination."""

    def __init__(
        self, initial: ArrayLike, transition: ArrayLike, reward: ArrayLike, horizon: int
    ) -> None:
        self.reward = _table("reward", reward, (None, None))
        states, actions = self.reward.shape
        self.initial = _probabilities("initial", initial, (states,))
        self.transition = _probabilities("transition", transition, (states, actions, states))
        self.horizon: int = whole(1, 10**6).check("horizon", horizon)
        self.observation_space, self.action_space = Discrete(states), Discrete(actions)
        self.max_episode_steps = self.horizon

    def reset(self, key: Array) -> tuple[Array, Array]:
        return _draw(key, jnp.asarray(self.initial)), jnp.zeros((), jnp.int32)

    def step(
        self, state: tuple[Array, Array], action: Array, key: Array
    ) -> tuple[tuple[Array, Array], Array, Array]:
        place, time = state
        successor = _draw(key, jnp.asarray(self.transition)[place, action])
        reward = jnp.asarray(self.reward)[place, action]
        return (successor, time + 1), reward, time + 1 >= self.horizon

    def observe(self, state: tuple[Array, Array]) -> Array:
        return state[0]


def read_mdp(path: Path) -> FiniteMDP:
    try:
        fields = json.loads(path.read_bytes())
        if not isinstance(fields, dict):
            raise UsageError(f"It must hold a JSON object with {', '.join(_REQUIRED)}.")
        fields = {key.strip().lower(): value for key, value in fields.items()}
        for key in fields:
            if key not in _REQUIRED + _OPTIONAL:
                raise unknown("key", key, _REQUIRED + _OPTIONAL)
        if missing := [key for key in _REQUIRED if key not in fields]:
            raise UsageError(f"It lacks {', '.join(missing)}.")
        return FiniteMDP(**{key: fields[key] for key in _REQUIRED})
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except json.JSONDecodeError as error:
        raise UsageError(f"{path} is not plain JSON. {error}.") from None
    except ValueError as error:
        raise UsageError(f"{path} is not an MDP file. {error}") from None


def _draw(key: Array, probabilities: Array) -> Array:
    return jax.random.choice(key, len(probabilities), p=probabilities)


def _table(name: str, entries: Any, shape: tuple[int | None, ...]) -> NDArray[np.float64]:
    try:
        table = np.array(entries, np.float64)
    except (ValueError, TypeError):
        raise UsageError(f"{name} must hold only numbers, in rows of equal length.") from None
    if table.ndim != len(shape) or not table.size or (None not in shape and table.shape != shape):
        wanted = "[S][A]" if None in shape else f"{shape}, to match reward[S][A]"
        raise UsageError(f"{name} has shape {table.shape}, but needs {wanted}.")
    _refuse_first(name, ~np.isfinite(table), table, "is {}, but must be finite")
    return table


def _probabilities(name: str, entries: Any, shape: tuple[int, ...]) -> NDArray[np.float64]:
    table = _table(name, entries, shape)
    _refuse_first(name, table < 0, table, "is {}, but a probability cannot be negative")
    sums = table.sum(axis=-1)
    _refuse_first(name, abs(sums - 1) > 1e-5, sums, "sums to {:.6g}, but must sum to 1")
    return np.asarray(table / sums[..., None])


def _refuse_first(name: str, wrong: Any, values: Any, complaint: str) -> None:
    if wrong.any():
        index = tuple(np.argwhere(wrong)[0])
        entry = name + "".join(f"[{i}]" for i in index)
        raise UsageError(f"{entry} {complaint.format(values[index])}.")
