"""Keeps a run's folder up to date: its logs every second, and a checkpoint now and then."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from typing import Any, TypeAlias

import numpy as np

from policygrad.config.finetune import FinetuneConfig
from policygrad.config.train import TrainConfig
from policygrad.errors import UsageError
from policygrad.runs import folder
from policygrad.runs.interrupts import Interrupts
from policygrad.runs.logs import Log
from policygrad.runs.tensorboard import TensorBoard

Callback: TypeAlias = Callable[[dict[str, float]], object]

_SECONDS_BETWEEN_FLUSHES = 1.0


class Writer:
    """`reached` hands it each finished update, as a function that would write that checkpoint."""

    def __init__(
        self,
        logs: Mapping[str, Log],
        seconds: float,
        board: TensorBoard | None,
        signals: Interrupts,
    ) -> None:
        self._logs, self._seconds, self._board, self._signals = logs, seconds, board, signals
        self._unsaved: Callable[[], None] | None = None
        self._flushed = self._saved = time.monotonic()

    def reached(self, save: Callable[[], None]) -> None:
        self._unsaved, now = save, time.monotonic()
        self._signals.check()
        if now - self._saved >= self._seconds:
            self.save()
        elif now - self._flushed >= _SECONDS_BETWEEN_FLUSHES:
            with self._signals.held():
                self._flush(sync=False)

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Around an update that is made in place, and cannot be saved half done."""
        with self._signals.held():
            self._unsaved = None
            yield

    def save(self) -> None:
        with self._signals.held():
            if self._unsaved:
                # Logs go first: rows past the checkpoint can be dropped, and lost ones not made up.
                self._flush(sync=True)
                self._unsaved()
            self._unsaved, self._saved = None, time.monotonic()

    def _flush(self, *, sync: bool) -> None:
        for group, log in self._logs.items():
            rows = log.flush(sync=sync)
            if self._board:
                self._board.write(group, rows)
        self._flushed = time.monotonic()


@contextmanager
def claiming(
    job: TrainConfig | FinetuneConfig,
    description: Mapping[str, Any],
    libraries: Iterable[str],
    free: Collection[str],
) -> Iterator[None]:
    """Hold the job's folder, if it has one. The `free` settings may differ from a saved run's."""
    if job.out:
        described = {**description, "versions": folder.versions(libraries)}
        # A signal that comes while compiling must also give the folder back.
        with Interrupts(), folder.claim(job.out, described, resume=job.resume, free=free):
            yield
    elif job.resume:
        raise UsageError("resume needs out, the folder of the run.")
    else:
        yield


@contextmanager
def keeping(
    job: TrainConfig | FinetuneConfig, logs: Mapping[str, Log], steps: int
) -> Iterator[Writer]:
    """For a run that is at `steps`. However it ends, its last finished update is saved."""
    assert job.out is not None
    with ExitStack() as stack:
        board = None
        if job.tensorboard:
            board = stack.enter_context(closing(TensorBoard(job.out, steps, job.total_steps)))
        writer = Writer(logs, job.checkpoint_seconds, board, stack.enter_context(Interrupts()))
        stack.callback(writer.save)
        yield writer


def says_stop(answer: object) -> bool:
    """Whether a callback has returned False, and not just None or 0."""
    return answer is False or answer is np.False_
