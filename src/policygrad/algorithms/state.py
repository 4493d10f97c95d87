"""Everything that changes while an agent trains."""

import copy
import dataclasses
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from policygrad import usercode
from policygrad.algorithms.descent import start_optimizer
from policygrad.algorithms.noise import GradientNoise
from policygrad.backend.jit import jit
from policygrad.config.algorithm import SCHEDULED, Algorithm, checked_schedule
from policygrad.config.settings import kinds
from policygrad.errors import UsageError
from policygrad.estimators import LADDER
from policygrad.policies.critics import Critic, ScaledCritic, make_critic, scaled
from policygrad.policies.moments import Moments
from policygrad.policies.policy import Policy

# Real-valued settings are a program's inputs, so changing one does not compile it again.
_REAL = [name for name, kind in kinds(Algorithm).items() if kind.metavar == "X"]
_OTHER = [field.name for field in dataclasses.fields(Algorithm) if field.name not in _REAL]
jax.tree_util.register_dataclass(Algorithm, _REAL, [n for n in _OTHER if n != "given"], ["given"])


class AgentState(eqx.Module):
    """An immutable pytree with the networks, the optimisers and the counters of one run.

    `policy` is the latest policy, and `steps` counts the environment steps learned from so far.
    """

    algorithm: Algorithm
    total_steps: Array
    steps: Array
    key: Array
    policy: Policy
    critic: Critic | None
    actor_optimizer: optax.OptState
    critic_optimizer: optax.OptState
    optimizer_steps: Array
    """How many steps the policy's optimiser and the critic's have taken. Schedules go by these."""
    return_moments: Moments
    open_returns: Array
    """The returns so far of the episodes that are under way."""
    noise: GradientNoise
    finite: Array
    position: Any = None
    """The state of a compiled environment's copies."""

    def scaled_critic(self) -> ScaledCritic | None:
        """The critic, with the scale that turns its outputs into the reward's units."""
        if self.critic is None:
            return None
        return scaled(self.critic, self.policy, self.return_moments)


def initial_state(
    policy: Policy, algorithm: Algorithm, total_steps: int, rng: np.random.Generator
) -> AgentState:
    kind = algorithm.estimator.critic
    critic = None if kind is None else make_critic(kind, policy, algorithm, rng)
    seed = rng.integers(2**32, dtype=np.uint32)
    return _start(policy, critic, _with_code_loaded(algorithm), total_steps, seed)


def _with_code_loaded(algorithm: Algorithm) -> Algorithm:
    """Programs are cached by identity, and what a user's function reads may have changed.

    So each function gets a new wrapper for each run.
    """
    parts: dict[str, Any] = {}
    for name in (*SCHEDULED, "objective", "extra_loss", "optimizer", "critic_optimizer"):
        part = usercode.loaded(getattr(algorithm, name))
        if name.endswith("optimizer") and not isinstance(part, str | None):
            if not (hasattr(part, "init") and hasattr(part, "update")):
                raise UsageError(f"{name} must be an Optax optimiser, as in optax.adamw(3e-4).")
            parts[name] = optax.GradientTransformation(part.init, partial(part.update))
        elif name in SCHEDULED and callable(part):
            parts[name] = jax.tree_util.Partial(partial(checked_schedule(name, part)))
        else:
            parts[name] = partial(part) if callable(part) else part
    if algorithm.estimator not in LADDER.values():
        parts["estimator"] = copy.copy(algorithm.estimator)
    return dataclasses.replace(algorithm, **parts)


@jit
def _start(
    policy: Policy, critic: Critic | None, algorithm: Algorithm, total_steps: int, seed: np.uint32
) -> AgentState:
    trained = (policy.actor, critic) if algorithm.share_encoder else policy.actor
    alone = None if algorithm.share_encoder else critic
    return AgentState(
        algorithm=algorithm,
        total_steps=jnp.asarray(total_steps, jnp.int32),
        steps=jnp.zeros((), jnp.int32),
        key=jax.random.key(seed),
        policy=policy,
        critic=critic,
        actor_optimizer=start_optimizer(algorithm.optimizer, trained),
        critic_optimizer=None
        if alone is None
        else start_optimizer(algorithm.critics_optimizer, alone),
        optimizer_steps=jnp.zeros(2, jnp.int32),
        return_moments=Moments.empty(),
        open_returns=jnp.zeros((2, algorithm.episodes or algorithm.n_envs), jnp.float32),
        noise=GradientNoise.start(),
        finite=jnp.ones((), bool),
    )
