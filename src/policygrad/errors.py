"""The errors that policygrad raises on purpose, and its logger. A message is cause, then fix."""

import difflib
import importlib
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

logger = logging.getLogger("policygrad")


class UsageError(ValueError):
    """A mistake in a setting, a name, a file or an environment's output."""


class DivergedError(UsageError):
    """The weights stopped being finite."""


class WorkerError(RuntimeError):
    """A worker process failed, died or hung."""


class BadOutputError(UsageError):
    """An environment returned something that cannot be learned from."""

    def __init__(self, copy: int, step: int, returned: str, fix: str | None = None) -> None:
        super().__init__(copy, step, returned, fix or "It must return finite numbers.")

    def __str__(self) -> str:
        copy, step, returned, fix = self.args
        when = f"on its step {step}" if step else "on its first reset"
        return f"Environment copy {copy} returned {returned} {when}. {fix}"


def exit_status(error: BaseException) -> int:
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        return error.code
    if isinstance(error, KeyboardInterrupt):
        return 130
    return 2 if isinstance(error, UsageError) else 1


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot write to {path}: {error.strerror or error}.") from None


def optional(module: str, extra: str) -> Any:
    """A module that only that extra installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise UsageError(
            f"This needs {module}, which is not installed. In your clone of policygrad: "
            f'pip install ".[{extra}]"'
        ) from None


def nearest(name: str, known: Iterable[str]) -> str | None:
    by_lowercase = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(name.lower(), by_lowercase, n=1)
    return by_lowercase[matches[0]] if matches else None


def unknown(kind: str, name: str, known: Iterable[str], otherwise: str | None = None) -> UsageError:
    """The error for a name that is not among `known`, with the nearest one or a list of all."""
    names = list(known)
    if match := nearest(name, names):
        return UsageError(f"Unknown {kind} {name!r}. Did you mean {match!r}?")
    advice = otherwise or f"Choose from {', '.join(names)}."
    return UsageError(f"Unknown {kind} {name!r}. {advice}")
