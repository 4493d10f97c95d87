"""Scores a policy on the real environment."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from policygrad.envs.task import LONGEST_EPISODE, Task
from policygrad.errors import UsageError
from policygrad.hosting.board import Pool
from policygrad.hosting.checked import episode_seeds
from policygrad.policies.policy import Policy
from policygrad.spaces import Spaces

_FEW_COPIES, _MANY_COPIES = 10, 100


@dataclass(frozen=True)
class Evaluation:
    returns: tuple[float, ...]
    unfinished: int
    """Episodes that were cut off because they seemed never to end."""

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def std(self) -> float:
        return float(np.std(self.returns))

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's 95% confidence interval for the expected return, given two episodes or more."""
        from scipy.special import stdtrit

        if not (freedom := len(self.returns) - 1):
            return None
        reach = float(stdtrit(freedom, 0.975)) * self.std / math.sqrt(freedom)
        return self.mean - reach, self.mean + reach


def play(
    policy: Policy,
    task: Task,
    episodes: int,
    seed: int,
    *,
    sample: bool = False,
    watch: Callable[[], object] | None = None,
) -> Evaluation:
    """Each episode has its own seed, and every one is played out, so short ones get no favour.

    `watch` is called after each reset and step.
    """
    require_fit(policy.spaces, task)
    seeds = episode_seeds(np.random.SeedSequence(seed), episodes, evaluation=True)
    rng = np.random.default_rng(seed) if sample else None
    most_steps = max(task.max_episode_steps or 0, LONGEST_EPISODE)
    copies = task.source.copies or min(episodes, _MANY_COPIES if episodes > 5000 else _FEW_COPIES)
    with closing(task.open(copies)) as pool:
        pool.board.restarts[:] = False
        groups = [
            _side_by_side(policy, pool, seeds[first : first + copies], most_steps, rng, watch)
            for first in range(0, episodes, copies)
        ]
    returns = tuple(total for group in groups for total in group.returns)
    return Evaluation(returns, sum(group.unfinished for group in groups))


def require_fit(ours: Spaces, task: Task) -> None:
    theirs = task.spaces
    if (ours.observations, ours.actions) != (theirs.observations, theirs.actions):
        raise UsageError(f"The spaces of {task.name} differ from those the policy was trained on.")
    if ours.masks and not theirs.masks:
        raise UsageError(f"The policy was trained with action masks, and {task.name} gives none.")


def _side_by_side(
    policy: Policy,
    pool: Pool,
    seeds: list[int],
    most_steps: int,
    rng: np.random.Generator | None,
    watch: Callable[[], object] | None,
) -> Evaluation:
    """One episode for each seed. Actions are greedy without `rng`."""
    board = pool.board
    pool.reset(dict(enumerate(seeds)))
    board.playing[:] = np.arange(len(board.playing)) < len(seeds)
    returns, memory = np.zeros(len(board.playing)), policy.blank_memory(len(board.playing))
    for step in range(most_steps + 1):
        if watch:
            watch()
        if step == most_steps or not board.playing.any():
            break
        actions, memory = policy.act(*board.view(board.current), memory, rng)
        board.post(actions)
        pool.step()
        returns[board.playing] += board.reward[board.playing]
        board.playing &= ~(board.terminated | board.truncated)
    return Evaluation(tuple(returns[: len(seeds)].tolist()), int(board.playing.sum()))
