"""Shows a run's progress on stderr: a live bar on a terminal, and plain lines elsewhere."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import Self

import rich.progress
from rich.console import Console

from policygrad.progress import Progress
from policygrad.runs.pages.numbers import score

_LONGEST_SILENCE = 30.0


class ProgressDisplay:
    """A `progress` callback for `train`, or with `updates` for `finetune`. Use it in `with`."""

    def __init__(self, *, updates: bool = False) -> None:
        self._updates = updates
        self._console = Console(stderr=True)
        self._bar = _bar(self._console)
        self._live = not self._bar.disable
        self._task = self._bar.add_task("", total=None)
        self._last_tenth, self._last_seconds = 0, 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bar.stop()

    def __call__(self, progress: Progress) -> None:
        text, tenth = _status(progress, self._updates), 10 * progress.steps // progress.total_steps
        if self._live:
            total = progress.total_steps if progress.seconds else None
            self._bar.update(self._task, description=text, completed=progress.steps, total=total)
            self._bar.start()
        elif (
            not progress.seconds
            or tenth > self._last_tenth
            or progress.seconds > self._last_seconds + _LONGEST_SILENCE
        ):
            self._console.out(text, highlight=False)
            self._last_tenth, self._last_seconds = tenth, progress.seconds


@contextmanager
def counting(things: str) -> Iterator[Callable[[int, int], None]]:
    """A callback for how many things are done, and of how many. It shows only on a terminal."""
    bar = _bar(Console(stderr=True))
    task = bar.add_task("Preparing", total=None)

    def update(done: int, total: int) -> None:
        bar.update(task, description=f"{done:,} of {total:,} {things}", completed=done, total=total)

    with nullcontext() if bar.disable else bar:
        yield update


def _bar(console: Console) -> rich.progress.Progress:
    return rich.progress.Progress(
        rich.progress.SpinnerColumn(),
        rich.progress.BarColumn(bar_width=16),
        rich.progress.TextColumn("{task.description}"),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=5,
        disable=not (console.is_interactive or console.is_jupyter),
    )


def _status(progress: Progress, updates: bool) -> str:
    if not progress.seconds:
        return "Loading" if updates else "Compiling"
    speed = progress.steps_per_second
    left = (progress.total_steps - progress.steps) / speed
    return "  ".join(
        [
            f"{min(progress.steps / progress.total_steps, 1):4.0%}",
            f"{'reward' if updates else 'return'} {score(progress.training_return):>7}",
            f"{1 / speed:5.1f} s an update" if updates else f"{speed:9,.0f} steps/s",
            f"{timedelta(seconds=round(left))} left" if left > 0 else "evaluating",
        ]
    )
