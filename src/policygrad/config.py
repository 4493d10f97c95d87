"""Settings as a TOML file."""

import json
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from policygrad.errors import UsageError, unknown
from policygrad.settings import Kind

_LARGEST = 2**20
_SYNTAX = 'Write one setting a line, as in: gamma = 0.99, algo = "ppo" or resume = true.'


def read_config(
    path: Path, kinds: Mapping[str, Kind], presets: Collection[str] = ()
) -> dict[str, Any]:
    """The file's settings, checked. Sections only group them, but [ppo] also names the preset."""
    settings: dict[str, Any] = {}
    for name, value in _flattened(_parsed(path), kinds, presets):
        if name not in kinds:
            raise unknown(f"setting in {path}:", name, kinds, "--help lists them.")
        value = kinds[name].check(f"{name} in {path}", value)
        if settings.setdefault(name, value) != value:
            raise UsageError(f"{path} sets {name} twice, to {settings[name]!r} and {value!r}.")
    return settings


def as_toml(settings: Mapping[str, Any]) -> str:
    """What is None is left out."""

    def held(value: Any) -> Any:
        try:
            tomli_w.dumps({"value": value})
        except TypeError:  # TOML has no null, and keywords are also read from JSON text
            return json.dumps(value)
        return value

    return tomli_w.dumps({key: held(value) for key, value in settings.items() if value is not None})


def _parsed(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_LARGEST + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > _LARGEST:
        raise UsageError(f"{path} is over 1 MB, which is too large for a settings file.")
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.rstrip().split("\n")[int(number[1]) - 1 if number else -1 :][:1]
        shown = f", in {line[0].strip()[:80]!r}" if line else ""
        raise UsageError(f"{path} is not valid TOML: {error}{shown}. {_SYNTAX}") from None


def _flattened(
    table: Mapping[str, Any], known: Collection[str], presets: Collection[str]
) -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        name = re.sub(r"[-\s]+", "_", key.strip().lstrip("-").lower())
        if not isinstance(value, dict) or (name in known and name.endswith("kwargs")):
            yield name, value
            continue
        if name.endswith(("kwargs", "args")):  # not a heading: its keys are not our settings
            yield name, value
        if name in presets:
            yield "algo", name
        yield from _flattened(value, known, presets)
