"""One update, from a batch of experience to new weights. It is a pure function."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from policygrad.algorithms.descent import Descent, Loss, Trained, descend
from policygrad.algorithms.estimate import make_batch, value_targets
from policygrad.algorithms.executor import Executor
from policygrad.algorithms.experience import Experience
from policygrad.algorithms.losses import PolicyLoss, critic_loss, shared_loss
from policygrad.algorithms.metrics import (
    METRICS,
    episode_metrics,
    explained_variance,
    running_returns,
)
from policygrad.algorithms.natural import natural_step
from policygrad.algorithms.rows import Rows
from policygrad.algorithms.samples import Samples, for_policy
from policygrad.algorithms.state import AgentState
from policygrad.policies.moments import Moments

# Batches of whole episodes are large and few, so one step on each would leave the critic behind.
_CRITIC_MINIBATCH = 256
_ROUNDING_NOISE = 1e-12  # a variance of advantages that is not worth magnifying


def update(
    state: AgentState, experience: Experience, executor: Executor
) -> tuple[AgentState, dict[str, Array]]:
    """Learn from one batch. Returns the new state and the update's metrics."""
    algorithm, policy, flat = state.algorithm, state.policy, experience.flat()
    key, value_key, shuffle_key = jax.random.split(state.key, 3)
    rows = executor.rows(experience.valid)

    # The critic and its scale are as they were before this batch, so a baseline adds no bias.
    batch = make_batch(experience, policy, state.scaled_critic(), algorithm, value_key, executor)
    advantages = algorithm.estimator(batch, discount_steps=algorithm.discount_steps).ravel()

    open_returns, returns = running_returns(experience, state.open_returns, algorithm.gamma)
    return_moments = state.return_moments
    if algorithm.normalize_returns:
        return_moments = return_moments.merge(Moments.of(returns[:, 1].ravel(), flat.valid))
    scale = return_moments.root_mean_square()
    if algorithm.per == "step":
        advantages /= scale
    if algorithm.normalize_advantage:
        advantages = Moments.of(advantages, flat.valid).standardize(advantages, _ROUNDING_NOISE)

    samples = Samples.of(policy, flat, advantages)
    metrics = dict.fromkeys(METRICS, jnp.nan) | episode_metrics(experience, returns[:, 0])
    if state.critic is not None:
        targets = value_targets(batch, algorithm)
        samples = samples._replace(target=targets.ravel() / scale)
        predictions = jnp.asarray(batch.values if batch.q_values is None else batch.q_values)
        metrics["explained_variance"] = explained_variance(predictions, targets, experience.valid)

    improve_policy, read_noise = _policy_tasks(
        state, experience, samples, scale, shuffle_key, executor
    )
    critic = Trained(state.critic, state.critic_optimizer, state.optimizer_steps[1])
    if state.critic is None or algorithm.share_encoder:
        (actor, diagnostics), noise = improve_policy(), read_noise()
    else:
        improve_critic = partial(
            descend,
            _critic_descent(state),
            critic_loss,
            critic,
            samples,
            rows,
            shuffle_key,
            executor,
        )
        # The critic's steps cost less than the policy's, so the noise is read beside them.
        first, second = executor.both(improve_policy, lambda: (*improve_critic(), read_noise()))
        (actor, diagnostics), (critic, more, noise) = first, second
        diagnostics |= more
    networks = actor.network if algorithm.share_encoder else (actor.network, critic.network)

    # Statistics move last: the update must see the features that the actions were drawn on.
    policy = dataclasses.replace(policy, actor=networks[0]).having_seen(
        flat.observation, flat.valid
    )
    state = dataclasses.replace(
        state,
        steps=state.steps + rows.count,
        key=key,
        policy=policy,
        critic=networks[1],
        actor_optimizer=actor.optimizer_state,
        critic_optimizer=critic.optimizer_state,
        optimizer_steps=jnp.stack([actor.steps, critic.steps]),
        return_moments=return_moments,
        open_returns=open_returns,
        noise=noise,
        finite=jnp.isfinite(jnp.sum(ravel_pytree(networks)[0] ** 2) + scale),
    )
    metrics |= diagnostics | noise.metrics()
    return state, {name: jnp.asarray(value, jnp.float32) for name, value in metrics.items()}


def _policy_tasks(
    state: AgentState,
    experience: Experience,
    steps: Samples,
    scale: Array,
    key: Array,
    executor: Executor,
) -> tuple[Callable[[], tuple[Trained, dict[str, Array]]], Callable[[], Any]]:
    """Two functions: one improves the policy, and one measures the noise of its gradient."""
    algorithm, actor, length = state.algorithm, state.policy.actor, len(experience.valid)
    count, done = executor.rows(experience.valid).count, state.optimizer_steps[0]

    # Under a memory, a sample is a window of steps, and its loss is a sum over them.
    window = 1 if experience.memory is None else length
    if not algorithm.episodes:
        window = min(window, algorithm.bptt_steps, algorithm.batch_size or length)
    (samples, present), executor = (
        for_policy(steps, experience, window),
        executor.for_windows(window),
    )
    rows: Rows = executor.rows(present)
    share = jnp.float32(rows.count / jnp.maximum(count, 1)) if window > 1 else 1.0

    per_episode = algorithm.per == "episode"
    policy_loss = PolicyLoss(
        algorithm.objective,
        _at(algorithm.clip_range, done),
        _at(algorithm.ent_coef, done),
        algorithm.extra_loss,
        share * count / experience.valid.shape[1] if per_episode else share,
    )
    is_natural = algorithm.optimizer == "natural"
    descent = Descent(
        algorithm.optimizer,
        _rate(state, algorithm.target_kl if is_natural else algorithm.learning_rate),
        algorithm.max_grad_norm,
        algorithm.n_epochs,
        algorithm.batch_size and max(algorithm.batch_size // window, 1),
        None if algorithm.target_kl is None else algorithm.target_kl / share,
        jnp.minimum(scale, 1.0) if per_episode and not algorithm.normalize_advantage else 1.0,
    )

    def improve() -> tuple[Trained, dict[str, Array]]:
        loss: Loss = policy_loss
        start, rate = Trained(actor, state.actor_optimizer, done), descent.rate(done)
        if algorithm.share_encoder:
            loss = partial(shared_loss, policy_loss, algorithm.vf_coef)
            start = start._replace(network=(actor, state.critic))
        if is_natural:
            moved, means = natural_step(loss, actor, samples, rows, rate / share, key, executor)
            trained = start._replace(network=moved, steps=done + 1)
        else:
            trained, means = descend(descent, loss, start, samples, rows, key, executor)
        shown = jnp.float32(rate if isinstance(algorithm.optimizer, str) else jnp.nan)
        return trained, {name: share * mean for name, mean in means.items()} | {
            "learning_rate": shown
        }

    given = descent, policy_loss, actor, samples, present, count, executor.chunk
    return improve, partial(state.noise.after, *given)


def _critic_descent(state: AgentState) -> Descent:
    algorithm = state.algorithm
    return Descent(
        algorithm.critics_optimizer,
        _rate(state, algorithm.critic_learning_rate),
        algorithm.max_grad_norm,
        algorithm.n_epochs,
        algorithm.batch_size or (_CRITIC_MINIBATCH if algorithm.episodes else None),
    )


def _rate(state: AgentState, rate: Any) -> Callable[[Array], Any]:
    """A rate by the optimiser's steps: a user's schedule, or a number under `lr_schedule`."""
    if not callable(rate) and state.algorithm.lr_schedule == "linear":
        rate = rate * (jnp.maximum(state.total_steps - state.steps, 0) / state.total_steps)
    return partial(_at, rate)


def _at(setting: Any, steps: Array) -> Any:
    return setting(steps) if callable(setting) else setting
