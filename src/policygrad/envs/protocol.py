"""The protocol for environments that run inside the compiled rollout."""

from typing import Any, Protocol, runtime_checkable

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from policygrad.backend.jit import jit
from policygrad.envs.spaces import MASK_KEY, Spaces
from policygrad.envs.spaces.observations import Observations


@runtime_checkable
class CompiledEnv(Protocol):
    """One copy of an environment, as pure JAX functions. The state is any pytree of arrays.

    policygrad batches the copies, resets them and applies the time limit. A further method,
    `action_mask(state)`, may say which actions are allowed.
    """

    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]
    max_episode_steps: int | None

    def reset(self, key: Array) -> Any:
        """An episode's first state."""

    def step(self, state: Any, action: Any, key: Array) -> tuple[Any, Array, Array]:
        """The next state, the reward, and whether the episode terminated."""

    def observe(self, state: Any) -> Any:
        """What the policy sees."""


def view_of(
    spaces: Spaces, observe: Any, action_mask: Any, state: Any, centre: Any = list
) -> tuple[Any, Array | None]:
    """A state's observation and mask, as the record keeps them."""
    layout, observation = spaces.observations, observe(state)
    recorded = layout.traced(centre(layout.split(observation)), jnp)
    if spaces.masks is None:
        return recorded, None
    mask = observation[MASK_KEY] if spaces.masks == "observation" else action_mask(state)
    return recorded, spaces.actions.mask(mask, jnp)


class AsGymnasium(gym.Env[Any, Any]):
    """A compiled environment behind Gymnasium's interface, without the time limit."""

    def __init__(self, env: CompiledEnv) -> None:
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self._reset, self._step, self._observe = map(Partial, (env.reset, env.step, env.observe))
        self._layout = Observations.of(env.observation_space)
        if action_mask := getattr(env, "action_mask", None):
            self.action_masks = lambda: jax.device_get(_call(Partial(action_mask), self._state))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, observation = _reset(self._reset, self._observe, self._draw_seed())
        return self._on_host(observation), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._state, observation, reward, terminated = _step(
            self._step, self._observe, self._state, action, self._draw_seed()
        )
        return self._on_host(observation), float(reward), bool(terminated), False, {}

    def _on_host(self, observation: Any) -> Any:
        pairs = zip(self._layout.leaves, self._layout.split(observation), strict=True)
        return self._layout.join([np.asarray(part, leaf.dtype)[()] for leaf, part in pairs])

    def _draw_seed(self) -> np.uint32:
        return self.np_random.integers(2**32, dtype=np.uint32)


@jit
def _call(function: Any, state: Any) -> Any:
    return function(state)


@jit
def _reset(reset: Any, observe: Any, seed: np.uint32) -> tuple[Any, Array]:
    state = reset(jax.random.key(seed))
    return state, observe(state)


@jit
def _step(step: Any, observe: Any, state: Any, action: Array, seed: np.uint32) -> tuple[Any, ...]:
    state, reward, terminated = step(state, action, jax.random.key(seed))
    return state, observe(state), reward, terminated
