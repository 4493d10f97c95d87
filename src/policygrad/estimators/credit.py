"""How reward is credited to each step.

Arrays have shape [T, ...], and a column may hold several episodes back to back. `next_values[t]`
is V of step t's true successor, before any reset. Termination removes the bootstrap. Either flag
cuts the trace, and so does the last row.
"""

from array_api_compat import array_namespace

from policygrad.estimators.arrays import (
    Array,
    backward_sum,
    continues,
    require_shapes,
    row_numbers,
    shift_up,
    where,
)


def discounted_rewards(rewards: Array, valid: Array | None = None, *, gamma: float = 1.0) -> Array:
    """γ^t r_t, and 0 where not `valid`. Each column is one episode that starts in row 0."""
    require_shapes(rewards=rewards, valid=valid)
    rewards = rewards * 1.0
    discounted = gamma ** row_numbers(rewards) * rewards
    return discounted if valid is None else where(valid, discounted, 0.0)


def total_return(rewards: Array, valid: Array | None = None, *, gamma: float = 1.0) -> Array:
    """R = Σ_t γ^t r_t, repeated in every row. Each column is one episode that starts in row 0."""
    xp = array_namespace(rewards)
    returns = xp.sum(discounted_rewards(rewards, valid, gamma=gamma), axis=0, keepdims=True)
    return xp.broadcast_to(returns, rewards.shape)


def reward_to_go(
    rewards: Array, terminated: Array, truncated: Array, *, gamma: float = 1.0
) -> Array:
    """G_t = Σ_{k≥t} γ^(k−t) r_k, to the episode's end. A time limit counts as the end."""
    require_shapes(rewards=rewards, terminated=terminated, truncated=truncated)
    rewards = rewards * 1.0
    return backward_sum(rewards, gamma * continues(terminated, truncated, rewards))


def td_target(rewards: Array, next_values: Array, terminated: Array, *, gamma: float) -> Array:
    """r_t + γ V(s_{t+1}), or r_t alone at a termination."""
    require_shapes(rewards=rewards, next_values=next_values, terminated=terminated)
    return rewards + gamma * where(terminated, 0.0, next_values)


def td_error(
    rewards: Array, values: Array, next_values: Array, terminated: Array, *, gamma: float
) -> Array:
    """δ_t = r_t + γ V(s_{t+1}) − V(s_t)."""
    require_shapes(rewards=rewards, values=values)
    return td_target(rewards, next_values, terminated, gamma=gamma) - values


def gae(
    rewards: Array,
    values: Array,
    next_values: Array,
    terminated: Array,
    truncated: Array,
    *,
    gamma: float,
    gae_lambda: float,
) -> Array:
    """A_t = Σ_{k≥t} (γλ)^(k−t) δ_k. Add `values` for the λ-return."""
    require_shapes(rewards=rewards, truncated=truncated)
    errors = td_error(rewards, values, next_values, terminated, gamma=gamma)
    return backward_sum(errors, gamma * gae_lambda * continues(terminated, truncated, errors))


def n_step(
    rewards: Array,
    values: Array,
    next_values: Array,
    terminated: Array,
    truncated: Array,
    *,
    gamma: float,
    td_steps: int,
) -> Array:
    """A_t = Σ_{k<n} γ^k r_{t+k} + γ^n V(s_{t+n}) − V(s_t), with fewer steps near an end.

    That is the sum of the next n discounted δ: the sum to the end, less the part n rows later.
    """
    xp = array_namespace(rewards)
    to_end = gae(rewards, values, next_values, terminated, truncated, gamma=gamma, gae_lambda=1.0)
    ones = xp.ones_like(to_end, dtype=xp.int32)
    steps_left = backward_sum(ones, continues(terminated, truncated, ones))
    return to_end - where(steps_left > td_steps, gamma**td_steps * shift_up(to_end, td_steps), 0.0)
