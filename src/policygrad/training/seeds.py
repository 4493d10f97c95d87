"""Several seeds of one job. Each is a whole run, and compiled ones run at once."""

import dataclasses
import re
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from policygrad.config.train import TrainConfig
from policygrad.errors import UsageError
from policygrad.machine import cores
from policygrad.progress import Progress
from policygrad.runs.interrupts import Interrupts
from policygrad.runs.writer import Callback
from policygrad.training.loop import Trainer
from policygrad.training.run import Run
from policygrad.training.setup import Setup
from policygrad.training.vmapped import train_together

if TYPE_CHECKING:
    from policygrad.stats.figures import Estimate

_SECONDS_BETWEEN_SUMS = 0.05


@dataclass(frozen=True)
class Runs:
    """The result of `train` with `seeds`: a `Run` for each seed, and their score together."""

    runs: list[Run] = field(repr=False)
    """The runs, in the order of their seeds."""
    path: Path | None
    compile_seconds: float
    train_seconds: float
    """The time from the first update to the last."""

    @property
    def return_iqm(self) -> "Estimate":
        """The interquartile mean of the runs' final scores, with a 95% bootstrap interval."""
        from policygrad.stats import interquartile_mean

        return interquartile_mean([run.return_mean for run in self.runs])

    @property
    def return_mean(self) -> float:
        return fmean(run.return_mean for run in self.runs)

    @property
    def return_std(self) -> float:
        """The standard deviation of the final scores between seeds."""
        return float(np.std([run.return_mean for run in self.runs]))

    @property
    def training_return(self) -> float | None:
        return _training_return(self.runs)

    @property
    def unfinished_episodes(self) -> int:
        return sum(run.unfinished_episodes for run in self.runs)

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
    job: TrainConfig,
    setup: Setup,
    callback: Callback | None = None,
    progress: Callable[[Progress], object] | None = None,
) -> Runs:
    assert job.seeds is not None
    _check_folder(job)
    seeds, placement = range(job.seed, job.seed + job.seeds), setup.placement
    tally, called_off = _Tally(job, progress), threading.Event()

    def report(seed: int, own: Progress) -> None:
        if called_off.is_set():
            raise _CalledOffError
        tally.note(seed, own)

    def trainer(seed: int) -> Trainer:
        out = job.out and job.out / f"seed-{seed}"
        own = dataclasses.replace(job, seed=seed, seeds=None, out=out)
        told = callback and (lambda metrics: callback({"seed": seed, **metrics}))
        return Trainer(own, setup, told, partial(report, seed))

    trainers = list(map(trainer, seeds))
    # Python steps a host environment, so threads would only take turns.
    if setup.task.compiled is None or placement.devices > 1:
        for each in trainers:
            each.train()
    elif (size := placement.seeds_at_once) > 1:
        for first in range(0, job.seeds, size):
            train_together(trainers[first : first + size])
    else:
        with Interrupts(), ThreadPoolExecutor(cores()) as pool:
            try:
                futures = [pool.submit(each.train) for each in trainers]
                for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                    future.result()
            except BaseException:
                called_off.set()
                pool.shutdown(wait=False, cancel_futures=True)
                raise
    return Runs([each.result() for each in trainers], job.out, *tally.seconds())


class _Tally:
    """The progress of all the seeds as one."""

    def __init__(self, job: TrainConfig, progress: Callable[[Progress], object] | None) -> None:
        self._job, self._progress, self._lock = job, progress, threading.Lock()
        self._latest: dict[int, Progress] = {}
        self._started, self._told = time.perf_counter(), 0.0
        self._span: tuple[float, float] | None = None

    def note(self, seed: int, own: Progress) -> None:
        with self._lock:
            self._latest[seed], now = own, time.perf_counter()
            if own.seconds:
                self._span = self._span[0] if self._span else now - own.seconds, now
            is_due = own.steps >= own.total_steps or now - self._told > _SECONDS_BETWEEN_SUMS
            if self._progress and ((own.seconds and is_due) or len(self._latest) == 1):
                self._progress(_together(self._latest, self._job, self.seconds()[1]))
                self._told = now

    def seconds(self) -> tuple[float, float]:
        """Before the first update, and from there to the latest."""
        first, last = self._span or [time.perf_counter()] * 2
        return first - self._started, last - first


def _together(latest: dict[int, Progress], job: TrainConfig, seconds: float) -> Progress:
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


def _check_folder(job: TrainConfig) -> None:
    names = [path.name for path in job.out.iterdir()] if job.out and job.out.is_dir() else []
    if names and not (job.resume and any(re.fullmatch(r"seed-\d+", name) for name in names)):
        raise UsageError(
            f"{job.out} is not empty, and is never overwritten. Name a new folder, or continue "
            "its seeds with --resume."
        )
