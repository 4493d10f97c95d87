"""Copies a run's logs to TensorBoard's format."""

from pathlib import Path

from policygrad.errors import optional, writing
from policygrad.runs.logs import Columns, binned

_POINTS = 500


class TensorBoard:
    def __init__(self, run: Path, steps: int, total_steps: int) -> None:
        library, self._folder = optional("tensorboardX", "tensorboard"), run / "tensorboard"
        self._width = total_steps / _POINTS
        with writing(self._folder):
            # An absolute path, so that no name is taken for a storage service's address.
            self._writer = library.SummaryWriter(
                str(self._folder.resolve()), purge_step=steps + 1, flush_secs=5
            )

    def write(self, group: str, rows: Columns) -> None:
        """Fast runs log more rows than it could keep up with, so neighbours are averaged."""
        for name in rows.keys() - {"steps"}:
            for step, value in zip(*binned(rows["steps"], rows[name], self._width), strict=True):
                self._writer.add_scalar(f"{group}/{name}", value, round(step))

    def close(self) -> None:
        with writing(self._folder):
            self._writer.close()
