"""Keeps the command line's programs on disk, under keys that are known without tracing.

JAX's own cache finds a program by its lowered text, and making that is a third of a short run.
Here the key is all that tracing could read, so a program with a user's code in it is never kept.
"""

import hashlib
import io
import os
import pickle
import platform
import sys
import threading
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from policygrad.backend.compiler import mend_pickling
from policygrad.errors import UsageError
from policygrad.files import write_whole

_MOST_BYTES = 2**27
_LIBRARIES = ("array_api_compat", "equinox", "gymnasium", "jax", "jaxlib", "numpy", "optax")
_UNCHANGING = {"builtins", "functools", "policygrad", *_LIBRARIES}
_folder: Path | None = None


@contextmanager
def turned_on() -> Iterator[None]:
    """Only for a process that is ours, since a script could patch what the programs call."""
    global _folder
    settings = jax.config.values
    folder = settings["jax_enable_compilation_cache"] and settings["jax_compilation_cache_dir"]
    if folder and "://" not in folder:
        _folder = Path(folder, "programs")
    try:
        yield
    finally:
        _folder = None


def cached(
    function: Callable[..., Any], options: dict[str, Any], mesh: Mesh | None, origin: object
) -> Callable[..., Any] | None:
    """The function compiled for the CPU, if it can be kept. `origin` is what it was made from."""
    if _folder is None or jax.process_count() > 1:
        return None
    devices = list(mesh.devices.flat) if mesh else jax.local_devices(backend="cpu")[:1]
    folder, lock, key = _folder, threading.Lock(), _Key()
    try:
        key.dump((origin, options, repr(mesh), _surroundings()))
    except (pickle.PicklingError, AttributeError, TypeError):
        return None
    programs: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def run(*inputs: Any) -> Any:
        types = map(jax.typeof, jax.tree.leaves(inputs))
        shapes = tuple((each.shape, each.dtype, each.weak_type) for each in types)
        with lock:  # so that seeds in threads compile once
            if shapes not in programs:
                path = folder / hashlib.sha256(key.text() + repr(shapes).encode()).hexdigest()
                programs[shapes] = _loaded(path, inputs, devices, key.objects) or _stored(
                    path, _compiled(function, options, inputs), key.objects
                )
        return programs[shapes](*inputs)

    return run


class _Key(pickle.Pickler):
    """Describes objects, and refuses code that could have changed unnoticed."""

    def __init__(self) -> None:
        file = io.BytesIO()
        super().__init__(file)
        self.text = file.getvalue
        self.objects: list[Any] = []
        """In the order met. Equal keys have equal objects in the same places."""

    def persistent_id(self, value: Any) -> None:
        self.objects.append(value)

    def reducer_override(self, value: Any) -> Any:
        owner = value if isinstance(value, type | FunctionType) else type(value)
        if owner.__module__.partition(".")[0] not in _UNCHANGING:
            raise pickle.PicklingError
        if not isinstance(value, FunctionType):
            return NotImplemented
        code, cells = value.__code__, [cell.cell_contents for cell in value.__closure__ or ()]
        return tuple, ((value.__module__, code.co_firstlineno, code.co_code, cells),)


def _surroundings() -> tuple[Any, ...]:
    processor = platform.node(), np.show_config(mode="dicts")["SIMD Extensions"]
    settings = sorted(jax.config.values.items()), os.environ.get("XLA_FLAGS")
    return _code(), repr(processor), repr(settings)


@cache
def _code() -> str:
    digest = hashlib.sha256(sys.version.encode())
    for path in sorted(Path(__file__).parent.parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest() + " ".join(__import__(name).__version__ for name in _LIBRARIES)


def _loaded(path: Path, inputs: tuple[Any, ...], devices: list[Any], objects: list[Any]) -> Any:
    class Reader(pickle.Unpickler):
        def persistent_load(self, place: int) -> Any:
            return objects[place]

    # Whatever is wrong with the file, or with JAX's experimental interface, compiling mends it.
    with suppress(Exception):
        from jax.experimental.serialize_executable import deserialize_and_load

        program, outputs = Reader(io.BytesIO(zlib.decompress(path.read_bytes()))).load()
        structure = jax.tree.structure((inputs, {}))
        loaded = deserialize_and_load(program, structure, outputs, devices[0].client, devices)
        path.touch()
        return loaded
    return None


def _compiled(function: Callable[..., Any], options: dict[str, Any], inputs: Any) -> Any:
    # A program from JAX's own cache would be stored without its code. A new name is never there.
    renamed: Any = partial(function)
    renamed.__name__ = f"program_{uuid.uuid4().hex}"
    return jax.jit(renamed, compiler_options=options).lower(*inputs).compile()


def _stored(path: Path, compiled: Any, objects: list[Any]) -> Any:
    # Results must hold the inputs' own static objects, and not copies of them.
    places = {id(value): place for place, value in enumerate(objects)}

    class Writer(pickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            return places.get(id(value))

    with suppress(ImportError, OSError, UsageError, ValueError):
        from jax.experimental.serialize_executable import serialize

        mend_pickling()
        program, _, outputs = serialize(compiled)
        Writer(file := io.BytesIO()).dump((program, outputs))
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, zlib.compress(file.getvalue(), 1))
        _trim(path.parent)
    return compiled


def _trim(folder: Path) -> None:
    """Drop the programs that were used longest ago."""
    room = _MOST_BYTES
    for path in sorted(folder.iterdir(), key=lambda path: -path.stat().st_mtime):
        room -= path.stat().st_size
        if room < 0 and path.is_file():
            path.unlink()
