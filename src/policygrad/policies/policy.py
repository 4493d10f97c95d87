"""A policy: from raw observations to the environment's actions."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from policygrad.algorithms import Algorithm
from policygrad.errors import UsageError
from policygrad.policies.distributions import Categorical, Gaussian
from policygrad.policies.moments import Moments
from policygrad.policies.networks import MLP, make_mlp
from policygrad.policies.spaces import BoxSpace, Space

_FEATURE_LIMIT = 10.0
_LOG_STD_RANGE = (-12.0, 6.0)  # keeps samples and gradients finite in float32


class Actor(eqx.Module):
    """The trained part of a policy: θ."""

    network: MLP
    log_std: Array | None

    def __call__(self, features: Array) -> Categorical | Gaussian:
        outputs = self.network(features)
        if self.log_std is None:
            return Categorical(outputs)
        log_std = jnp.clip(self.log_std, *_LOG_STD_RANGE)
        return Gaussian(outputs, jnp.broadcast_to(log_std, outputs.shape))


class Policy(eqx.Module):
    actor: Actor
    observation_moments: Moments | None
    observation_space: Space = eqx.field(static=True)
    action_space: Space = eqx.field(static=True)

    def features(self, observations: Array) -> Array:
        features = self.observation_space.features(observations)
        if self.observation_moments is None:
            return features
        standard = self.observation_moments.standardize(features)
        return jnp.clip(standard, -_FEATURE_LIMIT, _FEATURE_LIMIT)

    def __call__(self, observations: Array) -> Categorical | Gaussian:
        return self.actor(self.features(observations))

    def having_seen(self, observations: Array, valid: Array) -> "Policy":
        """The policy with these observations added to its running statistics."""
        if self.observation_moments is None:
            return self
        seen = Moments.of(self.observation_space.features(observations), valid)
        moments = self.observation_moments.merge(seen)
        return Policy(self.actor, moments, self.observation_space, self.action_space)

    def predict(
        self,
        observation: ArrayLike,
        state: None = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = True,
    ) -> tuple[NDArray[Any], None]:
        """The action for one observation, or the actions for a batch, as in Stable-Baselines3.

        The policy has no memory, so `state` and `episode_start` play no part.
        """
        # In float32 at once, since JAX would wrap a 64-bit integer around.
        observations, shape = np.asarray(observation, np.float32), self.observation_space.shape
        single = observations.shape == shape
        if not single and observations.shape[1:] != shape:
            raise UsageError(
                f"Expected an observation of shape {shape}, or a batch of them, "
                f"but got shape {observations.shape}."
            )
        seed = None if deterministic else np.random.default_rng().integers(2**32, dtype=np.uint32)
        actions = self.actions(observations[None] if single else observations, seed)
        return (actions[0] if single else actions), None

    def actions(self, observations: NDArray[Any], seed: np.uint32 | None = None) -> NDArray[Any]:
        """Actions for a batch: sampled with the seed, or greedy without one."""
        return np.array(_actions(self, observations, seed), self.action_space.dtype)


@jax.jit
def _actions(policy: Policy, observations: Array, seed: Array | None) -> Array:
    distribution, space = policy(observations), policy.action_space
    if seed is None:
        return space.action(distribution.mode())
    noise = space.noise(jax.random.key(seed), observations.shape[:1])
    return space.action(distribution.sample(noise))


def make_policy(
    observation_space: Space, action_space: Space, algorithm: Algorithm, rng: np.random.Generator
) -> Policy:
    network = make_mlp(observation_space.size, action_space.size, algorithm, 0.01, rng)
    log_std = moments = None
    if isinstance(action_space, BoxSpace):
        log_std = jax.device_put(np.full(action_space.size, algorithm.log_std_init, np.float32))
    if isinstance(observation_space, BoxSpace) and algorithm.normalize_observations:
        moments = Moments.empty(observation_space.size)
    return Policy(Actor(network, log_std), moments, observation_space, action_space)
