"""Tells names of code from names of data, and loads what `file.py:name` points to."""

import runpy
import sys
from pathlib import Path
from typing import Any

from policygrad.errors import UsageError, unknown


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
