"""Critics. Their outputs are in units of the return scale."""

from typing import TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from policygrad.algorithms import Algorithm
from policygrad.policies.distributions import pick
from policygrad.policies.networks import MLP, make_mlp
from policygrad.policies.policy import Actor, Policy
from policygrad.policies.spaces import DiscreteSpace

_ACTION_SAMPLES = 4


class StateCritic(eqx.Module):
    """V(s)."""

    network: MLP

    def __call__(self, features: Array, action: Array) -> Array:
        return self.network(features)[:, 0]

    def state_value(self, features: Array, actor: Actor, key: Array) -> Array:
        return self.network(features)[:, 0]


class DiscreteActionCritic(eqx.Module):
    """Q(s, a), with one output for each action and one that they share."""

    network: MLP

    def __call__(self, features: Array, action: Array) -> Array:
        return pick(self._table(features), action)

    def state_value(self, features: Array, actor: Actor, key: Array) -> Array:
        probabilities = jax.nn.softmax(actor.network(features))
        return jnp.sum(probabilities * self._table(features), axis=-1)

    def _table(self, features: Array) -> Array:
        # The shared output learns from every step, so rare actions do not lag behind the rest.
        outputs = self.network(features)
        return outputs[:, :1] + outputs[:, 1:]


class ContinuousActionCritic(eqx.Module):
    """Q(s, a), with the action as an input."""

    network: MLP

    def __call__(self, features: Array, action: Array) -> Array:
        return self.network(jnp.concatenate([features, action], axis=-1))[:, 0]

    def state_value(self, features: Array, actor: Actor, key: Array) -> Array:
        """E_a Q(s, a), averaged over fresh actions."""
        distribution = actor(features)
        noise = jax.random.normal(key, (_ACTION_SAMPLES, *distribution.mode().shape), jnp.float32)
        return jax.vmap(lambda draw: self(features, distribution.sample(draw)))(noise).mean(axis=0)


Critic: TypeAlias = StateCritic | DiscreteActionCritic | ContinuousActionCritic


def make_critic(policy: Policy, algorithm: Algorithm, rng: np.random.Generator) -> Critic | None:
    """The critic that the estimator needs, if any. It starts at 0, whatever the reward's scale."""
    features, actions = policy.observation_space.size, policy.action_space.size
    if algorithm.estimator.critic is None:
        return None
    if algorithm.estimator.critic == "v":
        return StateCritic(make_mlp(features, 1, algorithm, 0.0, rng))
    if isinstance(policy.action_space, DiscreteSpace):
        return DiscreteActionCritic(make_mlp(features, 1 + actions, algorithm, 0.0, rng))
    return ContinuousActionCritic(make_mlp(features + actions, 1, algorithm, 0.0, rng))
