"""Sends an environment's function to a worker, and tells whether it arrives as it is here."""

import dataclasses
import importlib.util
import inspect
import pickle
import sys
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator

from policygrad.envs.host.wrappers import Env, layers
from policygrad.errors import UsageError
from policygrad.usercode import is_installed

_PLAIN = (int, float, str, list, tuple, np.ndarray)


def packed(make: Callable[[], Env], *, by_value: bool = False) -> bytes:
    """The function, with the ids that this process has registered, since it may use them.

    With `by_value`, the user's modules go along as they are now, and are not imported afresh.
    """
    with _pickled_by_value(_user_modules() if by_value else {}) as modules:
        specs = {}
        for name, spec in gym.registry.items():
            with suppress(Exception):  # an id that cannot travel matters only if it is asked for
                entry, sent = spec.entry_point, spec
                if isinstance(entry, str) and entry.partition(":")[0] in modules:
                    creator: Any = load_env_creator(entry)
                    sent = dataclasses.replace(spec, entry_point=creator)
                specs[name] = cloudpickle.dumps(sent)
        try:
            return pickle.dumps((specs, cloudpickle.dumps(make)))
        except Exception as error:
            raise UsageError(
                f"The environment cannot be sent to a worker: {error}. Have the function create "
                "what it needs, or set workers to 0."
            ) from None


def unpacked(package: bytes) -> Callable[[], Env]:
    specs, function = pickle.loads(package)
    # Importing the environment's package may register those ids again.
    warnings.filterwarnings("ignore", ".*Overriding environment")
    make: Callable[[], Env] = pickle.loads(function)
    for name, spec in specs.items():
        with suppress(Exception):
            gym.registry[name] = pickle.loads(spec)
    return make


def shared_state(things: Any) -> int | None:
    """A checksum of all that these functions and classes can reach in the user's code.

    It is None if that cannot be pickled.
    """
    checksum = _Checksum()
    with _pickled_by_value(_user_modules()), suppress(Exception):
        cloudpickle.dump(things, checksum)
        return checksum.value
    return None


class _Checksum:
    """A file that keeps nothing, since a module may hold a whole data set."""

    value = 0

    def write(self, contents: Any) -> None:
        self.value = zlib.crc32(pickle.PickleBuffer(contents).raw(), self.value)


def is_patched(env: Env) -> bool:
    """Whether one of its classes that come from a package differs from that package's file."""
    for kind in {kind for layer in layers(env) for kind in type(layer).__mro__}:
        module = sys.modules.get(kind.__module__)
        if module and is_installed(getattr(module, "__file__", None) or ""):
            codes = [each.__code__ for each in vars(kind).values() if inspect.isfunction(each)]
            if not all(is_installed(code.co_filename) for code in codes):
                return True
            if module.__name__.startswith("gymnasium.envs.") and _has_changed(module, kind):
                return True
    return False


def _has_changed(module: ModuleType, kind: type) -> bool:
    """Compare the module's and the class's members with those of a fresh import."""
    assert module.__spec__ is not None
    assert module.__spec__.loader is not None
    fresh = importlib.util.module_from_spec(module.__spec__)
    module.__spec__.loader.exec_module(fresh)
    for ours, theirs in [(module, fresh), (kind, getattr(fresh, kind.__name__))]:
        for name, original in vars(theirs).items():
            if not _is_like(vars(ours).get(name), original):
                return True
    return False


def _is_like(member: Any, original: Any) -> bool:
    if inspect.isfunction(original):
        return bool(getattr(member, "__code__", None) == original.__code__)
    return not isinstance(original, _PLAIN) or repr(member) == repr(original)


def _user_modules() -> dict[str, ModuleType]:
    files = {
        name: vars(module).get("__file__")
        for name, module in list(sys.modules.items())
        if isinstance(module, ModuleType)
    }
    return {
        name: sys.modules[name]
        for name, file in files.items()
        if isinstance(file, str)
        and not is_installed(file)
        and name.partition(".")[0] not in ("policygrad", "__main__")
    }


@contextmanager
def _pickled_by_value(modules: dict[str, ModuleType]) -> Iterator[dict[str, ModuleType]]:
    before = cloudpickle.list_registry_pickle_by_value()
    added = [each for name, each in modules.items() if name == each.__name__ and name not in before]
    for module in added:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield modules
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)
