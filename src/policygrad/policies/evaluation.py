"""Scores a policy on the real environment."""

import math
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import dataclass

import numpy as np

from policygrad.envs.host.buffers import GOES_ON, Pool, Reseed, Start
from policygrad.envs.host.generators import globals_kept
from policygrad.envs.host.local import episode_seeds
from policygrad.envs.spaces import Spaces
from policygrad.envs.task import Task
from policygrad.errors import UsageError, logger
from policygrad.policies.policy import Policy

_FEW_COPIES, _MANY_COPIES = 10, 100


@dataclass(frozen=True)
class Evaluation:
    """A policy's score over some episodes."""

    returns: tuple[float, ...]
    """The return of each episode."""
    unfinished: int
    """How many episodes were cut because they seemed never to end. Evaluation stops at those."""

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def std(self) -> float:
        return float(np.std(self.returns))

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's 95% interval for the expected return: None for one episode, or a cut one."""
        from scipy.special import stdtrit

        if self.unfinished or not (freedom := len(self.returns) - 1):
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
    pool: Pool | None = None,
    midway: bool = False,
) -> Evaluation:
    """Play every episode to its end, so that short ones get no favour.

    A stateless task gets a seed for each episode. Any other is seeded once, and goes from episode
    to episode as in a plain loop. It plays on `pool` if given, and `midway` says that training will
    go on there. `watch` is called after each reset and step.
    """
    require_fit(policy.spaces, task)
    seeds = episode_seeds(np.random.SeedSequence(seed), episodes, evaluation=True)
    starts: list[Start] = [
        Reseed(each) if midway and not task.stateless else each for each in seeds
    ]
    rng = np.random.default_rng(seed) if sample else None
    most_steps = max(task.max_episode_steps or 0, task.endless_after)
    copies = (
        min(episodes, _MANY_COPIES if episodes > 5000 else _FEW_COPIES) if task.stateless else 1
    )
    returns: list[float] = []
    with globals_kept(), nullcontext(pool) if pool else closing(task.open(copies)) as playing:
        buffers, unfinished, is_first = playing.buffers, 0, True
        copies = len(buffers.playing) if task.varied else min(copies, len(buffers.playing))
        buffers.restarts[:] = False
        while (done := len(returns)) < episodes and not unfinished:
            count = min(copies, episodes - done)
            own = starts[done : done + count] if is_first or task.stateless else [None] * count
            playing.reset(dict(enumerate(own)))
            began_before = is_first and GOES_ON in buffers.report[:count, 1]
            may_repeat = is_first and not task.stateless
            begin_alike = may_repeat and all((a[:count] == a[0]).all() for a in buffers.current)
            totals, unfinished = _side_by_side(policy, playing, count, most_steps, rng, watch)
            if begin_alike and len(set(totals)) == 1:
                totals, copies = totals[:1], 1  # copies that repeat each other count once
            returns += [] if began_before and not unfinished else totals
            is_first = False
        buffers.restarts[:] = True
    if unfinished:
        logger.warning(
            f"An episode of {task.name} had not ended after {most_steps:,} steps, so evaluation "
            "cut it there and stopped. Set max_episode_steps to choose its length."
        )
    return Evaluation(tuple(returns), min(unfinished, len(returns)))


def require_fit(ours: Spaces, task: Task) -> None:
    theirs = task.spaces
    if (ours.observations, ours.actions) != (theirs.observations, theirs.actions):
        raise UsageError(f"The spaces of {task.name} differ from those the policy was trained on.")
    if ours.masks and not theirs.masks:
        raise UsageError(f"The policy was trained with action masks, and {task.name} gives none.")


def _side_by_side(
    policy: Policy,
    pool: Pool,
    count: int,
    most_steps: int,
    rng: np.random.Generator | None,
    watch: Callable[[], object] | None,
) -> tuple[list[float], int]:
    """The returns of the first copies' episodes, and how many were cut. Greedy without `rng`."""
    buffers = pool.buffers
    buffers.playing[:] = np.arange(len(buffers.playing)) < count
    rows = 1 if count == 1 and pool.can_wait else len(buffers.playing)  # the others need no action
    current = policy.narrowed([array[:rows] for array in buffers.current])
    view = buffers.view(current.arrays)
    returns, memory = np.zeros(len(buffers.playing)), policy.blank_memory(rows)
    for step in range(most_steps + 1):
        if watch:
            watch()
        if step == most_steps or not buffers.playing.any():
            break
        current.refresh()
        actions, memory = policy.act(*view, memory, rng)
        buffers.post(actions)
        pool.step()
        returns[buffers.playing] += buffers.reward[buffers.playing]
        if (ended := buffers.playing & (buffers.terminated | buffers.truncated)).any():
            totals, lengths = buffers.report.T
            returns = np.where(ended & (lengths > 0), totals, returns)
            buffers.playing &= ~ended | (lengths == GOES_ON)
            if memory is not None:
                memory[ended[:rows]] = 0
    return returns[:count].tolist(), int(buffers.playing.sum())
