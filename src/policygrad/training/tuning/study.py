"""Opens an Optuna study, and draws a trial's settings from it."""

import hashlib
import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import optuna
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from sqlalchemy.exc import SQLAlchemyError

from policygrad.config.tune import Range
from policygrad.errors import UsageError, writing

_BEFORE_PRUNING, _AT_RANDOM = 4, 8  # trials
_DIGITS = 3


@contextmanager
def opened(storage: Any, subject: Mapping[str, Any]) -> Iterator[optuna.Study]:
    """The storage's study of that subject. Scores of another could not be compared with these."""
    digest = hashlib.sha256(json.dumps(subject, sort_keys=True).encode()).hexdigest()
    name, verbosity = (
        f"{subject['env']} {subject['algo']} {digest[:8]}",
        optuna.logging.get_verbosity(),
    )
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield optuna.create_study(
            storage=_storage(storage),
            study_name=name,
            direction="maximize",
            load_if_exists=True,
        )
    finally:
        optuna.logging.set_verbosity(verbosity)


def next_trial(
    study: optuna.Study, ranges: Mapping[str, Range | tuple[int, ...]], seed: int
) -> tuple[optuna.Trial, dict[str, Any]]:
    trial = study.ask()
    # Seeded by its number, so that neither a resumed search nor a second process repeats a draw.
    own = int(np.random.SeedSequence([seed, trial.number]).generate_state(1)[0])
    study.sampler = optuna.samplers.TPESampler(n_startup_trials=_AT_RANDOM, seed=own)
    settings = {name: _drawn(trial, name, each) for name, each in ranges.items()}
    trial.set_user_attr("settings", settings)
    return trial, settings


def finished(study: optuna.Study) -> int:
    """A trial whose process was killed stays running, and is not counted."""
    states = optuna.trial.TrialState.COMPLETE, optuna.trial.TrialState.PRUNED
    return len(study.get_trials(deepcopy=False, states=states))


def is_behind(study: optuna.Study, stage: int, value: float) -> bool:
    """Whether it is under the complete trials' median. Optuna's pruner goes by the best stage."""
    trials = study.get_trials(deepcopy=False, states=[optuna.trial.TrialState.COMPLETE])
    others = [
        each.intermediate_values[stage] for each in trials if stage in each.intermediate_values
    ]
    return len(trials) >= _BEFORE_PRUNING and bool(others) and value < median(others)


def _drawn(trial: optuna.Trial, name: str, span: Range | tuple[int, ...]) -> Any:
    if not isinstance(span, Range):
        return trial.suggest_categorical(name, span)
    if name == "gamma":  # what matters is the horizon, 1 / (1 − γ)
        return round(1 - trial.suggest_float("1 - gamma", 1 - span.high, 1 - span.low, log=True), 4)
    return float(f"{trial.suggest_float(name, span.low, span.high, log=span.log):.{_DIGITS}g}")


def _storage(storage: Any) -> Any:
    if storage is None:
        return None
    if "://" in str(storage):
        return _database(str(storage))
    path = Path(storage).expanduser()
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            file.seek(0)
            if file.read(11) not in (b"", b'{"op_code":'):
                raise UsageError(
                    f"{path} holds something else than trials. Name a new file, or for a database "
                    "give a URL, such as sqlite:///study.db."
                )
        # The default lock is a symbolic link, which not every file system has.
        lock = JournalFileOpenLock(str(path))
        lock.acquire()
        try:  # a killed process may have left half a record, which the next would be joined to
            os.truncate(path, path.read_bytes().rfind(b"\n") + 1)
        finally:
            lock.release()
    return optuna.storages.JournalStorage(JournalFileBackend(str(path), lock))


def _database(url: str, tries: int = 3) -> Any:
    try:
        return optuna.storages.RDBStorage(url)
    except (SQLAlchemyError, ImportError, ValueError) as error:
        if tries > 1:  # another process may be making the same tables
            time.sleep(0.5)
            return _database(url, tries - 1)
        # The URL itself may hold a password.
        cause = str(error.__cause__ or error).splitlines()[0].replace(url, "it")
        raise UsageError(f"Cannot open the database: {cause}") from None
