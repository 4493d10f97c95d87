"""Environments for the benchmarks, as users would bring them."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers


def blind_cartpole():
    """CartPole-v1 without its two velocities."""
    env = gym.make("CartPole-v1")
    box = spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])
    return wrappers.TransformObservation(env, lambda observation: observation[::2], box)


def door_key():
    """MiniGrid-DoorKey-5x5-v0, from the agent's view in 56 × 56 pixels."""
    from minigrid.wrappers import ImgObsWrapper, RGBImgPartialObsWrapper

    return ImgObsWrapper(RGBImgPartialObsWrapper(gym.make("MiniGrid-DoorKey-5x5-v0")))


def pong():
    """Four stacked grey frames of 84 × 84, each four frames apart."""
    import ale_py  # noqa: F401  (registers the ids)

    env = wrappers.AtariPreprocessing(gym.make("ALE/Pong-v5", frameskip=1))
    return wrappers.FrameStackObservation(env, 4)


class MaskedTaxi(gym.Wrapper):
    """Taxi with its mask also in the method that sb3-contrib asks for."""

    def __init__(self):
        super().__init__(gym.make("Taxi-v4"))

    def action_masks(self):
        return self.unwrapped.action_mask(self.unwrapped.s)


class Recall(gym.Env):
    """Shows one of four cues, then pays 1 for naming it six steps later.

    Until then, two of the four actions are forbidden at random, and taking one is an error. Without
    a memory the best return is 0.25.
    """

    observation_space, action_space = spaces.Discrete(6), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(4)), 0
        return self.cue, self._info()

    def step(self, action):
        assert self.mask[action], "a forbidden action was sent"
        self.time += 1
        ended = self.time == 7
        return 4 + (self.time >= 6), float(ended and action == self.cue), ended, False, self._info()

    def _info(self):
        self.mask = self.np_random.permutation(4) < (4 if self.time >= 6 else 2)
        return {"action_mask": self.mask.astype(np.int8)}


class Workshop(gym.Env):
    """Five jobs. Each pays up to 1, for the right tool at the right force."""

    observation_space = spaces.Dict(job=spaces.Discrete(3), hardness=spaces.Box(0, 10, (1,)))
    action_space = spaces.Dict(tool=spaces.Discrete(3, start=1), force=spaces.Box(0, 100, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 5
        return self._next_job(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        miss = abs(action["force"][0] - 10 * self.job["hardness"][0]) / 50
        reward = (action["tool"] == 3 - self.job["job"]) * max(1 - miss, 0)
        self.left -= 1
        return self._next_job(), reward, not self.left, False, {}

    def _next_job(self):
        hardness = self.np_random.uniform(0, 10, 1).astype(np.float32)
        self.job = {"job": int(self.np_random.integers(3)), "hardness": hardness}
        return self.job


class Frames(gym.Env):
    """Atari's shapes, with no game behind them."""

    observation_space = spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.frames, self.steps = self.np_random.integers(256, size=(4, 84, 84), dtype=np.uint8), 0
        return self.frames, {}

    def step(self, action):
        self.steps += 1
        return self.frames, float(action == 0), False, self.steps == 500, {}


class Wide(gym.Env):
    """Observations of any size, which cost next to nothing."""

    action_space = spaces.Discrete(2)

    def __init__(self, size=100):
        self.observation_space = spaces.Box(0, 1, (size,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen, self.steps = self.np_random.random(self.observation_space.shape, np.float32), 0
        return self.seen, {}

    def step(self, action):
        self.steps += 1
        return self.seen, float(action == (self.seen[0] > 0.5)), self.steps == 100, False, {}
