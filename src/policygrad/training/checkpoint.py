"""All that a run needs to go on, and its place in a checkpoint."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from policygrad.algorithms.experience import Collector
from policygrad.algorithms.update import Learner
from policygrad.backend import trees
from policygrad.backend.processes import Arrays
from policygrad.runs.checkpoints import read_checkpoint, under, write_checkpoint
from policygrad.runs.folder import CHECKPOINT, reading
from policygrad.runs.saved import SavedRun, restored
from policygrad.training.eval_state import EvalState

_FROM_SETTINGS = ("algorithm", "total_steps", "finite")
_LEARNED = [field.name for field in dataclasses.fields(Learner) if field.name not in _FROM_SETTINGS]


class State(NamedTuple):
    learner: Learner
    position: Callable[[], Arrays]
    """The collector's."""
    eval_state: EvalState

    def save(self, run: Path) -> None:
        learned = {name: getattr(self.learner, name) for name in _LEARNED}
        parts = learned | {"collector": self.position(), "standing": self.eval_state}
        write_checkpoint(run, trees.named(parts))


def resumed(
    run: Path, arrays: Arrays, learner: Learner, collector: Collector
) -> tuple[Learner, EvalState, int]:
    """With how many copies had to begin a new episode."""
    learner = _taking(learner, _LEARNED, run, arrays)
    with reading(run, CHECKPOINT):
        figures = [arrays[f"standing.{name}"].item() for name in EvalState._fields[:-1]]
    best = under("standing.best", arrays)
    eval_state = EvalState._make([*figures, restored(run, learner.policy, best) if best else None])
    restarted = collector.restore(under("collector", arrays))
    return restarted_in(learner, restarted), eval_state, int(restarted.sum())


def restarted_in(learner: Learner, copies: np.ndarray) -> Learner:
    """Without the returns of the episodes that those copies have given up."""
    if not copies.any() or learner.algorithm.episodes:
        return learner
    cleared = trees.like(learner.open_returns, np.asarray(learner.open_returns) * ~copies)
    return dataclasses.replace(learner, open_returns=cleared)


def started_from(saved: SavedRun, learner: Learner) -> Learner:
    """With the saved policy, and with its critic if that predicts the same thing."""
    algorithm = learner.algorithm
    same = [saved.critic_kind == algorithm.estimator.critic]
    same += [saved.settings.get(n) == getattr(algorithm, n) for n in ("gamma", "normalize_returns")]
    names = ["policy", *["critic", "return_moments"] * all(same)]
    arrays = read_checkpoint(saved.path, *(f"{name}." for name in names))
    return _taking(learner, names, saved.path, arrays)


def _taking(learner: Learner, names: list[str], run: Path, arrays: Arrays) -> Learner:
    blank: dict[str, Any] = {name: getattr(learner, name) for name in names}
    wanted = {name: array for name, array in arrays.items() if name.partition(".")[0] in blank}
    return dataclasses.replace(learner, **restored(run, blank, wanted))
