"""Critics. Their outputs are in units of the return scale.

A critic has no memory of its own. It reads the policy's, as that was recorded.
"""

import dataclasses
from typing import NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from policygrad.config.algorithm import Algorithm
from policygrad.errors import UsageError
from policygrad.estimators.estimator import CriticKind
from policygrad.policies.distributions import Categorical, draw_noise, pick
from policygrad.policies.encoders import CNN, Encoder, Inputs, OneHot, encode, make_encoders
from policygrad.policies.moments import Moments
from policygrad.policies.networks import GRU, MLP, Own, make_mlp, make_network
from policygrad.policies.policy import Actor, Policy

_ACTION_SAMPLES = 4


class StateCritic(eqx.Module):
    """V(s)."""

    network: MLP | Own
    encoders: tuple[Encoder, ...]

    def __call__(self, inputs: Inputs, action: Array) -> Array:
        return self.network(_features(self.encoders, inputs))[:, 0]

    def state_value(self, inputs: Inputs, actor: Actor, key: Array) -> Array:
        return self.network(_features(self.encoders, inputs))[:, 0]


class TableCritic(eqx.Module):
    """Q(s, a) for one discrete choice, with an output for each option and one that they share."""

    network: MLP | Own
    encoders: tuple[Encoder, ...]

    def __call__(self, inputs: Inputs, action: Array) -> Array:
        return pick(self._table(inputs), action[:, 0])

    def state_value(self, inputs: Inputs, actor: Actor, key: Array) -> Array:
        distribution = actor(inputs)
        assert isinstance(distribution, Categorical)
        return jnp.sum(jax.nn.softmax(distribution.logits[:, 0]) * self._table(inputs), axis=-1)

    def _table(self, inputs: Inputs) -> Array:
        # The shared output learns from every step, so rare actions do not lag behind the rest.
        outputs = self.network(_features(self.encoders, inputs))
        return outputs[:, :1] + outputs[:, 1:]


class ActionCritic(eqx.Module):
    """Q(s, a), with the action as an input."""

    network: MLP
    encoders: tuple[Encoder, ...]
    choices: OneHot

    def __call__(self, inputs: Inputs, action: Array) -> Array:
        return self._value(_features(self.encoders, inputs), action)

    def state_value(self, inputs: Inputs, actor: Actor, key: Array) -> Array:
        """E_a Q(s, a), averaged over fresh actions."""
        distribution, features = actor(inputs), _features(self.encoders, inputs)
        noise = draw_noise(actor.actions, key, (_ACTION_SAMPLES, len(features)))
        values = jax.vmap(lambda draw: self._value(features, distribution.sample(draw)))(noise)
        return values.mean(axis=0)

    def _value(self, features: Array, action: Array) -> Array:
        indices, cells = jnp.split(action, [len(self.choices.sizes)], axis=1)
        chosen = [self.choices(indices.astype(jnp.int32))] if self.choices.sizes else []
        return self.network(jnp.concatenate([features, *chosen, cells], axis=1))[:, 0]


Critic: TypeAlias = StateCritic | TableCritic | ActionCritic


class ScaledCritic(NamedTuple):
    """A critic, and the return scale that turns its outputs into the reward's units."""

    critic: Critic
    scale: Array

    @property
    def kind(self) -> CriticKind:
        return "v" if isinstance(self.critic, StateCritic) else "q"


def scaled(critic: Critic, policy: Policy, return_moments: Moments) -> ScaledCritic:
    """The critic ready for use, with the policy's encoders if it shares those."""
    critic = dataclasses.replace(critic, encoders=critic.encoders or policy.actor.encoders)
    return ScaledCritic(critic, _return_scale(return_moments))


_return_scale = jax.jit(Moments.root_mean_square)


def make_critic(
    kind: CriticKind, policy: Policy, algorithm: Algorithm, rng: np.random.Generator
) -> Critic:
    """A built-in one starts at 0. One that shares the policy's encoders holds none itself."""
    algorithm, shares = algorithm.for_critic(), algorithm.share_encoder
    if shares and not any(isinstance(encoder, CNN) for encoder in policy.actor.encoders):
        raise UsageError("share_encoder does not apply: the policy has no CNN. Leave it out.")
    actions, memory = policy.spaces.actions, policy.actor.network.memory_size
    encoders = (
        () if shares else make_encoders(policy.spaces.observations, policy.grouping, algorithm, rng)
    )
    inputs = sum(encoder.size for encoder in encoders or policy.actor.encoders) + memory
    if kind == "q" and (actions.sample_size > 1 or actions.continuous):
        mlp = make_mlp(inputs + actions.outputs, 1, algorithm, 0.0, rng)
        return ActionCritic(mlp, encoders, OneHot(actions.choices))
    outputs = 1 if kind == "v" else 1 + actions.outputs
    plain = memory and not algorithm.critic_network
    network = (make_mlp if plain else make_network)(inputs, outputs, algorithm, 0.0, rng)
    if isinstance(network, GRU) or network.memory_size:
        raise UsageError("A critic has no memory of its own. Give critic_network one without.")
    return (StateCritic if kind == "v" else TableCritic)(network, encoders)


def _features(encoders: tuple[Encoder, ...], inputs: Inputs) -> Array:
    features = encode(encoders, inputs)
    return features if inputs.memory is None else jnp.concatenate([features, inputs.memory], axis=1)
