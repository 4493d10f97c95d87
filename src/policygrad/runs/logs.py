"""A table that grows by rows, in memory and as CSV. Its first column counts steps."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from policygrad.errors import logger, writing
from policygrad.files import write_whole
from policygrad.runs.folder import reading

Columns: TypeAlias = dict[str, NDArray[Any]]


class Log:
    def __init__(self, names: Sequence[str], counts: Collection[str] = ()) -> None:
        """Steps and the other `counts` are whole numbers. The rest are float32."""
        self._whole = {name: name in (names[0], *counts) for name in names}
        self._line = ",".join("%d" if whole else "%.9g" for whole in self._whole.values()) + "\n"
        self._blocks: list[NDArray[np.float64]] = [np.zeros((0, len(names)))]
        self._path: Path | None = None
        self._blocks_written, self._bytes_written = 1, 0

    def add(self, rows: ArrayLike) -> None:
        self._blocks.append(np.array(rows, np.float64, ndmin=2))

    def columns(self) -> Columns:
        table = np.concatenate(self._blocks)
        return {
            name: column.astype(np.int64 if whole else np.float32)
            for (name, whole), column in zip(self._whole.items(), table.T, strict=True)
        }

    def attach(self, path: Path, steps: int) -> None:
        """Keep to that file. Its rows after `steps` go, since they will be logged again."""
        self._path = path
        if not path.exists():
            if steps > 0:
                logger.warning(f"{path} is missing, so that log starts again from here.")
            return
        saved = read_log(path.parent, path.name)
        first = saved[next(iter(self._whole))]
        absent = np.full(len(first), np.nan)
        kept = np.column_stack([saved.get(name, absent) for name in self._whole])[first <= steps]
        self._blocks, self._blocks_written = [kept], 1
        text = self._header() + self._text(kept)
        write_whole(path, text)
        self._bytes_written = len(text)

    def flush(self, *, sync: bool = False) -> Columns:
        """Append the new rows to the file, and return them."""
        assert self._path is not None
        new = np.concatenate([self._blocks[0][:0], *self._blocks[self._blocks_written :]])
        if len(new) or self._bytes_written:
            text = self._header() * (not self._bytes_written) + self._text(new)
            with writing(self._path), self._path.open("ab") as file:
                if file.tell() < self._bytes_written:
                    logger.warning(f"{self._path} was changed during the run, and is rewritten.")
                    self._bytes_written = 0
                    text = self._header() + self._text(np.concatenate(self._blocks))
                file.truncate(self._bytes_written)  # a write that failed may have left half a row
                file.write(text.encode())
                file.flush()
                if sync:
                    os.fsync(file.fileno())
            self._blocks[self._blocks_written :] = [new]
            self._blocks_written = len(self._blocks)
            self._bytes_written += len(text)
        return dict(zip(self._whole, new.T, strict=True))

    def _header(self) -> str:
        return ",".join(self._whole) + "\n"

    def _text(self, rows: NDArray[np.float64]) -> str:
        return (self._line * len(rows)) % tuple(rows.ravel().tolist())


def read_log(run: Path, file: str) -> Columns:
    """Its whole rows. A run that is still going, or was killed, may have left half of one."""
    with reading(run, file):
        header, *lines = (run / file).read_text("utf-8-sig").split("\n")[:-1] or ["steps"]
        names, lines = header.split(","), [line for line in lines if line.strip()]
        if names[0] != "steps":
            raise ValueError("it must be comma-separated, with steps as its first column")
        table = np.loadtxt(lines, delimiter=",", ndmin=2) if lines else np.zeros((0, len(names)))
        return dict(zip(names, table.T, strict=True))


def binned(steps: NDArray[Any], values: NDArray[Any], width: float) -> tuple[Any, Any]:
    """The mean place and value in each span of steps that holds a finite value."""
    known = np.isfinite(values)
    _, bins, counts = np.unique(
        np.ceil(steps[known] / width), return_inverse=True, return_counts=True
    )
    return np.bincount(bins, steps[known]) / counts, np.bincount(bins, values[known]) / counts
