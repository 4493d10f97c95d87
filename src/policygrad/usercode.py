"""Tells names of code from names of data, and loads what `file.py:name` points to."""

import hashlib
import inspect
import runpy
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from policygrad.errors import UsageError, unknown

_STANDARD = (sysconfig.get_path("stdlib"), "<frozen ")
_OURS = str(Path(__file__).parent)


def names_code(text: str) -> bool:
    return text.endswith(".py") or ".py:" in text


def names_mdp(text: str) -> bool:
    return text.lower().endswith(".json")


def load(reference: str) -> Any:
    """Run the file and return the named object. Errors inside it keep their traceback."""
    file, separator, name = reference.rpartition(".py:")
    if not separator:
        raise UsageError(f"Say what to take from {reference}, as in {reference}:NAME.")
    path = Path(f"{file}.py").expanduser()
    if not path.is_file():
        raise UsageError(f"There is no file {path}.")
    # As under `python file.py`, the file may import its neighbours.
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    contents = runpy.run_path(str(path))
    if name not in contents:
        public = [key for key in contents if not key.startswith("_")]
        raise unknown(f"name in {path}:", name, public, "Name something that the file defines.")
    return contents[name]


def runs_code(env: str) -> bool:
    """Whether making this environment runs a file or imports a module of the name's choosing."""
    return not names_mdp(env) and (":" in env or names_code(env))


def stand_in(name: str = "") -> str:
    """What a run folder holds for a setting that was a Python object."""
    return f"<Python object {name}>" if name else "<Python object>"


def is_stand_in(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("<Python object")


def hint(saved: Any) -> str:
    """How to name the code that a run folder has noted."""
    return "file.py:name" if is_stand_in(saved) else str(saved)


def is_installed(file: str) -> bool:
    """Whether the file belongs to Python or to a package, and not to the user."""
    is_standard = file.startswith(_STANDARD)
    return is_standard or "site-packages" in file or "dist-packages" in file


def digest(*things: Any) -> str | None:
    """Of the user's own source in these: `file.py:name`, functions, classes or their instances."""
    sources = sorted({source for thing in things for source in _sources(thing)})
    return hashlib.sha256(b"".join(sources)).hexdigest()[:16] if sources else None


def _sources(thing: Any) -> Iterator[bytes]:
    if isinstance(thing, str | Path):
        if names_code(str(thing)):
            with suppress(OSError):  # loading it says why
                yield Path(f"{str(thing).rpartition('.py:')[0]}.py").expanduser().read_bytes()
        return
    kind = thing if isinstance(thing, type) else type(thing)
    for member in [thing, *(each for base in kind.__mro__ for each in vars(base).values())]:
        file = member.__code__.co_filename if inspect.isfunction(member) else _OURS
        if not (is_installed(file) or file.startswith(_OURS)):
            with suppress(OSError):  # such as code typed at a prompt
                yield inspect.getsource(member).encode()


def loaded(setting: Any) -> Any:
    """What `file.py:name` points to, or any other setting as it is."""
    return load(setting) if isinstance(setting, str) and names_code(setting) else setting
