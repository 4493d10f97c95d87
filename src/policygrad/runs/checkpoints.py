"""A checkpoint is one safetensors file, so that one rename replaces all of it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.numpy
from safetensors import SafetensorError, safe_open

from policygrad.crew import Arrays, laid_out
from policygrad.files import replacing
from policygrad.runs.folder import CHECKPOINT, FORMAT, reading, require_format


def write_checkpoint(run: Path, arrays: Mapping[str, Any]) -> None:
    with replacing(run / CHECKPOINT) as partial:
        safetensors.numpy.save_file(laid_out(arrays), partial, {"format": str(FORMAT)})


def read_checkpoint(run: Path, *prefixes: str) -> Arrays:
    """The arrays whose names start with one of those, or all of them."""
    with reading(run, CHECKPOINT):
        try:
            with safe_open(run / CHECKPOINT, "numpy") as file:
                require_format(run, int((file.metadata() or {})["format"]))
                names = [name for name in file.keys() if name.startswith(prefixes or "")]  # noqa: SIM118
                return {name: file.get_tensor(name) for name in names}
        except SafetensorError as error:
            raise ValueError(f"it is cut short, or is no safetensors file ({error})") from None


def under(prefix: str, arrays: Mapping[str, Any]) -> Arrays:
    """The arrays in that part, named from there."""
    start = f"{prefix}."
    return {name[len(start) :]: array for name, array in arrays.items() if name.startswith(start)}
