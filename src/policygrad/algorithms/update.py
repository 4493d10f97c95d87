"""One update, from a batch of experience to new weights."""

import copy
import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from policygrad.algorithms.descent import Descent, descend, start_optimizer
from policygrad.algorithms.estimate import chunk_size, make_batch, value_targets
from policygrad.algorithms.experience import Experience
from policygrad.algorithms.losses import actor_loss, critic_loss
from policygrad.algorithms.metrics import Metrics, explained_variance, running_returns, summarize
from policygrad.algorithms.natural import natural_step
from policygrad.algorithms.noise import GradientNoise
from policygrad.algorithms.rows import Rows
from policygrad.algorithms.samples import Samples, for_policy
from policygrad.backend import collectives
from policygrad.backend.jit import jit
from policygrad.config.algorithm import Algorithm
from policygrad.estimators import LADDER
from policygrad.policies.critics import Critic, ScaledCritic, make_critic
from policygrad.policies.moments import Moments
from policygrad.policies.policy import Actor, Policy

# Batches of whole episodes are large and few, so one step on each would leave the critic behind.
_CRITIC_MINIBATCH = 256
_FEWEST_WINDOWS = 8  # at once, since a recurrence costs little more for several than for one
_ROUNDING_NOISE = 1e-12  # a variance of advantages that is not worth magnifying
_NONE: Any = np.full(1, np.nan, np.float32)

# Real-valued settings are a program's inputs, so changing one does not compile it again.
_IS_REAL = {field.name: field.type is float for field in dataclasses.fields(Algorithm)}
jax.tree_util.register_dataclass(
    Algorithm,
    data_fields=[name for name, is_real in _IS_REAL.items() if is_real],
    meta_fields=[name for name, is_real in _IS_REAL.items() if not is_real and name != "given"],
    drop_fields=["given"],
)


class Learner(eqx.Module):
    algorithm: Algorithm
    total_steps: Array
    steps: Array
    key: Array
    policy: Policy
    critic: Critic | None
    actor_optimizer: optax.OptState
    critic_optimizer: optax.OptState
    return_moments: Moments
    open_returns: Array
    noise: GradientNoise
    finite: Array

    metric_count: ClassVar[int] = len(Metrics._fields)

    def learn(self, experience: Experience, *, full: bool = False) -> tuple["Learner", Array]:
        algorithm, policy, critic = self.algorithm, self.policy, self.critic
        key, value_key, shuffle_key = jax.random.split(self.key, 3)
        flat = experience.flat()
        rows = Rows.where(flat.valid, full=full)

        # The critic and its scale are as they were before this batch, so a baseline adds no bias.
        batch = make_batch(
            experience, policy, self.scaled_critic(), algorithm, value_key, full=full
        )
        weights = algorithm.estimator(batch, discount_steps=algorithm.discount_steps).ravel()

        open_returns, returns = running_returns(experience, self.open_returns, algorithm.gamma)
        return_moments = self.return_moments
        if algorithm.normalize_returns:
            return_moments = return_moments.merge(Moments.of(returns[:, 1].ravel(), flat.valid))
        scale = return_moments.root_mean_square()

        gain: Array | float = 1.0
        unit: Array | float = 1.0
        if algorithm.per == "episode":
            gain = rows.count / experience.valid.shape[1]
            unit = 1.0 if algorithm.normalize_advantage else jnp.minimum(scale, 1.0)
        else:
            weights /= scale
        if algorithm.normalize_advantage:
            weights = Moments.of(weights, flat.valid).standardize(weights, _ROUNDING_NOISE)

        samples, sharded = Samples.of(policy, flat, weights), self._worth_sharding(flat.valid.size)
        improve_actor, read_noise = self._actor_tasks(
            samples, experience, rows, gain, unit, shuffle_key, sharded
        )
        critic_optimizer, value_loss, explained = self.critic_optimizer, _NONE, _NONE[0]
        if critic is None:
            for_actor, noise = improve_actor(), read_noise()
        else:
            targets = value_targets(batch, algorithm)
            improve_critic = partial(
                descend,
                self._critic_descent(sharded),
                critic_loss,
                critic,
                critic_optimizer,
                samples._replace(signal=targets.ravel() / scale),
                rows,
                shuffle_key,
            )
            # The critic's steps cost less than the policy's, so its device also reads the noise.
            tasks = improve_actor, lambda: (*improve_critic(), read_noise())
            like = (
                (policy.actor, self.actor_optimizer, _NONE.repeat(3)),
                (critic, critic_optimizer, _NONE, self.noise),
            )
            for_actor, (critic, critic_optimizer, value_loss, noise) = (
                (tasks[0](), tasks[1]()) if sharded else collectives.side_by_side(*tasks, like)
            )
            predictions = batch.values if batch.q_values is None else batch.q_values
            explained = explained_variance(jnp.asarray(predictions), targets, experience.valid)
        actor, actor_optimizer, diagnostics = for_actor
        metrics = summarize(experience, returns[:, 0], self._step_size(), diagnostics, noise)
        metrics = metrics._replace(value_loss=value_loss[0], explained_variance=explained)

        # Statistics move last: the update must see the features that the actions were drawn on.
        policy = dataclasses.replace(policy, actor=actor).having_seen(flat.observation, flat.valid)
        size = jnp.sum(ravel_pytree((actor, critic))[0] ** 2)
        learner = dataclasses.replace(
            self,
            steps=self.steps + rows.count,
            key=key,
            policy=policy,
            critic=critic,
            actor_optimizer=actor_optimizer,
            critic_optimizer=critic_optimizer,
            return_moments=return_moments,
            open_returns=open_returns,
            noise=noise,
            finite=jnp.isfinite(size + scale),
        )
        return learner, jnp.array(metrics, jnp.float32)

    def scaled_critic(self) -> ScaledCritic | None:
        if self.critic is None:
            return None
        return ScaledCritic(self.critic, _return_scale(self.return_moments))

    def _worth_sharding(self, steps: int) -> bool:
        """If minibatches are not, the policy and the critic take a device each instead."""
        rows = min(self.algorithm.batch_size or steps, steps)
        is_large = collectives.devices_for(rows, self.policy.actor) > 1
        return collectives.shards() > 1 and (self.critic is None or is_large)

    def _actor_tasks(
        self,
        steps: Samples,
        experience: Experience,
        rows: Rows,
        gain: Array | float,
        unit: Array | float,
        key: Array,
        sharded: bool,
    ) -> tuple[Callable[[], tuple[Actor, optax.OptState, Array]], Callable[[], GradientNoise]]:
        """Two functions for any device to run: one improves the actor, and one reads its noise."""
        algorithm, actor, length = self.algorithm, self.policy.actor, len(experience.valid)
        window = 1
        if experience.memory is not None:
            most = min(algorithm.bptt_steps, algorithm.batch_size or length, length)
            window = length if algorithm.episodes else most
        samples, present = for_policy(steps, experience, window)
        count, share = rows.count, jnp.float32(1)
        if window > 1:
            rows = Rows.where(present.ravel(), full=isinstance(count, int))
            # Means are taken over samples, and a window's loss is a sum over its steps.
            share = jnp.float32(rows.count / jnp.maximum(count, 1))
        loss = partial(actor_loss, algorithm, gain * share)
        descent = Descent(
            algorithm.optimizer,
            self._step_size(),
            algorithm.max_grad_norm,
            algorithm.n_epochs,
            algorithm.batch_size and max(algorithm.batch_size // window, 1),
            max(chunk_size(self.policy) // window, _FEWEST_WINDOWS),
            sharded,
            unit,
        )

        def improve() -> tuple[Actor, optax.OptState, Array]:
            optimizer = self.actor_optimizer
            if algorithm.optimizer == "natural":
                limit = self._step_size() / share
                improved, means = natural_step(loss, actor, samples, rows, limit, descent, key)
            else:
                improved, optimizer, means = descend(
                    descent, loss, actor, optimizer, samples, rows, key
                )
            return improved, optimizer, share * means

        return improve, partial(self.noise.after, descent, loss, actor, samples, present, count)

    def _critic_descent(self, sharded: bool) -> Descent:
        algorithm = self.algorithm
        return Descent(
            "adam",
            self._scheduled(algorithm.critic_learning_rate),
            algorithm.max_grad_norm,
            algorithm.n_epochs,
            algorithm.batch_size or (_CRITIC_MINIBATCH if algorithm.episodes else None),
            chunk_size(self.policy),
            sharded,
        )

    def _step_size(self) -> Array | float:
        algorithm = self.algorithm
        is_natural = algorithm.optimizer == "natural"
        return self._scheduled(algorithm.target_kl if is_natural else algorithm.learning_rate)

    def _scheduled(self, rate: float) -> Array | float:
        if self.algorithm.lr_schedule == "constant":
            return rate
        return rate * ((self.total_steps - self.steps) / self.total_steps)


_return_scale = jax.jit(Moments.root_mean_square)


def make_learner(
    policy: Policy, algorithm: Algorithm, total_steps: int, rng: np.random.Generator
) -> Learner:
    kind = algorithm.estimator.critic
    critic = None if kind is None else make_critic(kind, policy, algorithm, rng)
    seed = rng.integers(2**32, dtype=np.uint32)
    if algorithm.estimator not in LADDER.values():
        # Programs are cached by its identity, and what a user's function reads may have changed.
        algorithm = dataclasses.replace(algorithm, estimator=copy.copy(algorithm.estimator))
    return _start(policy, critic, algorithm, total_steps, seed)


@jit
def _start(
    policy: Policy, critic: Critic | None, algorithm: Algorithm, total_steps: int, seed: np.uint32
) -> Learner:
    return Learner(
        algorithm=algorithm,
        total_steps=jnp.asarray(total_steps, jnp.int32),
        steps=jnp.zeros((), jnp.int32),
        key=jax.random.key(seed),
        policy=policy,
        critic=critic,
        actor_optimizer=start_optimizer(algorithm.optimizer, policy.actor),
        critic_optimizer=None if critic is None else start_optimizer("adam", critic),
        return_moments=Moments.empty(),
        open_returns=jnp.zeros((2, algorithm.episodes or algorithm.n_envs), jnp.float32),
        noise=GradientNoise.start(),
        finite=jnp.ones((), bool),
    )
