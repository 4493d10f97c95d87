"""`tune`: try settings, check the winner on fresh seeds, and write it down."""

import math
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, variance
from typing import TYPE_CHECKING, Any, Unpack

from policygrad import usercode
from policygrad.backend.processes import ALONE
from policygrad.config.algorithm import CODE_SETTINGS
from policygrad.config.files import as_toml
from policygrad.config.keywords import TuneSettings
from policygrad.config.signatures import takes
from policygrad.config.train import recorded
from policygrad.config.tune import TuneConfig, plan_search
from policygrad.envs.host.generators import globals_kept
from policygrad.errors import DivergedError, UsageError, logger, optional, writing
from policygrad.files import write_whole
from policygrad.progress import Progress
from policygrad.runs.interrupts import Interrupts
from policygrad.runs.pages.numbers import score
from policygrad.training.loop import Trainer
from policygrad.training.setup import set_up

if TYPE_CHECKING:
    import optuna

_EARLY = (0.3, 0.5)  # the stretch of a trial's first run by which it may be pruned
_NOT_THE_TASK = ("workers", "worker_timeout")


@dataclass(frozen=True)
class Tuned:
    """The result of `tune`: the best settings, and how they compare with the defaults."""

    settings: dict[str, Any]
    """Keywords for `train`: the winner's, or only the given ones if it did no better."""
    found: dict[str, Any]
    """Those of the settings that the search chose."""
    trials: int
    search_return: float
    """The winner's mean on the seeds that chose it, which flatter it."""
    returns: list[float]
    """The winner's scores on fresh seeds."""
    default_returns: list[float]
    """The defaults' scores on the same seeds."""
    path: Path | None

    @property
    def gain(self) -> float:
        """How much higher the winner scores than the defaults, on average."""
        return fmean(self.returns) - fmean(self.default_returns)

    @property
    def gain_error(self) -> float:
        """The standard error of the gain."""
        pairs = zip(self.returns, self.default_returns, strict=True)
        return math.sqrt(variance([ours - theirs for ours, theirs in pairs]) / len(self.returns))


@takes("TuneSettings")
def tune(env: Any = None, algorithm: str | None = None, **settings: Unpack[TuneSettings]) -> Tuned:
    """Search for the settings under which `train` scores best in `total_steps`.

    `settings` are those of `policygrad tune --help`. Any of the algorithm's that is given stays
    fixed. Nothing is written without `storage` or `out`.
    """
    return Searcher(plan_search(env, algorithm, settings)).run()


class _PrunedError(Exception):
    pass


class Searcher:
    study: "optuna.Study"

    def __init__(self, search: TuneConfig) -> None:
        optional("optuna", "tune")
        self.search = search
        self.job, algorithm = search.plan({})
        # One task for all trials, since a new one could mean new programs.
        self.task, self.algorithm, *_ = set_up(self.job, algorithm, ALONE)
        self.subject = recorded(self.job, algorithm) | dict.fromkeys(_NOT_THE_TASK)

    def run(self) -> Tuned:
        from policygrad.training.tuning.study import finished, next_trial, opened

        search = self.search
        ranges = search.ranges(self.algorithm, continuous=bool(self.task.spaces.actions.continuous))
        if not ranges:
            raise UsageError("Every setting that tune searches is given. Leave some of them out.")
        subject = self.subject | {"seeds": search.seeds, "searched": list(ranges)}
        with (
            closing(self.task),
            globals_kept(),
            Interrupts(),
            opened(search.storage, subject) as self.study,
        ):
            self._require_same_problem()
            self._require_free_file()
            if done := finished(self.study):
                logger.info(f"Continuing after {done} trials.")
            while finished(self.study) < search.trials:
                outcome = self._try(*next_trial(self.study, ranges, self.job.seed))
                done = finished(self.study)  # with other processes', it may pass the number asked
                logger.info(f"Trial {done} of {max(done, search.trials)}: {outcome}")
            best = self._best()
            while True:  # another process may find a better one meanwhile
                returns = self._on_fresh_seeds(f"trial {best.number}", best.user_attrs["settings"])
                defaults = self._on_fresh_seeds("the defaults", {})
                if best.number == (best := self._best()).number:
                    break
            found = best.user_attrs["settings"] if fmean(returns) > fmean(defaults) else {}
            self._write(found)
            settings = {"algorithm": search.algo, **search.fixed, **found}
            trials = finished(self.study)
        return Tuned(settings, found, trials, best.value, returns, defaults, search.out)

    def _try(self, trial: "optuna.Trial", settings: Mapping[str, Any]) -> str:
        from optuna.trial import TrialState

        from policygrad.training.tuning.study import is_behind

        def judge(stage: int, value: float) -> None:
            trial.report(value, stage)
            if is_behind(self.study, stage, value):
                raise _PrunedError(f"after {stage} of its seeds" if stage else "halfway")

        try:
            set_up(*self.search.plan(settings), ALONE, self.task)
        except UsageError as error:  # such as a minibatch beyond a given batch
            self.study.tell(trial, state=TrialState.PRUNED)
            return f"skipped. {error}"
        try:
            returns: list[float] = []
            for seed in range(self.search.seeds):
                early = None if seed else lambda value: judge(0, value)
                returns.append(self._score(settings, seed, early))
                if len(returns) < self.search.seeds:
                    judge(len(returns), fmean(returns))
        except (_PrunedError, DivergedError) as reason:
            self.study.tell(trial, state=TrialState.PRUNED)
            return "diverged" if isinstance(reason, DivergedError) else f"pruned {reason}"
        self.study.tell(trial, fmean(returns))
        return f"return {score(fmean(returns))}, and the best is {score(self.study.best_value)}"

    def _score(
        self, settings: Mapping[str, Any], seed: int, early: Callable[[float], None] | None = None
    ) -> float:
        job, algorithm = self.search.plan({**settings, "seed": (self.job.seed + seed) % 2**32})
        first, last = (share * job.total_steps for share in _EARLY)

        def watch(progress: Progress) -> None:
            nonlocal early
            if early and progress.steps >= last:
                log, judge, early = trainer.history.log.columns(), early, None
                rows = (first < log["steps"]) & (log["steps"] <= last) & (log["episodes"] > 0)
                if count := log["episodes"][rows].sum():
                    judge(float(log["episodes"][rows] @ log["episode_return"][rows] / count))

        trainer = Trainer(job, set_up(job, algorithm, ALONE, self.task), progress=watch)
        return trainer.train().result().return_mean

    def _best(self) -> Any:
        try:
            return self.study.best_trial
        except ValueError:
            raise UsageError(
                "No trial ran to its end. Raise trials, or give fewer settings."
            ) from None

    def _on_fresh_seeds(self, name: str, settings: Mapping[str, Any]) -> list[float]:
        """Kept in the study, so that no process repeats what another has finished."""
        first, count = self.search.seeds, self.search.fresh_seeds
        if (key := f"{name} on {count} fresh seeds") not in self.study.user_attrs:
            logger.info(f"Training {'the winner' if settings else name} on {count} fresh seeds.")
            returns = [self._score(settings, seed) for seed in range(first, first + count)]
            self.study.set_user_attr(key, returns)
        return list(self.study.user_attrs[key])

    def _require_same_problem(self) -> None:
        own = (self.search.fixed.get(name) for name in CODE_SETTINGS)
        digests = [self.task.table_digest(), self.task.code, usercode.digest(*own)]
        if (before := self.study.user_attrs.get("digests")) is None:
            self.study.set_user_attr("digests", digests)
        elif before != digests:
            changed = self.task.name if before[:2] != digests[:2] else "Your own code"
            raise UsageError(
                f"{changed} has changed since the trials in {self.search.storage}, so their "
                "scores no longer hold. Name a new file with --storage."
            )

    def _require_free_file(self) -> None:
        if out := self.search.out:
            with writing(out):
                out.parent.mkdir(parents=True, exist_ok=True)
                text = out.read_text("utf-8", "replace") if out.exists() else None
            if text is not None and text not in self.study.user_attrs.values():
                raise UsageError(
                    f"{out} holds other settings than this search wrote, and is never "
                    "overwritten. Name a new file with --out."
                )

    def _write(self, found: Mapping[str, Any]) -> None:
        if out := self.search.out:
            names = {"env", "algo", "total_steps", *self.search.fixed, *found} - {"seed"}
            settings = recorded(*self.search.plan(found))
            text = as_toml({name: value for name, value in settings.items() if name in names})
            self._require_free_file()
            self.study.set_user_attr(f"file for {dict(found)}", text)
            write_whole(out, text)
