"""Two collectors that return the same record: one compiled, one on the host.

Both have `start`, `collect`, `snapshot` and `restore`, which pass along a `position`: the state of
a compiled environment's copies, or None on the host.
"""

from typing import TypeAlias

import numpy as np

from policygrad.backend.processes import ALONE, ProcessGroup
from policygrad.config.algorithm import Algorithm
from policygrad.envs.task import Task
from policygrad.training.collect.compiled import CompiledCollector
from policygrad.training.collect.host import HostCollector

Collector: TypeAlias = CompiledCollector | HostCollector


def make_collector(
    task: Task, algorithm: Algorithm, seed: np.random.SeedSequence, group: ProcessGroup = ALONE
) -> Collector:
    if task.compiled:
        return CompiledCollector(task, algorithm, seed)
    return HostCollector(task, algorithm, seed, group)
