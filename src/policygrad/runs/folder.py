"""Claims a run folder for one writer, and describes it."""

import itertools
import json
import platform
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock

from policygrad.config.files import DESCRIPTION, as_toml
from policygrad.errors import UsageError, logger, writing
from policygrad.files import PARTIAL, write_whole
from policygrad.runs.migration import upgrade_description

FORMAT = 2
SETTINGS, CHECKPOINT = "settings.toml", "checkpoint.safetensors"
METRICS, EVALUATIONS = "metrics.csv", "evaluations.csv"
_INFORMATIVE = ("versions", "env_name", "code")  # these may change when a run resumes
_LOCK = ".lock"
UNSAVED = ".unsaved"
"""Marks a run that has had no checkpoint yet, so that starting it again loses nothing."""


@contextmanager
def numbered_folder(parent: Path, stem: str, *, latest: bool = False) -> Iterator[Path]:
    """The next folder `stem-N`, which goes again if nothing is put in it, or the latest one."""
    made_parent = not parent.exists()
    with writing(parent):
        parent.mkdir(exist_ok=True)
        names = (re.fullmatch(rf"{re.escape(stem)}-(\d+)", path.name) for path in parent.iterdir())
        last = max((int(name[1]) for name in names if name), default=0)
        for number in itertools.count(max(last + (not latest), 1)):
            folder = parent / f"{stem}-{number}"
            with suppress(FileExistsError):
                folder.mkdir(exist_ok=latest)
                break
    try:
        yield folder
    finally:
        with suppress(OSError):  # rmdir refuses a folder that holds anything
            folder.rmdir()
            if made_parent:
                parent.rmdir()


@contextmanager
def claim(
    folder: Path, description: Mapping[str, Any], *, resume: bool, free: Collection[str]
) -> Iterator[None]:
    """Hold an empty folder, or one whose run has the same settings but for the free ones.

    A new run that ends before its first checkpoint gives the folder back empty.
    """
    description = json.loads(json.dumps({"format": FORMAT, **description}))
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / DESCRIPTION).exists() and _contents(folder):
            raise UsageError(f"{folder} is not empty, and is never overwritten. Name a new folder.")
        lock = filelock.FileLock(folder / _LOCK, blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise UsageError(
                f"Another process is writing {folder}. Wait for it, or name a new folder. If that "
                f"process was killed, delete {folder / _LOCK}."
            ) from None
    is_new = not (folder / DESCRIPTION).exists()
    try:
        if not is_new:
            if not resume:
                raise UsageError(
                    f"{folder} holds a run, which is never overwritten. Continue it with "
                    "--resume, or name a new folder."
                )
            description = _continued(folder, description, free)
        if not with_checkpoint(folder):
            _mark_unsaved(folder)
        write_whole(folder / DESCRIPTION, json.dumps(description, indent=2) + "\n")
        write_whole(folder / SETTINGS, as_toml(description["settings"]))
        yield
    finally:
        if is_new and not any(folder.glob("*.safetensors")):
            for name in (METRICS, EVALUATIONS, SETTINGS, DESCRIPTION, UNSAVED, _LOCK):
                with suppress(OSError):
                    (folder / name).unlink()
        lock.release()


def with_checkpoint(run: Path | None) -> Path | None:
    """That folder, if it has got so far."""
    return run if run and (run / CHECKPOINT).exists() else None


def describe(run: Path, command: str | None = None) -> dict[str, Any]:
    with reading(run, DESCRIPTION):
        description = dict(json.loads((run / DESCRIPTION).read_bytes()))
        require_format(run, description["format"])
        description["settings"] = dict(description["settings"])
        upgrade_description(description)
        if command not in (None, made_by := description["command"]):
            raise UsageError(f"{run} was made by {made_by}, and this needs a run of {command}.")
    return description


def require_format(run: Path, number: int) -> None:
    if number > FORMAT:
        raise UsageError(
            f"{run} has format {number}, a later format than this policygrad's {FORMAT}. "
            "Upgrade policygrad to open it."
        )


def versions(packages: Iterable[str]) -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in packages}


@contextmanager
def reading(run: Path, file: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except FileNotFoundError:
        if (run / DESCRIPTION).exists():
            raise UsageError(f"{run} has no {file}. It may not have got that far yet.") from None
        if inner := min(run.glob(f"*/{DESCRIPTION}"), default=None):
            raise UsageError(
                f"{run} is a folder of runs. Name one of them, such as {inner.parent}."
            ) from None
        raise UsageError(f"{run} holds no saved run: it has no {DESCRIPTION}.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {run / file}: {error.strerror or error}.") from None
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise UsageError(f"{run / file} is damaged: {cause}.") from None


def _contents(folder: Path) -> list[Path]:
    ours = PARTIAL, _LOCK, UNSAVED
    return [path for path in folder.iterdir() if not path.name.startswith(ours)]


def _mark_unsaved(folder: Path) -> None:
    if any(folder.glob("*.safetensors")):
        raise UsageError(
            f"{folder} holds a trained model but no {CHECKPOINT}, so it cannot be resumed. "
            "Fine-tune that folder into a new one."
        )
    if (folder / METRICS).exists() and not (folder / UNSAVED).exists():
        raise UsageError(
            f"{folder} has a log but no {CHECKPOINT}, so it cannot be resumed, and starting again "
            "would erase the log. Put the checkpoint back, or name a new folder."
        )
    with writing(folder):
        (folder / UNSAVED).touch()


def _continued(folder: Path, wanted: dict[str, Any], free: Collection[str]) -> dict[str, Any]:
    saved = describe(folder, wanted["command"])
    before, now = saved["settings"], wanted["settings"]
    changed = [
        f"{name} was {_shown(before[name])} and is now {_shown(now[name])}"
        for name in now
        if name in before and name not in (*free, "total_steps") and before[name] != now[name]
    ]
    with reading(folder, DESCRIPTION):
        if now["total_steps"] < (total := before["total_steps"]):
            changed.append(f"total_steps was {total:,}, and can only grow")
        first, latest = dict(saved["versions"]), wanted["versions"]
    if not changed:
        others = (wanted.keys() & saved.keys()) - {"format", "settings", *_INFORMATIVE}
        keys = [key for key in others if saved[key] != wanted[key]]
        changed = [f"its {key} changed" for key in keys]
        if keys == ["table"] and saved["table"] and wanted["table"]:
            raise UsageError(
                f"Cannot resume {folder}: {wanted['env_name']} has changed since. Name a new "
                "folder, and add --start-from to keep the weights."
            )
    if changed:
        raise UsageError(
            f"Cannot resume {folder}: {'; '.join(changed)}. Use its own settings, which are in "
            f"{folder / SETTINGS}, or name a new folder."
        )

    if now["total_steps"] > total:
        logger.warning(
            f"Extending {folder} from {total:,} to {now['total_steps']:,} steps. Schedules now "
            "follow the new total, so a rate that had fallen rises again."
        )
    moved = [f"{name} {old}" for name, old in first.items() if latest.get(name, old) != old]
    if moved:
        logger.warning(
            f"{folder} began with {', '.join(moved)}. Under other versions it may not go on "
            "exactly as it would have."
        )
    return wanted | {"versions": first} | ({"resumed_with": latest} if moved else {})


def _shown(value: Any) -> str:
    return "not set" if value is None else str(value)
