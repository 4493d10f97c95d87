"""Declares a setting once, for use as a flag, a TOML key and a keyword argument.

A setting is a dataclass field with a help text and a kind. The kind checks a Python value, or reads
one from a flag's text.
"""

import dataclasses
import json
import math
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from policygrad.config.translations import translation
from policygrad.errors import UsageError, unknown
from policygrad.usercode import names_code

_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 120


@dataclass(frozen=True)
class Kind:
    metavar: str
    expects: str
    read: Callable[[Any], Any]
    """Returns the clean value, or raises ValueError or TypeError."""
    annotation: str = "Any"
    """The type of what Python may give, as `keywords.py` spells it."""

    def check(self, name: str, value: Any) -> Any:
        try:
            return self.read(value)
        except (ValueError, TypeError, OverflowError, RecursionError):
            raise UsageError(f"{name} must be {self.expects}, not {_BRIEF.repr(value)}.") from None


def setting(kind: Kind, help: str, default: Any = None) -> Any:
    return dataclasses.field(default=default, metadata={"kind": kind, "help": help})


def borrowed(holder: type, name: str, *default: Any) -> Any:
    """Another holder's setting, with another default if one is given."""
    field = declared(holder)[name]
    return dataclasses.field(default=(*default, field.default)[0], metadata=field.metadata)


def declared(holder: type) -> dict[str, dataclasses.Field[Any]]:
    return {field.name: field for field in dataclasses.fields(holder) if field.metadata}


def kinds(holder: type) -> dict[str, Kind]:
    return {name: field.metadata["kind"] for name, field in declared(holder).items()}


def refuse_unknown(names: Iterable[str], known: Collection[str], command: str = "train") -> None:
    for name in names:
        if name not in known:
            raise unknown_setting(
                "setting", name, known, f"`policygrad {command} --help` lists them."
            )


def unknown_setting(kind: str, name: str, known: Collection[str], advice: str) -> UsageError:
    message = translation(name)
    return UsageError(message) if message else unknown(kind, name, known, advice)


def checked(holder: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """The given settings, cleaned. None stands for the default, and is left out."""
    known = kinds(holder)
    refuse_unknown(given, known)
    return {name: known[name].check(name, each) for name, each in given.items() if each is not None}


def _require(condition: bool, value: Any) -> Any:
    if not condition:
        raise ValueError
    return value


def real(expects: str, allowed: Callable[[float], bool]) -> Kind:
    def read(value: Any) -> float:
        number = float(_require(not isinstance(value, bool), value))
        return float(_require(allowed(number), number))

    return Kind("X", expects, read, "float")


def between(low: float, high: float) -> Kind:
    return real(f"a number from {low} to {high}", lambda x: low <= x <= high)


def whole(low: int, high: int) -> Kind:
    number = real("", lambda x: low <= x <= high and x == int(x))
    return Kind(
        "N", f"a whole number from {low} to {high:,}", lambda x: int(number.read(x)), "float"
    )


def choice(*names: str) -> Kind:
    def read(value: Any) -> str:
        return names[names.index(str(value).strip().lower())]

    return Kind("|".join(names), f"one of {', '.join(names)}", read, f"Literal{list(names)}")


def or_code(kind: Kind, what: str, annotation: str) -> Kind:
    """That kind, or the user's own part: a Python object, or `file.py:name`."""

    def read(value: Any) -> Any:
        is_code = callable(value) or hasattr(value, "init") or names_code(str(value))
        return value if is_code else kind.read(value)

    expects = f"{kind.expects}, or {what}" if kind.expects else what
    return Kind(
        kind.metavar, expects, read, " | ".join(filter(None, [kind.annotation, annotation]))
    )


def path(metavar: str) -> Kind:
    return Kind(metavar, "a path", lambda x: Path(_require(x != "", x)).expanduser(), "str | Path")


def _read_switch(value: Any) -> bool:
    value = {"true": True, "false": False}.get(str(value).lower(), value)
    return bool(_require(value in (True, False), value))


def _read_widths(value: Any) -> tuple[int, ...]:
    is_text = isinstance(value, str | int)
    parts = str(value).strip("[]() ").replace(",", " ").split() if is_text else value
    widths = tuple(whole(1, 4096).read(part) for part in parts)
    return tuple(_require(len(widths) <= 16, widths))


def _read_keywords(value: Any) -> dict[str, Any]:
    keywords = json.loads(value) if isinstance(value, str) else value
    return dict(_require(isinstance(keywords, Mapping), keywords))


POSITIVE = real("a number above 0", lambda x: 0 < x < math.inf)
LIMIT = real("a number above 0, or inf", lambda x: x > 0)
NON_NEGATIVE = real("a number, 0 or more", lambda x: 0 <= x < math.inf)
SWITCH = Kind("", "true or false", _read_switch, "bool")
WIDTHS = Kind(
    "64,64",
    "up to 16 layer widths from 1 to 4,096, such as 64,64",
    _read_widths,
    "Sequence[int] | int",
)
KEYWORDS = Kind("JSON", 'a JSON object, such as {"g": 9.81}', _read_keywords, "Mapping[str, Any]")
TEXT = Kind("TEXT", "text in quotes", lambda x: _require(isinstance(x, str), x), "str")
NAME = Kind("NAME", "a name", lambda x: x)
"""Looked up, and so checked, where it is used."""
