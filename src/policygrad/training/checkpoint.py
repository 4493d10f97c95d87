"""All that a run needs to go on, and its place in a checkpoint."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from policygrad.algorithms.state import AgentState
from policygrad.backend import trees
from policygrad.backend.processes import Arrays
from policygrad.config.algorithm import CRITIC_SETTINGS, Algorithm
from policygrad.config.files import plain
from policygrad.runs.checkpoints import read_checkpoint, under, write_checkpoint
from policygrad.runs.folder import CHECKPOINT, reading
from policygrad.runs.saved import SavedRun, restored
from policygrad.training.collect import Collector
from policygrad.training.eval_state import EvalState

_UNSAVED = ("algorithm", "total_steps", "finite", "position")
_LEARNED = [field.name for field in dataclasses.fields(AgentState) if field.name not in _UNSAVED]
_EVALUATIONS = "standing"  # the name that stored checkpoints have for the `EvalState`


def save(run: Path, state: AgentState, copies: Callable[[], Arrays], evaluated: EvalState) -> None:
    """`copies` is the collector's snapshot."""
    learned = {name: getattr(state, name) for name in _LEARNED}
    write_checkpoint(run, trees.named(learned | {"collector": copies(), _EVALUATIONS: evaluated}))


def resumed(
    run: Path, arrays: Arrays, state: AgentState, collector: Collector
) -> tuple[AgentState, EvalState, int]:
    """Also returns how many copies had to begin a new episode."""
    state, evaluated = _taking(state, _LEARNED, run, arrays), under(_EVALUATIONS, arrays)
    with reading(run, CHECKPOINT):
        figures = [evaluated[name].item() for name in EvalState._fields[:-1]]
    best = under("best", evaluated)
    eval_state = EvalState._make([*figures, restored(run, state.policy, best) if best else None])
    position, restarted = collector.restore(state.position, under("collector", arrays))
    state = restarted_in(dataclasses.replace(state, position=position), restarted)
    return state, eval_state, int(restarted.sum())


def restarted_in(state: AgentState, copies: np.ndarray) -> AgentState:
    """The state without the returns of the episodes that those copies have given up."""
    if not copies.any() or state.algorithm.episodes:
        return state
    cleared = trees.like(state.open_returns, np.asarray(state.open_returns) * ~copies)
    return dataclasses.replace(state, open_returns=cleared)


def started_from(saved: SavedRun, state: AgentState, algorithm: Algorithm) -> AgentState:
    """The state with the saved policy, and with its critic if that is of the same kind."""
    same = [saved.critic_kind == algorithm.estimator.critic]
    for name in ("gamma", "normalize_returns", *CRITIC_SETTINGS):
        same.append((saved.settings.get(name) or None) == (plain(getattr(algorithm, name)) or None))
    names = ["policy", *["critic", "return_moments"] * all(same)]
    arrays = read_checkpoint(saved.path, *(f"{name}." for name in names))
    return _taking(state, names, saved.path, arrays)


def _taking(state: AgentState, names: list[str], run: Path, arrays: Arrays) -> AgentState:
    blank: dict[str, Any] = {name: getattr(state, name) for name in names}
    wanted = {name: array for name, array in arrays.items() if name.partition(".")[0] in blank}
    return dataclasses.replace(state, **restored(run, blank, wanted))
