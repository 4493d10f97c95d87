"""Shows the declared settings in the signatures and docstrings of the functions that take them.

`keywords.py` holds the same for editors and type checkers, and is generated from `GROUPS`.
"""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import Field
from typing import Any, TypeVar

from policygrad.config.algorithm import PRESETS, Algorithm, configure, inapplicable
from policygrad.config.finetune import FinetuneConfig
from policygrad.config.measure import MEASURE_SETTINGS
from policygrad.config.settings import declared
from policygrad.config.train import AGENT_SETTINGS, PLAY_SETTINGS, TrainConfig
from policygrad.config.tune import JOB_SETTINGS, TuneConfig

Function = TypeVar("Function", bound=Callable[..., Any])


def _fields(holder: type, names: Iterable[str] | None = None) -> dict[str, Field[Any]]:
    return {name: declared(holder)[name] for name in names or declared(holder)}


_ALGORITHM = _fields(Algorithm)
GROUPS: dict[str, dict[str, Field[Any]]] = {
    "AlgorithmSettings": _ALGORITHM,
    "AgentSettings": _fields(TrainConfig, AGENT_SETTINGS) | _ALGORITHM,
    "TrainSettings": _fields(TrainConfig) | _ALGORITHM,
    "TuneSettings": _fields(TuneConfig) | _fields(TrainConfig, JOB_SETTINGS) | _ALGORITHM,
    "PlaySettings": _fields(TrainConfig, PLAY_SETTINGS),
    "MeasureSettings": {
        name: field
        for holder, names in MEASURE_SETTINGS.items()
        for name, field in _fields(holder, names).items()
    },
    "FinetuneSettings": _fields(FinetuneConfig),
}


def takes(group: str) -> Callable[[Function], Function]:
    """Put the group's settings in place of `**settings`, for `help` and for notebooks."""

    def decorate(function: Function) -> Function:
        signature, defaults = inspect.signature(function), _defaults(group, function.__name__)
        *own, _ = signature.parameters.values()
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
            for name, default in defaults.items()
            if name not in signature.parameters
        ]
        lines = [f"{name}: {GROUPS[group][name].metadata['help']}" for name in defaults]
        vars(function)["__signature__"] = signature.replace(parameters=[*own, *added])
        text = inspect.cleandoc(function.__doc__ or "")
        function.__doc__ = "\n    ".join([f"{text}\n\nSettings:", *lines])
        return function

    return decorate


def _defaults(group: str, function: str) -> dict[str, Any]:
    """None stands for a default that depends on the preset."""
    if function in PRESETS:
        algorithm = configure(function, {})
        unused = dict.fromkeys(inapplicable(algorithm)) | {"estimator": algorithm.estimator.name}
        return {name: getattr(algorithm, name) for name in GROUPS[group]} | unused
    fields = GROUPS[group].items()
    return {name: None if _ALGORITHM.get(name) is each else each.default for name, each in fields}
