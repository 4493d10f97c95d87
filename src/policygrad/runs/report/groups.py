"""Reads run folders, and puts together those that differ only in their seed."""

import json
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from policygrad import usercode
from policygrad.config import finetune
from policygrad.config.files import DESCRIPTION
from policygrad.config.train import FREE_SETTINGS
from policygrad.errors import UsageError
from policygrad.runs.folder import EVALUATIONS, METRICS, describe
from policygrad.runs.logs import Columns, read_log
from policygrad.runs.samples import Sample, read_samples

_MOST_NAMED = 3
_INCIDENTAL = {"seed", *FREE_SETTINGS, *finetune.FREE_SETTINGS} - {"prompts"}
_HEADLINE = ["env", "model", "algo", "estimator"]


class Logged(NamedTuple):
    path: Path
    command: str
    settings: dict[str, Any]
    metrics: Columns
    evaluations: Columns
    samples: dict[str, list[Sample]]


class Group(NamedTuple):
    name: str
    settings: dict[str, Any]
    """Those that shape learning, but for the seed."""
    runs: list[Logged]


def read_runs(folders: Iterable[str | Path]) -> list[Logged]:
    """A folder that is no run stands for the runs inside it."""
    paths = {path.resolve(): path for folder in folders for path in _runs_in(Path(folder))}
    if not paths:
        raise UsageError("Name a run folder or more.")
    return list(map(_read, paths.values()))


def grouped(runs: Iterable[Logged]) -> list[Group]:
    groups: dict[str, Group] = {}
    for run in runs:
        shared = {k: v for k, v in run.settings.items() if k not in _INCIDENTAL}
        key = json.dumps(shared, sort_keys=True)
        # The same seed twice is no second sample: the folders differ in code that they do not hold.
        while key in groups and _has_seed(groups[key], run.settings.get("seed")):
            key += "'"
        groups.setdefault(key, Group("", shared, [])).runs.append(run)
    found = list(groups.values())
    names = [_name(group, found) for group in found]
    return [
        group._replace(name=name if name and names.count(name) == 1 else str(group.runs[0].path))
        for group, name in zip(found, names, strict=True)
    ]


def differing(groups: list[Group]) -> list[str]:
    names = dict.fromkeys(name for group in groups for name in group.settings)
    return [name for name in names if len({str(each.settings.get(name)) for each in groups}) > 1]


def _runs_in(folder: Path) -> list[Path]:
    folder = folder.expanduser()
    if (folder / DESCRIPTION).exists():
        return [folder]
    files = [*folder.glob(f"*/{METRICS}"), *folder.glob(f"*/*/{METRICS}")]
    return sorted(file.parent for file in files if file.with_name(DESCRIPTION).exists()) or [folder]


def _read(path: Path) -> Logged:
    description = describe(path)
    command, settings = description["command"], description["settings"]
    if usercode.is_stand_in(settings.get("env")):
        # Format 1 notes no name for it, and there only the spaces tell two environments apart.
        digest = zlib.crc32(json.dumps(description.get("spaces")).encode())
        settings["env"] = description.get("env_name", usercode.stand_in(f"{digest:08x}"))
    evaluations = read_log(path, EVALUATIONS) if (path / EVALUATIONS).exists() else {}
    return Logged(path, command, settings, read_log(path, METRICS), evaluations, read_samples(path))


def _has_seed(group: Group, seed: Any) -> bool:
    return any(run.settings.get("seed") == seed for run in group.runs)


def _name(group: Group, groups: list[Group]) -> str:
    """What sets it apart. A preset or an estimator brings other differences, which go unsaid."""
    headline = [name for name in _HEADLINE if name in differing(groups)]
    alike = [
        other
        for other in groups
        if all(other.settings.get(name) == group.settings.get(name) for name in headline)
    ]
    values = [group.settings.get(name) for name in (headline if len(groups) > 1 else _HEADLINE[2:])]
    values += [f"{name} {group.settings.get(name)}" for name in differing(alike)[:_MOST_NAMED]]
    return ", ".join(str(value) for value in values if value is not None)
