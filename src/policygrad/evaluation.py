"""Scores a policy on the real environment."""

from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from policygrad.envs.checked import CheckedEnv, episode_seeds
from policygrad.envs.task import LONGEST_EPISODE, Task
from policygrad.errors import UsageError
from policygrad.policies.policy import Policy
from policygrad.policies.spaces import describe_spaces

_MOST_COPIES = 10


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


def evaluate(
    policy: Policy, task: Task, episodes: int, seed: int, *, sample: bool = False
) -> Evaluation:
    """Each episode has its own seed, and every one is played out, so short ones get no favour."""
    require_fit(policy, task)
    seeds = episode_seeds(np.random.SeedSequence(seed), episodes, evaluation=True)
    rng = np.random.default_rng(seed) if sample else None
    most_steps = max(task.max_episode_steps or 0, LONGEST_EPISODE)
    with ExitStack() as stack:
        copies = task.make_copies(min(episodes, _MOST_COPIES))
        envs = [CheckedEnv(stack.enter_context(env), copy) for copy, env in enumerate(copies)]
        groups = [
            _play(policy, envs, seeds[first : first + len(envs)], most_steps, rng)
            for first in range(0, episodes, len(envs))
        ]
    returns = tuple(total for group in groups for total in group.returns)
    return Evaluation(returns, sum(group.unfinished for group in groups))


def require_fit(policy: Policy, task: Task) -> None:
    spaces = describe_spaces(task.observation_space, task.action_space)
    if spaces != (policy.observation_space, policy.action_space):
        raise UsageError(f"The spaces of {task.name} differ from those the policy was trained on.")


def _play(
    policy: Policy,
    envs: list[CheckedEnv],
    seeds: list[int],
    most_steps: int,
    rng: np.random.Generator | None,
) -> Evaluation:
    """One episode for each seed, side by side. Actions are greedy without `rng`."""
    starts = np.stack(list(map(CheckedEnv.reset, envs, seeds)))
    # A short last group is padded, so that it runs the same compiled program.
    observations = np.resize(starts, (len(envs), *starts.shape[1:]))
    returns, playing = [0.0] * len(seeds), list(range(len(seeds)))
    for _ in range(most_steps):
        noise_seed = rng.integers(2**32, dtype=np.uint32) if rng else None
        actions = policy.actions(observations, noise_seed)
        for copy in list(playing):
            observations[copy], reward, *ended = envs[copy].step(actions[copy])
            returns[copy] += reward
            if any(ended):
                playing.remove(copy)
        if not playing:
            break
    return Evaluation(tuple(returns), len(playing))
