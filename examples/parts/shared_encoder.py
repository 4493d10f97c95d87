"""One CNN for both the policy and the critic, on a task whose answer is in an image."""

import gymnasium as gym
import numpy as np

import policygrad as pg


class WhichHalf(gym.Env):
    """Pays for naming the half of the image that holds a bright square."""

    observation_space = gym.spaces.Box(0, 255, (24, 24, 1), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.half, (row, column) = self.np_random.integers(2), self.np_random.integers(9, size=2)
        self.image = np.zeros((24, 24, 1), np.uint8)
        self.image[2 * row :, 12 * self.half + column :][:4, :4] = 255
        return self.image, {}

    def step(self, action):
        return self.image, float(action == self.half), True, False, {}


if __name__ == "__main__":
    run = pg.train(WhichHalf, pg.ppo(share_encoder=True, n_steps=32), total_steps=2500)
    print(run.return_mean)
