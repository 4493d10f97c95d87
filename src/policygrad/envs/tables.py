"""Environments whose every outcome is listed, and the ones of that kind in Gymnasium."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit
from jax import Array
from numpy.typing import NDArray

from policygrad.envs.protocol import CompiledEnv
from policygrad.envs.spaces import MASK_KEY, MaskSource

_HARMLESS_WRAPPERS = (TimeLimit, OrderEnforcing, PassiveEnvChecker)
_CHECKED_STEPS = 2000


class Outcomes(NamedTuple):
    """What may follow each state and action: arrays of shape [S, A, K], padded with chance 0."""

    chance: NDArray[np.float64]
    successor: NDArray[np.intp]
    reward: NDArray[np.float64]
    terminates: NDArray[np.bool_]


class TableEnv(CompiledEnv):
    """Reaching the `horizon`, if there is one, is a termination."""

    def __init__(
        self, initial: NDArray[np.float64], outcomes: Outcomes, horizon: int | None
    ) -> None:
        self.initial, self.outcomes, self.horizon = initial, outcomes, horizon
        self.observation_space, self.action_space = map(Discrete, outcomes.chance.shape[:2])
        self.max_episode_steps = horizon
        self.masks: NDArray[np.bool_] | None = None

    def reset(self, key: Array) -> tuple[Array, Array]:
        return _draw(key, jnp.asarray(self.initial)), jnp.zeros((), jnp.int32)

    def step(
        self, state: tuple[Array, Array], action: Array, key: Array
    ) -> tuple[tuple[Array, Array], Array, Array]:
        place, time = state
        chance, *rest = map(jnp.asarray, self.outcomes)
        outcome = _draw(key, chance[place, action])
        successor, reward, terminates = (field[place, action, outcome] for field in rest)
        if self.horizon:
            terminates |= time + 1 >= self.horizon
        return (successor, time + 1), reward, terminates

    def observe(self, state: tuple[Array, Array]) -> Array:
        return state[0]

    @property
    def action_mask(self) -> Callable[[tuple[Array, Array]], Array] | None:
        return None if self.masks is None else self._mask

    def _mask(self, state: tuple[Array, Array]) -> Array:
        return jnp.asarray(self.masks)[state[0]]


def table_of(env: gym.Env[Any, Any], masks: MaskSource | None = None) -> TableEnv | None:
    """The table in `P` and `initial_state_distrib`, if it is all that the environment does.

    Where it has masks, they must come from `action_mask(state)`, as Taxi's do.
    """
    layer = env
    while type(layer) in _HARMLESS_WRAPPERS and isinstance(layer, gym.Wrapper):
        layer = layer.env
    # Taxi's fickle passenger moves outside its table, and too seldom for a trial to notice.
    if isinstance(layer, gym.Wrapper) or getattr(layer, "fickle_passenger", False):
        return None
    listed, initial = getattr(layer, "P", None), getattr(layer, "initial_state_distrib", None)
    states, actions = env.observation_space, env.action_space
    if listed is None or initial is None:
        return None
    if not (isinstance(states, Discrete) and isinstance(actions, Discrete)):
        return None
    if states.start or actions.start:
        return None
    rows = [listed[state][action] for state in range(states.n) for action in range(actions.n)]
    width = max(map(len, rows))
    padded = np.array([[*row, *[(0, 0, 0, 0)] * (width - len(row))] for row in rows], np.float64)
    chance, successor, reward, terminates = padded.T.swapaxes(1, 2).reshape(4, states.n, -1, width)
    outcomes = Outcomes(chance, successor.astype(np.intp), reward, terminates != 0)
    table = TableEnv(np.asarray(initial, np.float64), outcomes, None)
    if masks:
        if masks != "info" or not hasattr(layer, "action_mask"):
            return None
        table.masks = np.array([layer.action_mask(state) for state in range(states.n)]) != 0
    return table if _follows(env, table) else None


def _follows(env: gym.Env[Any, Any], table: TableEnv) -> bool:
    """Whether a random walk sees only what the table lists. A subclass may override `step`."""
    rng, ended = np.random.default_rng(0), True
    for action in rng.integers(table.outcomes.chance.shape[1], size=_CHECKED_STEPS).tolist():
        if ended:
            state, info = env.reset(seed=int(rng.integers(2**31)))
            if not table.initial[state]:
                return False
        if table.masks is not None and not np.array_equal(table.masks[state], info[MASK_KEY] != 0):
            return False
        chance, *listed = (field[state, action] for field in table.outcomes)
        state, reward, terminated, truncated, info = env.step(action)
        matches = np.transpose(listed) == np.array([state, reward, terminated], np.float64)
        if not matches.all(axis=1) @ chance:
            return False
        ended = terminated or truncated
    return True


def _draw(key: Array, probabilities: Array) -> Array:
    return jax.random.choice(key, len(probabilities), p=probabilities)
