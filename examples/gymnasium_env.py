"""An environment of your own, in Gymnasium's form. compiled_env.py has the same one in JAX.

policygrad train examples/gymnasium_env.py:Docking
"""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box


class Docking(gym.Env):
    """Bring a drifting craft to rest at 0. Each step costs its distance from there."""

    observation_space = Box(-2, 2, (2,), np.float64)
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps = self.np_random.uniform(-1, 1, 2), 0
        return self.state, {}

    def step(self, action):
        position, speed = self.state
        speed += 0.2 * action[0] + 0.01 * self.np_random.normal()
        self.state, self.steps = np.clip([position + 0.2 * speed, speed], -2, 2), self.steps + 1
        distance = np.linalg.norm(self.state)
        return self.state, -distance, distance < 0.1, self.steps == 100, {}
