"""Two collectors that return the same record: one compiled, one on the host."""

import numpy as np

from policygrad.algorithms import Algorithm
from policygrad.collect.compiled import CompiledCollector
from policygrad.collect.convoy import Seat
from policygrad.collect.experience import Collector
from policygrad.collect.host import HostCollector
from policygrad.crew import ALONE, Crew
from policygrad.envs.task import Task


def make_collector(
    task: Task,
    algorithm: Algorithm,
    seed: np.random.SeedSequence,
    crew: Crew = ALONE,
    seat: Seat | None = None,
) -> Collector:
    if task.compiled:
        return CompiledCollector(task, algorithm, seed, seat)
    return HostCollector(task, algorithm, seed, crew)
