"""How much of REINFORCE's work on CartPole-v1 is spent on rows that are no episode's step."""

import numpy as np

import policygrad as pg
from policygrad.algorithms.experience import SEGMENT
from policygrad.config.algorithm import DEFAULT_STEPS
from policygrad.training.devices import chunk_size

PASSES = np.array([1, 3])  # a row's cost in a rollout, and forward and back in the update


def rows_of_a_run(seed):
    """For each batch: its steps, and the rows of its rollout, its update and its arrays."""
    agent = pg.Agent("CartPole-v1", "reinforce", seed=seed)
    state, algorithm = agent.init(), agent.algorithm
    chunk = chunk_size(state.policy)
    while state.steps < DEFAULT_STEPS["reinforce"]:
        state, experience = agent.collect(state)
        lengths = np.sum(np.asarray(experience.valid), axis=0)
        rolled = -(-lengths.max() // SEGMENT) * SEGMENT * algorithm.n_envs
        yield lengths.sum(), rolled, -(-lengths.sum() // chunk) * chunk, experience.valid.size
        state, _ = agent.update(state, experience)


def main():
    runs = [np.array(list(rows_of_a_run(seed))) for seed in range(5)]
    print("| steps | all network work | rollouts | updates | arrays |\n|---|--:|--:|--:|--:|")
    for name, limit in [("the first 100,000", 10**5), ("the whole run", np.inf)]:
        steps, *rows = sum(run[run[:, 0].cumsum() <= limit].sum(axis=0) for run in runs)
        shares = 1 - steps / np.array([np.average(rows[:2], weights=PASSES), *rows])
        print(f"| {name} |", " | ".join(f"{share:.0%}" for share in shares), "|")


if __name__ == "__main__":
    main()
