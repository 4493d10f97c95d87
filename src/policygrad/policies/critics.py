"""Critics. Their outputs are in units of the return scale."""

from typing import NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from policygrad.algorithms import Algorithm
from policygrad.estimators.estimator import CriticKind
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


class ScaledCritic(NamedTuple):
    """A critic, and the return scale that turns its outputs into the reward's units."""

    critic: Critic
    scale: Array

    @property
    def kind(self) -> CriticKind:
        return "v" if isinstance(self.critic, StateCritic) else "q"


def critic_type(kind: CriticKind, policy: Policy) -> type[Critic]:
    if kind == "v":
        return StateCritic
    discrete = isinstance(policy.action_space, DiscreteSpace)
    return DiscreteActionCritic if discrete else ContinuousActionCritic


def make_critic(
    kind: CriticKind, policy: Policy, algorithm: Algorithm, rng: np.random.Generator
) -> Critic:
    """It starts at 0, whatever the reward's scale."""
    chosen, actions = critic_type(kind, policy), policy.action_space.size
    inputs = policy.observation_space.size + actions * (chosen is ContinuousActionCritic)
    outputs = 1 + actions * (chosen is DiscreteActionCritic)
    return chosen(make_mlp(inputs, outputs, algorithm, 0.0, rng))
