"""A checkpoint is one safetensors file, so that one rename replaces all of it."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from policygrad.backend.processes import Arrays, laid_out
from policygrad.files import replacing
from policygrad.runs.folder import CHECKPOINT, FORMAT, UNSAVED, reading, require_format
from policygrad.runs.migration import upgraded_arrays

_CHECKSUMS = "checksums"


def write_checkpoint(run: Path, arrays: Mapping[str, Any]) -> None:
    stored = laid_out(arrays)
    # Not in the metadata, whose order safetensors does not keep: equal runs have equal files.
    stored[_CHECKSUMS] = np.array([_checksum(stored[name]) for name in sorted(stored)], np.uint32)
    with replacing(run / CHECKPOINT) as partial:
        safetensors.numpy.save_file(stored, partial, {"format": str(FORMAT)})
    (run / UNSAVED).unlink(missing_ok=True)


def read_checkpoint(run: Path, *prefixes: str) -> Arrays:
    """The arrays whose names start with one of those, or all of them."""
    with reading(run, CHECKPOINT):
        try:
            with safe_open(run / CHECKPOINT, "numpy") as file:
                require_format(run, stored_format := int((file.metadata() or {})["format"]))
                names = sorted(set(file.keys()) - {_CHECKSUMS})
                wanted = (name for name in names if name.startswith(prefixes or ""))
                arrays = {name: file.get_tensor(name) for name in wanted}
                if _CHECKSUMS in file.keys():  # noqa: SIM118
                    _check(arrays, dict(zip(names, file.get_tensor(_CHECKSUMS), strict=True)))
                return upgraded_arrays(arrays, stored_format)
        except SafetensorError as error:
            raise ValueError(f"it is cut short, or is no safetensors file ({error})") from None


def _checksum(array: Any) -> int:
    return zlib.crc32(array)


def _check(arrays: Arrays, checksums: Mapping[str, int]) -> None:
    for name, array in arrays.items():
        if _checksum(array) != checksums[name]:
            raise ValueError(f"{name} is not as it was written")


def under(prefix: str, arrays: Mapping[str, Any]) -> Arrays:
    """The arrays in that part, named from there."""
    start = f"{prefix}."
    return {name[len(start) :]: array for name, array in arrays.items() if name.startswith(start)}
