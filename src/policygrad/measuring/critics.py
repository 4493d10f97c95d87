"""The critics that measured estimators read: a run's, a table, or a fit on separate episodes."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from policygrad.algorithms.descent import Descent, Trained, descend, start_optimizer
from policygrad.algorithms.estimate import Values, critic_values
from policygrad.algorithms.executor import Executor
from policygrad.algorithms.experience import Experience
from policygrad.algorithms.losses import critic_loss
from policygrad.algorithms.rows import Rows
from policygrad.algorithms.samples import Samples
from policygrad.backend.jit import jit
from policygrad.config.algorithm import Algorithm
from policygrad.estimators import reward_to_go
from policygrad.estimators.estimator import CriticKind
from policygrad.measuring.episodes import Episodes, padded, rows_at_once
from policygrad.policies.critics import Critic, ScaledCritic, make_critic
from policygrad.policies.policy import Policy
from policygrad.stats.tally import Floats

_EPOCHS, _MINIBATCH, _FIRST_RATE = 6, 256, 3e-3


class Valuer(NamedTuple):
    values: Callable[[Experience], Values]
    """For steps that lie episode after episode."""
    origin: str


def from_tables(v: Floats, q: Floats | None, origin: str) -> Valuer:
    """From V_t(s) and Q_t(s, a), or from a V(s) that is the same at every step."""

    def values(steps: Experience) -> Values:
        state, successor, time = steps.observation, steps.next_observation, steps.step
        now, later = (
            (v[state], v[successor]) if q is None else (v[time, state], v[time + 1, successor])
        )
        q_values = None if q is None else q[time, state, steps.action[:, 0].astype(int)]
        return Values(now, np.where(steps.terminated, 0.0, later), q_values)

    return Valuer(values, origin)


def from_network(
    critic: ScaledCritic, policy: Policy, origin: str, rng: np.random.Generator
) -> Valuer:
    def values(steps: Experience) -> Values:
        count, size, blocks = len(steps.step), rows_at_once(policy) // 4, []
        for first in range(0, count, size):
            block = padded(steps.map(itemgetter(slice(first, first + size))), size)
            blocks.append(_values(block, policy, critic, rng.integers(2**32, dtype=np.uint32)))
        joined: Values = jax.tree.map(lambda *parts: np.concatenate(parts)[:count, 0], *blocks)
        return joined

    return Valuer(values, origin)


def fit(
    kind: CriticKind,
    episodes: Episodes,
    policy: Policy,
    algorithm: Algorithm,
    rng: np.random.Generator,
) -> Valuer:
    """Regress on the reward-to-go, with training's loss and optimiser."""
    steps = episodes.steps
    columns = map(episodes.to_columns, (steps.reward, steps.terminated, steps.truncated))
    targets = episodes.from_columns(reward_to_go(*columns, gamma=algorithm.gamma))
    scale = np.float32(np.sqrt(np.mean(targets**2)) or 1.0)
    chosen = rng.permutation(len(targets))[: rows_at_once(policy)]
    data = jax.tree.map(itemgetter(chosen), (steps.seen, steps.action, targets / scale))
    critic = _fit(
        make_critic(kind, policy, algorithm, rng),
        policy,
        padded(data, rows_at_once(policy)),
        np.int32(len(chosen)),
        rng.integers(2**32, dtype=np.uint32),
    )
    origin = f"fitted on {len(episodes):,} separate episodes"
    return from_network(ScaledCritic(critic, jax.device_put(scale)), policy, origin, rng)


@jit
def _values(block: Experience, policy: Policy, critic: ScaledCritic, seed: np.uint32) -> Values:
    column = block.map(lambda field: field[:, None])
    return critic_values(column, policy, critic, jax.random.key(seed), Executor(_MINIBATCH))


@jit
def _fit(
    critic: Critic, policy: Policy, data: tuple[Any, ...], count: np.int32, seed: np.uint32
) -> Critic:
    seen, actions, targets = data
    targets = targets.astype(jnp.float32)
    samples = Samples(policy.inputs(*seen), actions, jnp.zeros_like(targets), None, targets)
    rows = Rows(jnp.arange(len(targets), dtype=jnp.int32), jnp.asarray(count))

    def epoch(number: Array, trained: Trained) -> Trained:
        rate = (_FIRST_RATE * (1 - number / _EPOCHS) ** 2).astype(jnp.float32)
        descent = Descent("adam", lambda _: rate, np.inf, 1, _MINIBATCH)
        key = jax.random.fold_in(jax.random.key(seed), number)
        return descend(descent, critic_loss, trained, samples, rows, key, Executor())[0]

    start = Trained(critic, start_optimizer("adam", critic), jnp.int32(0))
    fitted: Critic = jax.lax.fori_loop(0, _EPOCHS, epoch, start).network
    return fitted
