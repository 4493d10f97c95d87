"""The losses of the policy and the critic. Each gives a term for every sample, and diagnostics."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from policygrad import estimators
from policygrad.algorithms.descent import Loss, Terms
from policygrad.algorithms.metrics import METRICS
from policygrad.algorithms.samples import Samples
from policygrad.errors import UsageError
from policygrad.policies.critics import Critic
from policygrad.policies.encoders import Numbers, encode
from policygrad.policies.policy import Actor


class LossInputs(NamedTuple):
    """What an `extra_loss` is given. Each array has one entry for each step of a minibatch.

    `distribution` is the policy's present one, with `log_prob`, `entropy` and `mode`.
    `observations` are standardised, and are a tuple where they have several kinds of parts. `actor`
    holds the weights that are being trained.
    """

    observations: Any
    actions: Array
    advantages: Array
    log_probs: Array
    old_log_probs: Array
    distribution: Any
    actor: Actor


@dataclasses.dataclass(frozen=True)
class PolicyLoss:
    """−(objective + ent_coef · entropy) + extra, for each sample."""

    objective: str | Callable[[Array, Array, Array], Array] = "score"
    clip_range: Any = 0.2
    ent_coef: Array | float = 0.0
    extra: Callable[[LossInputs], Any] | None = None
    gain: Array | float = 1.0
    """Turns a mean over samples into a mean over steps, or over episodes."""

    def __call__(self, actor: Actor, samples: Samples) -> Terms:
        distribution, old_log_probs = samples.distribution(actor), samples.old_log_prob
        log_probs, entropy = distribution.log_prob(samples.action), distribution.entropy()
        if samples.valid is not None:  # a ratio on padding could overflow, and spoil the gradient
            log_probs = jnp.where(samples.valid, log_probs, old_log_probs)
        objective = self._objective()(log_probs, old_log_probs, samples.advantage)
        if jnp.shape(objective) != log_probs.shape:
            raise UsageError(
                f"The objective returned shape {jnp.shape(objective)}. It must return one term "
                f"for each step, in the shape of log_probs: {log_probs.shape}."
            )
        losses = -(objective + self.ent_coef * entropy)
        log_ratio = log_probs - old_log_probs
        change = jnp.exp(log_ratio) - 1
        diagnostics = {
            "entropy": entropy,
            "approx_kl": change - log_ratio,
            "clip_fraction": (abs(change) > self.clip_range).astype(jnp.float32),
        }
        if self.extra:
            parts = samples.inputs.parts
            seen = parts[0] if len(parts) == 1 else parts, samples.action, samples.advantage
            inputs = LossInputs(*seen, log_probs, old_log_probs, distribution, actor)
            diagnostics |= _extra_terms(self.extra(inputs), log_probs.shape)
            losses += diagnostics["extra_loss"]
        totals = {name: samples.total(terms) for name, terms in diagnostics.items()}
        return samples.total(self.gain * losses), totals

    def _objective(self) -> Callable[[Array, Array, Array], Array]:
        named: dict[Any, Callable[[Array, Array, Array], Array]] = {
            "score": lambda new, _, advantages: estimators.score_function(new, advantages),
            "ratio": estimators.importance_ratio,
            "clipped": partial(estimators.clipped, clip_range=self.clip_range),
        }
        return self.objective if callable(self.objective) else named[self.objective]


def critic_loss(critic: Critic, samples: Samples) -> Terms:
    errors = estimators.half_squared_error(critic(samples.inputs, samples.action), samples.target)
    return errors, {"value_loss": errors}


def shared_loss(
    policy_loss: Loss, vf_coef: Array | float, networks: tuple[Actor, Critic], samples: Samples
) -> Terms:
    """The sum of both losses, where the critic reads the policy's encoders. Those run once."""
    features = encode(networks[0].encoders, samples.inputs)
    actor = dataclasses.replace(networks[0], encoders=(Numbers(features.shape[1]),))
    critic = dataclasses.replace(networks[1], encoders=actor.encoders)
    samples = samples._replace(inputs=samples.inputs._replace(parts=(features,)))
    (ours, diagnostics), (theirs, more) = policy_loss(actor, samples), critic_loss(critic, samples)
    return ours + vf_coef * theirs, diagnostics | more


def _extra_terms(result: Any, shape: tuple[int, ...]) -> dict[str, Array]:
    loss, metrics = result if isinstance(result, tuple) else (result, {})
    terms = {"extra_loss": loss, **metrics}
    for name, values in terms.items():
        if not str(name).isidentifier() or name in (*METRICS, "steps"):
            raise UsageError(
                f"extra_loss cannot log {name!r}. Use a Python name that is not taken."
            )
        if jnp.shape(values) not in (shape, ()):
            raise UsageError(
                f"{name} has shape {jnp.shape(values)}. It must be one number, or one for each "
                f"step, in the shape of log_probs: {shape}."
            )
    return {name: jnp.broadcast_to(jnp.float32(values), shape) for name, values in terms.items()}
