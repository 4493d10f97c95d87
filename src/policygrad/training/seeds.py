"""Several seeds of one job. Each is a whole run, and compiled ones take a core each."""

import dataclasses
import re
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from policygrad.algorithms import Algorithm
from policygrad.errors import UsageError
from policygrad.hosting.sources import cores
from policygrad.jobs import Job
from policygrad.progress import Progress
from policygrad.runs.interrupts import Interrupts
from policygrad.runs.writer import Callback
from policygrad.training.loop import Trainer, staffed_task
from policygrad.training.run import Run

if TYPE_CHECKING:
    from policygrad.stats.figures import Figure


@dataclass(frozen=True)
class Runs:
    runs: list[Run] = field(repr=False)
    """In the order of their seeds."""
    path: Path | None
    compile_seconds: float
    train_seconds: float
    """From the first update to the last."""

    @property
    def return_iqm(self) -> "Figure":
        """The interquartile mean of the runs' final scores, with a 95% bootstrap interval."""
        from policygrad.stats import interquartile_mean

        return interquartile_mean([run.return_mean for run in self.runs])

    @property
    def return_mean(self) -> float:
        return fmean(run.return_mean for run in self.runs)

    @property
    def return_std(self) -> float:
        """Between seeds."""
        return float(np.std([run.return_mean for run in self.runs]))

    @property
    def training_return(self) -> float | None:
        return _training_return(self.runs)

    @property
    def steps(self) -> int:
        return sum(run.steps for run in self.runs)

    @property
    def steps_per_second(self) -> float:
        steps = self.steps - sum(run.resumed_from for run in self.runs)
        return steps / self.train_seconds if self.train_seconds else 0.0


class _CalledOffError(Exception):
    """Ends a seed, which then saves, because another failed or a signal came."""


def train_seeds(
    job: Job,
    algorithm: Algorithm,
    callback: Callback | None = None,
    progress: Callable[[Progress], object] | None = None,
) -> Runs:
    assert job.seeds is not None
    task, seeds = staffed_task(job), range(job.seed, job.seed + job.seeds)
    _check_folder(job)
    latest: dict[int, Progress] = {}
    started, moments, called_off = time.perf_counter(), list[float](), threading.Event()
    lock = threading.Lock()

    def report(seed: int, own: Progress) -> None:
        if called_off.is_set():
            raise _CalledOffError
        with lock:
            latest[seed] = own
            if own.seconds:
                now = time.perf_counter()
                moments[:] = moments[0] if moments else now - own.seconds, now
            if progress and (own.seconds or len(latest) == 1):
                progress(_together(latest, job, moments[1] - moments[0] if moments else 0.0))

    def train_one(seed: int) -> Trainer:
        own = dataclasses.replace(
            job, seed=seed, seeds=None, out=job.out and job.out / f"seed-{seed}"
        )
        told = callback and (lambda metrics: callback({"seed": seed, **metrics}))
        return Trainer(own, algorithm, told, lambda each: report(seed, each), task).train()

    if task.compiled is None:  # Python steps it, so threads would only take turns
        trainers = list(map(train_one, seeds))
    else:
        with Interrupts(), ThreadPoolExecutor(cores()) as pool:
            futures = [pool.submit(train_one, seed) for seed in seeds]
            try:
                for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                    future.result()
            finally:
                called_off.set()
                pool.shutdown(cancel_futures=True)
        trainers = [future.result() for future in futures]
    first, last = moments or [time.perf_counter()] * 2
    return Runs([each.result() for each in trainers], job.out, first - started, last - first)


def _together(latest: dict[int, Progress], job: Job, seconds: float) -> Progress:
    return Progress(
        sum(min(each.steps, job.total_steps) for each in latest.values()),
        job.total_steps * (job.seeds or 1),
        seconds,
        _training_return(latest.values()),
        sum(min(each.resumed_from, job.total_steps - 1) for each in latest.values()),
    )


def _training_return(seeds: Iterable[Run | Progress]) -> float | None:
    known = [each.training_return for each in seeds if each.training_return is not None]
    return fmean(known) if known else None


def _check_folder(job: Job) -> None:
    names = [path.name for path in job.out.iterdir()] if job.out and job.out.is_dir() else []
    if names and not (job.resume and any(re.fullmatch(r"seed-\d+", name) for name in names)):
        raise UsageError(
            f"{job.out} is not empty, and is never overwritten. Name a new folder, or continue "
            "its seeds with --resume."
        )
