"""The protocol for environments that run inside the compiled rollout."""

from typing import Any, Protocol, runtime_checkable

import gymnasium as gym
import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from policygrad.programs import program


@runtime_checkable
class CompiledEnv(Protocol):
    """One copy of an environment, as pure JAX functions. The state is any pytree of arrays.

    policygrad batches the copies, resets them and applies the time limit.
    """

    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]
    max_episode_steps: int | None

    def reset(self, key: Array) -> Any:
        """An episode's first state."""

    def step(self, state: Any, action: Array, key: Array) -> tuple[Any, Array, Array]:
        """The next state, the reward, and whether the episode terminated."""

    def observe(self, state: Any) -> Array:
        """What the policy sees."""


class AsGymnasium(gym.Env[Any, Any]):
    """A compiled environment behind Gymnasium's interface, without the time limit."""

    def __init__(self, env: CompiledEnv) -> None:
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self._reset, self._step, self._observe = map(Partial, (env.reset, env.step, env.observe))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, observation = _reset(self._reset, self._observe, self._draw_seed())
        return np.asarray(observation, self.observation_space.dtype)[()], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._state, observation, reward, terminated = _step(
            self._step, self._observe, self._state, action, self._draw_seed()
        )
        observation = np.asarray(observation, self.observation_space.dtype)[()]
        return observation, float(reward), bool(terminated), False, {}

    def _draw_seed(self) -> np.uint32:
        return self.np_random.integers(2**32, dtype=np.uint32)


@program
def _reset(reset: Any, observe: Any, seed: np.uint32) -> tuple[Any, Array]:
    state = reset(jax.random.key(seed))
    return state, observe(state)


@program
def _step(step: Any, observe: Any, state: Any, action: Array, seed: np.uint32) -> tuple[Any, ...]:
    state, reward, terminated = step(state, action, jax.random.key(seed))
    return state, observe(state), reward, terminated
