"""Compiled twins of Gymnasium's classic control tasks, from their equations of motion."""

from math import inf, pi, radians
from typing import Any

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from jax import Array

from policygrad.envs.protocol import CompiledEnv


def _box(*limits: float) -> Box:
    high = np.array(limits, np.float32)
    return Box(-high, high)


def _wrap(angle: Array) -> Array:
    return (angle + pi) % (2 * pi) - pi


class CartPole(CompiledEnv):
    """State: cart position and speed, pole angle and spin. Euler steps of 0.02 s."""

    observation_space = _box(4.8, inf, radians(24), inf)
    action_space = Discrete(2)
    max_episode_steps = 500

    def reset(self, key: Array) -> Array:
        return jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array]:
        gravity, pole_mass, total_mass, half_length = 9.8, 0.1, 1.1, 0.5
        _, speed, angle, spin = state
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        force = jnp.where(action == 1, 10.0, -10.0)
        push = (force + pole_mass * half_length * spin**2 * sin) / total_mass
        inertia = half_length * (4 / 3 - pole_mass * cos**2 / total_mass)
        spin_rate = (gravity * sin - cos * push) / inertia
        acceleration = push - pole_mass * half_length * spin_rate * cos / total_mass
        state = state + 0.02 * jnp.stack([speed, acceleration, spin, spin_rate])
        fallen = (jnp.abs(state[0]) > 2.4) | (jnp.abs(state[2]) > radians(12))
        return state, jnp.ones(()), fallen

    def observe(self, state: Array) -> Array:
        return state


class Acrobot(CompiledEnv):
    """State: shoulder and elbow angles, then their spins. One Runge-Kutta step of 0.2 s."""

    observation_space = _box(1, 1, 1, 1, 4 * pi, 9 * pi)
    action_space = Discrete(3)
    max_episode_steps = 500

    def reset(self, key: Array) -> Array:
        return jax.random.uniform(key, (4,), minval=-0.1, maxval=0.1)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array]:
        dt, torque = 0.2, action - 1.0
        k1 = self._rates(state, torque)
        k2 = self._rates(state + dt / 2 * k1, torque)
        k3 = self._rates(state + dt / 2 * k2, torque)
        k4 = self._rates(state + dt * k3, torque)
        state = state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        top_spins = jnp.array([4 * pi, 9 * pi])
        state = jnp.concatenate([_wrap(state[:2]), jnp.clip(state[2:], -top_spins, top_spins)])
        swung_up = -jnp.cos(state[0]) - jnp.cos(state[0] + state[1]) > 1
        return state, jnp.where(swung_up, 0.0, -1.0), swung_up

    def observe(self, state: Array) -> Array:
        shoulder, elbow, *spins = state
        return jnp.stack(
            [jnp.cos(shoulder), jnp.sin(shoulder), jnp.cos(elbow), jnp.sin(elbow), *spins]
        )

    @staticmethod
    def _rates(state: Array, torque: Array) -> Array:
        """Solves M q̈ = f for two links of unit mass, length and inertia, centred at mid-length."""
        shoulder, elbow, shoulder_spin, elbow_spin = state
        m11, m12, m22 = 3.5 + jnp.cos(elbow), 1.25 + 0.5 * jnp.cos(elbow), 1.25
        coriolis = 0.5 * jnp.sin(elbow)
        lower_weight = 0.5 * 9.8 * jnp.sin(shoulder + elbow)
        upper_weight = 1.5 * 9.8 * jnp.sin(shoulder)
        f1 = coriolis * elbow_spin * (elbow_spin + 2 * shoulder_spin) - upper_weight - lower_weight
        f2 = torque - coriolis * shoulder_spin**2 - lower_weight
        determinant = m11 * m22 - m12**2
        shoulder_rate = (m22 * f1 - m12 * f2) / determinant
        elbow_rate = (m11 * f2 - m12 * f1) / determinant
        return jnp.stack([shoulder_spin, elbow_spin, shoulder_rate, elbow_rate])


class Pendulum(CompiledEnv):
    """State: angle from upright, and spin. Semi-implicit Euler steps of 0.05 s."""

    observation_space = _box(1, 1, 8)
    action_space = _box(2)
    max_episode_steps = 200

    def reset(self, key: Array) -> Array:
        return jnp.array([pi, 1.0]) * jax.random.uniform(key, (2,), minval=-1, maxval=1)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array]:
        angle, spin = state
        torque = jnp.clip(action[0], -2, 2)
        cost = _wrap(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        spin = jnp.clip(spin + 0.05 * (15 * jnp.sin(angle) + 3 * torque), -8, 8)
        return jnp.stack([angle + 0.05 * spin, spin]), -cost, jnp.zeros((), bool)

    def observe(self, state: Array) -> Array:
        angle, spin = state
        return jnp.stack([jnp.cos(angle), jnp.sin(angle), spin])


class _Valley(CompiledEnv):
    """State: a car's position and speed, with a wall on the left."""

    observation_space = Box(*np.array([[-1.2, -0.07], [0.6, 0.07]], np.float32))

    def reset(self, key: Array) -> Array:
        return jnp.stack([jax.random.uniform(key, minval=-0.6, maxval=-0.4), 0.0])

    def observe(self, state: Array) -> Array:
        return state

    @staticmethod
    def _drive(state: Array, thrust: Array, goal: float) -> tuple[Array, Array]:
        position, speed = state
        speed = jnp.clip(speed + thrust - 0.0025 * jnp.cos(3 * position), -0.07, 0.07)
        position = jnp.clip(position + speed, -1.2, 0.6)
        speed = jnp.where((position <= -1.2) & (speed < 0), 0.0, speed)
        return jnp.stack([position, speed]), (position >= goal) & (speed >= 0)


class MountainCar(_Valley):
    action_space = Discrete(3)
    max_episode_steps = 200

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array]:
        state, arrived = self._drive(state, 0.001 * (action - 1), goal=0.5)
        return state, -jnp.ones(()), arrived


class MountainCarContinuous(_Valley):
    action_space = _box(1)
    max_episode_steps = 999

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array]:
        state, arrived = self._drive(state, 0.0015 * jnp.clip(action[0], -1, 1), goal=0.45)
        return state, 100.0 * arrived - 0.1 * action[0] ** 2, arrived


# By id: the entry point that Gymnasium registers for it, and the twin.
TWINS: dict[str, tuple[str, CompiledEnv]] = {
    "CartPole-v1": ("cartpole:CartPoleEnv", CartPole()),
    "Acrobot-v1": ("acrobot:AcrobotEnv", Acrobot()),
    "Pendulum-v1": ("pendulum:PendulumEnv", Pendulum()),
    "MountainCar-v0": ("mountain_car:MountainCarEnv", MountainCar()),
    "MountainCarContinuous-v0": (
        "continuous_mountain_car:Continuous_MountainCarEnv",
        MountainCarContinuous(),
    ),
}


def twin_of(env: gym.Env[Any, Any]) -> CompiledEnv | None:
    """The twin of an environment made from an id, unless anything but its time limit is changed."""
    spec = env.spec
    if spec is None or spec.id not in TWINS or spec.kwargs or spec.additional_wrappers:
        return None
    entry_point, twin = TWINS[spec.id]
    return twin if spec.entry_point == f"gymnasium.envs.classic_control.{entry_point}" else None
