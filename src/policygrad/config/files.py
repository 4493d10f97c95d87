"""Settings as a TOML file."""

import json
import math
import os
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from policygrad import usercode
from policygrad.config.settings import Kind, unknown_setting
from policygrad.errors import UsageError
from policygrad.files import read_text

DESCRIPTION = "run.json"
"""The file that makes a folder a run's."""

_LARGEST = 2**20
_SYNTAX = 'Write one setting a line, as in: gamma = 0.99, algo = "ppo" or resume = true.'


def read_settings(
    path: Path,
    kinds: Mapping[str, Kind],
    given: Mapping[str, Any],
    code: Collection[str],
    presets: Collection[str] = (),
) -> dict[str, Any]:
    """The file's settings, checked. Sections only group them, but [ppo] also names the preset.

    Those in `code` can make code run. In a run's own file, they must then be `given` again.
    """
    settings: dict[str, Any] = {}
    in_a_run = (path.parent / DESCRIPTION).exists()
    for name, value in _flattened(_parsed(path), presets):
        if name not in kinds or name == "config":
            known = kinds.keys() - {"config"}
            raise unknown_setting(f"setting in {path}:", name, sorted(known), "--help lists them.")
        if not usercode.is_stand_in(value):
            value = kinds[name].check(f"{name} in {path}", value)
        is_code = name in code and (value is True or usercode.runs_code(str(value)))
        if usercode.is_stand_in(value) or (is_code and in_a_run):
            if given.get(name) is None:
                raise UsageError(
                    f"{name} in {path} is {value}, and a run folder never runs code. "
                    f"Give {name} again beside the file."
                )
        elif settings.setdefault(name, value) != value:
            raise UsageError(f"{path} sets {name} twice, to {settings[name]!r} and {value!r}.")
    return settings


def plain(value: Any) -> Any:
    """A setting in JSON's types."""
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, str) and (usercode.names_code(value) or usercode.names_mdp(value)):
        return os.path.normpath(value)
    try:
        return "inf" if value == math.inf else json.loads(json.dumps(value))
    except (TypeError, ValueError):
        return usercode.stand_in()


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
    text = read_text(path, _LARGEST)
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.rstrip().split("\n")[int(number[1]) - 1 if number else -1 :][:1]
        shown = f", in {line[0].strip()[:80]!r}" if line else ""
        raise UsageError(f"{path} is not valid TOML: {error}{shown}. {_SYNTAX}") from None


def _flattened(table: Mapping[str, Any], presets: Collection[str]) -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        name = re.sub(r"[-\s]+", "_", key.strip().lstrip("-").lower())
        # A table of arguments is no heading: its keys are not our settings.
        if not isinstance(value, dict) or name.endswith("args"):
            yield name, value
            continue
        if name in presets:
            yield "algo", name
        yield from _flattened(value, presets)
