"""Two collectors that return the same record: one compiled, one on the host."""

import numpy as np

from policygrad.algorithms import Algorithm
from policygrad.collect.compiled import CompiledCollector
from policygrad.collect.experience import Collector
from policygrad.collect.host import HostCollector
from policygrad.envs.task import Task


def make_collector(task: Task, algorithm: Algorithm, seed: np.random.SeedSequence) -> Collector:
    return (CompiledCollector if task.compiled else HostCollector)(task, algorithm, seed)
