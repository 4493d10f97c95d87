"""An environment of your own that runs inside the compiled rollout.

policygrad train examples/compiled_env.py:Docking
"""

import jax
import jax.numpy as jnp
from gymnasium.spaces import Box


class Docking:
    """Bring a drifting craft to rest at 0. Each step costs its distance from there."""

    observation_space = Box(-2, 2, (2,))
    action_space = Box(-1, 1, (1,))
    max_episode_steps = 100

    def reset(self, key):
        return jax.random.uniform(key, (2,), minval=-1, maxval=1)

    def step(self, state, action, key):
        position, speed = state
        speed += 0.2 * action[0] + 0.01 * jax.random.normal(key)
        state = jnp.stack([position + 0.2 * speed, speed]).clip(-2, 2)
        distance = jnp.linalg.norm(state)
        return state, -distance, distance < 0.1

    def observe(self, state):
        return state
