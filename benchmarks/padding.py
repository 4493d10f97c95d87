"""How much of REINFORCE's work on CartPole-v1 is spent on rows that are no episode's step."""

import jax
import numpy as np

import policygrad as pg
from policygrad.algorithms.estimate import chunk_size
from policygrad.algorithms.experience import SEGMENT
from policygrad.algorithms.update import make_learner
from policygrad.config.algorithm import DEFAULT_STEPS
from policygrad.envs.task import find_task
from policygrad.policies.policy import make_policy
from policygrad.training.collect import make_collector

PASSES = np.array([1, 3])  # a row's cost in a rollout, and forward and back in the update
learn = jax.jit(lambda learner, experience: learner.learn(experience)[0])


def rows_of_a_run(seed):
    """For each batch: its steps, and the rows of its rollout, its update and its arrays."""
    task, algorithm, rng = find_task("CartPole-v1"), pg.reinforce(), np.random.default_rng(seed)
    policy, total = make_policy(task.spaces, algorithm, rng), DEFAULT_STEPS["reinforce"]
    learner, chunk = make_learner(policy, algorithm, total, rng), chunk_size(policy)
    collector = make_collector(task, algorithm, np.random.SeedSequence(seed))
    while learner.steps < total:
        experience = collector.collect(learner.policy)
        lengths = np.sum(np.asarray(experience.valid), axis=0)
        rolled = -(-lengths.max() // SEGMENT) * SEGMENT * algorithm.n_envs
        yield lengths.sum(), rolled, -(-lengths.sum() // chunk) * chunk, experience.valid.size
        learner = learn(learner, experience)


def main():
    runs = [np.array(list(rows_of_a_run(seed))) for seed in range(5)]
    print("| steps | all network work | rollouts | updates | arrays |\n|---|--:|--:|--:|--:|")
    for name, limit in [("the first 100,000", 10**5), ("the whole run", np.inf)]:
        steps, *rows = sum(run[run[:, 0].cumsum() <= limit].sum(axis=0) for run in runs)
        shares = 1 - steps / np.array([np.average(rows[:2], weights=PASSES), *rows])
        print(f"| {name} |", " | ".join(f"{share:.0%}" for share in shares), "|")


if __name__ == "__main__":
    main()
