"""A finite problem's true values and gradient, carried over to the policy's own parameters."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from policygrad.algorithms.samples import Samples
from policygrad.envs.tables import TableEnv
from policygrad.measuring.gradients import objectives
from policygrad.measuring.solver import Solution, solve
from policygrad.measuring.subject import Subject
from policygrad.policies.distributions import Categorical
from policygrad.policies.encoders import Inputs
from policygrad.policies.policy import Actor
from policygrad.stats.tally import Floats

_MOST_VALUES = 2**25
_MOST_SCORE_ENTRIES = 2**23
_MOST_BASELINE_WORK = 2**32


@dataclass(frozen=True)
class Exact:
    expected_return: float
    gradient: Floats
    """Of the undiscounted return, flat."""
    solution: Solution
    """Under the estimators' γ."""
    scores: Floats | None
    """∇log π(a | s) in row s·A + a, where that table is small enough."""
    optimal_baseline: float | None


def solve_subject(subject: Subject) -> Exact | None:
    table, steps = subject.task.compiled, subject.task.max_episode_steps
    if not isinstance(table, TableEnv) or steps is None or subject.policy.actor.network.memory_size:
        return None
    steps, pairs = min(steps, table.horizon or steps), table.outcomes.chance[..., 0].size
    if steps * pairs > _MOST_VALUES:
        return None

    actor: Any = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), subject.policy.actor)
    if (mdp := subject.mdp) is not None:
        actor = jax.tree.map(lambda _: mdp.logits, actor)  # with every digit of the file
    states = Inputs((np.arange(len(table.initial))[:, None],), table.masks)
    gamma = subject.algorithm.gamma
    with jax.enable_x64():
        logits = np.asarray(_logits(actor, states))
        plain = solve(table, steps, logits)
        gradient = np.asarray(_chain_rule(actor, states, plain.gradient()))
        fits = pairs * max(gradient.size, pairs) <= _MOST_SCORE_ENTRIES
        scores = np.asarray(_all_scores(actor, states)) if fits else None

    solution, baseline = plain if gamma == 1 else solve(table, steps, logits, gamma), None
    if scores is not None and steps * pairs * table.outcomes.chance.size <= _MOST_BASELINE_WORK:
        baseline = solution.optimal_baseline(scores)
    return Exact(plain.expected_return, gradient, solution, scores, baseline)


@jax.jit
def _logits(actor: Actor, states: Inputs) -> Array:
    distribution = actor(states)
    assert isinstance(distribution, Categorical)
    return distribution.logits[:, 0]


@jax.jit
def _chain_rule(actor: Actor, states: Inputs, slopes: Array) -> Array:
    gradient: Array = ravel_pytree(jax.vjp(lambda at: _logits(at, states), actor)[1](slopes))[0]
    return gradient


@jax.jit
def _all_scores(actor: Actor, states: Inputs) -> Array:
    def score(state: Array, action: Array) -> Array:
        inputs = jax.tree.map(lambda array: array[state][None], states)
        samples = Samples(inputs, action[None, None], jnp.zeros(1), jnp.ones(1))
        flat: Array = ravel_pytree(jax.grad(lambda at: objectives(at, samples)[0])(actor))[0]
        return flat

    return jax.vmap(score)(*jnp.indices(_logits(actor, states).shape).reshape(2, -1))
