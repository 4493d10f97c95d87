"""Two collectors that return the same record: one compiled, one on the host."""

import numpy as np

from policygrad.algorithms.experience import Collector
from policygrad.backend.processes import ALONE, ProcessGroup
from policygrad.config.algorithm import Algorithm
from policygrad.envs.task import Task
from policygrad.training.collect.compiled import CompiledCollector
from policygrad.training.collect.convoy import Seat
from policygrad.training.collect.host import HostCollector


def make_collector(
    task: Task,
    algorithm: Algorithm,
    seed: np.random.SeedSequence,
    process_group: ProcessGroup = ALONE,
    seat: Seat | None = None,
) -> Collector:
    if task.compiled:
        return CompiledCollector(task, algorithm, seed, seat)
    return HostCollector(task, algorithm, seed, process_group)
