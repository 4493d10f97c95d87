"""Writes a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from policygrad.errors import UsageError, writing

PARTIAL = ".partial-"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Where to write, so that the file takes this one's place only once it is on the disk."""
    partial = path.with_name(PARTIAL + path.name)
    try:
        with writing(path):
            yield partial
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def write_whole(path: Path, contents: str | bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(contents.encode() if isinstance(contents, str) else contents)


def output_file(name: str | Path, *suffixes: str) -> Path:
    """Checked before the work is done, and so that a slip cannot overwrite an input."""
    path = Path(name).expanduser()
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"The name {path} must end in {' or '.join(suffixes)}.")
    if not path.parent.is_dir():
        raise UsageError(f"Cannot write to {path}: there is no folder {path.parent}.")
    return path
