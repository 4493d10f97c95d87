"""Collects from Gymnasium environments, which are stepped in Python."""

import itertools
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import numpy as np
from jax import Array

from policygrad.algorithms import Algorithm
from policygrad.collect.experience import (
    SEGMENT,
    AnyLearner,
    Experience,
    Learner,
    by_episode,
    segment_keys,
)
from policygrad.envs.checked import CheckedEnv, episode_seeds
from policygrad.envs.task import LONGEST_EPISODE, Task
from policygrad.errors import UsageError
from policygrad.policies.policy import Policy
from policygrad.policies.spaces import Space
from policygrad.programs import program

Act: TypeAlias = Callable[[np.ndarray, np.ndarray], tuple[Array, Array, Array]]

_FIRST_PADDED_LENGTH = 1024


class HostCollector:
    def __init__(self, task: Task, algorithm: Algorithm, seed: np.random.SeedSequence) -> None:
        self._task, self._n_steps, self._episodes = task, algorithm.n_steps, algorithm.episodes
        self._key = jax.random.key(seed.generate_state(1)[0])
        self._envs = [
            CheckedEnv(env, copy) for copy, env in enumerate(task.make_copies(algorithm.n_envs))
        ]
        seeds = episode_seeds(seed, algorithm.n_envs, evaluation=False)
        self._observations = np.stack(list(map(CheckedEnv.reset, self._envs, seeds)))
        self._steps = np.zeros(algorithm.n_envs, np.int32)
        self._started = 0
        self._padded_length = min(task.max_episode_steps or LONGEST_EPISODE, _FIRST_PADDED_LENGTH)

    def collect(self, policy: Policy) -> Experience:
        self._key, key = _split(self._key)
        if self._episodes is None:
            return self._segment(policy, key, 0, self._n_steps)

        self._started, segments = 0, []
        for number in itertools.count():
            segments.append(self._segment(policy, key, number, SEGMENT))
            if self._started == self._episodes and not self._steps.any():
                break
            if self._task.max_episode_steps is None and self._steps.max() > LONGEST_EPISODE:
                raise UsageError(
                    f"An episode has not ended after {LONGEST_EPISODE:,} steps, and this "
                    "algorithm needs whole episodes. Set max_episode_steps."
                )
        stream = Experience(*map(np.concatenate, zip(*segments, strict=True)))
        # Each new length compiles the update again, so the padding only grows, and by doubling.
        while self._padded_length <= stream.step.max():
            self._padded_length *= 2
        return by_episode(stream, self._episodes, self._padded_length)

    def prepare(self, learner: Learner) -> None:
        policy, copies = learner.policy, len(self._envs)
        rows = SEGMENT if self._episodes else self._n_steps
        noise = _noise(policy.action_space, _split(self._key)[1], 0, (rows, copies))
        _acting(policy)(self._observations, np.asarray(noise)[0])
        shape = (self._padded_length, self._episodes) if self._episodes else (rows, copies)
        _learn(learner, self._blank(policy, shape))[1].block_until_ready()

    def advance(self, learner: AnyLearner, until: int) -> tuple[AnyLearner, np.ndarray]:
        learner, row = _learn(learner, self.collect(learner.policy))
        return learner, np.array(row)[None]

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _segment(self, policy: Policy, key: Array, number: int, rows: int) -> Experience:
        shape, act = (rows, len(self._envs)), _acting(policy)
        noise = np.asarray(_noise(policy.action_space, key, number, shape))
        record = self._blank(policy, shape)
        for t in range(rows):
            record.observation[t], record.step[t] = self._observations, self._steps
            record.action[t], record.log_prob[t], chosen = act(record.observation[t], noise[t])
            actions = np.array(chosen, policy.action_space.dtype)
            for copy, env in enumerate(self._envs):
                if self._episodes and not self._steps[copy]:
                    if self._started == self._episodes:
                        continue
                    self._started += 1
                observation, reward, terminated, truncated = env.step(actions[copy])
                record.next_observation[t, copy], record.reward[t, copy] = observation, reward
                record.valid[t, copy] = True
                self._steps[copy] += 1
                if terminated or truncated:
                    record.terminated[t, copy], record.truncated[t, copy] = terminated, truncated
                    observation, self._steps[copy] = env.reset(), 0
                self._observations[copy] = observation
        return record

    def _blank(self, policy: Policy, shape: tuple[int, int]) -> Experience:
        def zeros(dtype: Any, *trailing: Any) -> np.ndarray:
            return np.zeros((*shape, *trailing), dtype)

        observation = (self._observations.dtype, *self._observations.shape[1:])
        return Experience(
            observation=zeros(*observation),
            action=zeros(*policy.action_space.sample_layout),
            log_prob=zeros(np.float32),
            reward=zeros(np.float32),
            terminated=zeros(bool),
            truncated=zeros(bool),
            next_observation=zeros(*observation),
            step=zeros(np.int32),
            valid=zeros(bool),
        )


def _acting(policy: Policy) -> Act:
    # Taking the policy apart costs as much as running it, so do that once and not at each step.
    leaves, structure = jax.tree.flatten(policy)
    return lambda observations, noise: _act(structure, leaves, observations, noise)


@jax.jit(static_argnums=0)
def _act(structure: Any, leaves: list[Array], observations: Array, noise: Array) -> Any:
    policy = jax.tree.unflatten(structure, leaves)
    distribution = policy(observations)
    action = distribution.sample(noise)
    return action, distribution.log_prob(action), policy.action_space.action(action)


@jax.jit(static_argnums=(0, 3))
def _noise(space: Space, key: Array, segment: int, shape: tuple[int, int]) -> Array:
    return space.noise(segment_keys(key, segment)[0], shape)


@jax.jit
def _split(key: Array) -> tuple[Array, ...]:
    return tuple(jax.random.split(key))


@program
def _learn(learner: Learner, experience: Experience) -> Any:
    return learner.learn(experience)
