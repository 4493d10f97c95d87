"""Reads text, and writes a file whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from policygrad.errors import UsageError, writing

PARTIAL = ".partial-"


@contextmanager
def replacing_files(folder: Path, label: str) -> Iterator[Path]:
    """A folder to write in. Its files move into the given one once all are on the disk."""
    partial = folder / (PARTIAL + label)
    shutil.rmtree(partial, ignore_errors=True)  # a killed process may have left it
    try:
        with writing(folder / label):
            partial.mkdir()
            yield partial
            for path in partial.iterdir():
                if path.is_file():
                    path.chmod(partial.stat().st_mode & 0o666)  # safetensors ignores the umask
                    with path.open("r+b") as file:
                        os.fsync(file.fileno())
            for path in sorted(partial.iterdir()):
                if path.is_dir():
                    shutil.rmtree(folder / path.name, ignore_errors=True)
                path.replace(folder / path.name)
    except SafetensorError as error:
        raise UsageError(f"Cannot write to {folder / label}: {error}.") from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    with replacing_files(path.parent, path.name) as partial:
        yield partial / path.name


def write_whole(path: Path, contents: str | bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(contents.encode() if isinstance(contents, str) else contents)


def read_text(path: Path, most: int) -> str:
    try:
        if path.stat().st_size > most:
            raise UsageError(f"{path} is too large: the limit is {most // 2**20:,} MB.")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def output_file(name: str | Path, *suffixes: str) -> Path:
    """Checked before the work is done, and so that a slip cannot overwrite an input."""
    path = Path(name).expanduser()
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"The name {path} must end in {' or '.join(suffixes)}.")
    if not path.parent.is_dir():
        raise UsageError(f"Cannot write to {path}: there is no folder {path.parent}.")
    return path
