"""One copy of a Gymnasium environment, with what it returns checked and copied."""

import reprlib
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

from policygrad.envs.task import Env
from policygrad.errors import BadOutputError

_LARGEST = float(np.finfo(np.float32).max)


def episode_seeds(seed: np.random.SeedSequence, count: int, *, evaluation: bool) -> list[int]:
    """Training's seeds are even and evaluation's are odd, so the two never meet."""
    return [int(word) // 4 * 2 + evaluation for word in seed.generate_state(count)]


class CheckedEnv:
    def __init__(self, env: Env, copy: int) -> None:
        self._env, self._copy, self._steps = env, copy, 0
        space = env.observation_space
        self._shape = space.shape
        self._states = None
        self._dtype: Any = np.uint8 if space.dtype == np.uint8 else np.float32
        if isinstance(space, Discrete):
            self._states, self._dtype = range(space.start, space.start + space.n), np.int32

    def reset(self, seed: int | None = None) -> NDArray[Any]:
        result = self._env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise self._error("no (observation, info) pair", "Gymnasium's reset returns both.")
        return self._observation(result[0])

    def step(self, action: Any) -> tuple[NDArray[Any], float, bool, bool]:
        self._steps += 1
        result = self._env.step(action)
        if len(result) != 5:
            raise self._error(
                f"{len(result)} values",
                "Gymnasium's step returns observation, reward, terminated, truncated and info.",
            )
        observation, reward, terminated, truncated, _ = result
        try:
            reward = float(reward if isinstance(reward, float) else np.asarray(reward).item())
        except (TypeError, ValueError):
            raise self._error(f"{reward!r} in its reward", "It must be one number.") from None
        if not abs(reward) <= _LARGEST:
            raise self._error(f"{reward} in its reward")
        return self._observation(observation), reward, bool(terminated), bool(truncated)

    def close(self) -> None:
        self._env.close()

    def _observation(self, returned: Any) -> NDArray[Any]:
        # A copy, since an environment may write every observation into the same array.
        try:
            observation = np.array(returned, self._dtype)
        except (TypeError, ValueError, OverflowError):
            fix = f"It must fit {self._env.observation_space}."
            raise self._error(f"the observation {reprlib.repr(returned)}", fix) from None
        if observation.shape != self._shape:
            raise self._error(
                f"an observation of shape {observation.shape}",
                f"Its observation_space has shape {self._shape}; make them agree.",
            )
        if self._states is not None:
            if int(observation) not in self._states:
                space = self._env.observation_space
                raise self._error(f"the observation {returned}", f"It must lie in {space}.")
        elif not (finite := np.isfinite(observation)).all():
            raise self._error(f"{observation[~finite][0]} in its observation")
        return observation

    def _error(self, returned: str, fix: str | None = None) -> BadOutputError:
        return BadOutputError(self._copy, self._steps, returned, fix)
