"""The one training loop: collect and learn, evaluate when that is due, and keep the folder."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from policygrad import trees
from policygrad.collect import make_collector
from policygrad.collect.convoy import Seat
from policygrad.collect.experience import Collector
from policygrad.errors import DivergedError
from policygrad.evaluation import play
from policygrad.jobs import FREE_SETTINGS, Job, recorded
from policygrad.policies.policy import make_policy
from policygrad.progress import Progress
from policygrad.runs import folder
from policygrad.runs.checkpoints import read_checkpoint
from policygrad.runs.logs import Log
from policygrad.runs.saved import network_rng
from policygrad.runs.writer import Callback, Writer, claiming, keeping, says_stop
from policygrad.training.history import History
from policygrad.training.learner import Learner, make_learner
from policygrad.training.run import Ending, Run
from policygrad.training.setup import Setup
from policygrad.training.standing import Standing
from policygrad.training.state import State, resumed, returned_to, started_from

_SECONDS_BETWEEN_REPORTS = 0.1
_SECONDS_FOR_A_SEAT = 0.01  # seeds that share a program all report while it waits
_LIBRARIES = ("policygrad", "jax", "jaxlib", "numpy", "equinox", "optax", "gymnasium")


class Trainer:
    learner: Learner
    collector: Collector

    def __init__(
        self,
        job: Job,
        setup: Setup,
        callback: Callback | None = None,
        progress: Callable[[Progress], object] | None = None,
        seat: Seat | None = None,
    ) -> None:
        self.job, self.callback, self.progress, self.seat = job, callback, progress, seat
        self.task, self.algorithm, self.origin, self.placement = setup
        self.crew = self.placement.crew
        self.history, self.standing = History(), Standing()
        self.evaluations = Log(["steps", "return_mean", "return_std"])
        self.writer: Writer | None = None
        self.seconds, self.resumed_from, self.restarted = 0.0, 0, 0

    def train(self) -> Self:
        with self.placement.at_home(), ExitStack() as stack:
            started = time.perf_counter()
            self._set_up(stack)
            self.compile_seconds = time.perf_counter() - started
            self.stopped_by = self._loop()
            self.learner, best = trees.moved((self.learner, self.standing.best))
            self.standing = self.standing._replace(best=best)
        return self

    def result(self) -> Run:
        """With the final evaluation."""
        job, policy, standing = self.job, self.learner.policy, self.standing
        with self.placement.at_home():
            evaluation = play(policy, self.task.briefly(), job.eval_episodes, job.seed)
            critic = self.learner.scaled_critic()
        return Run(
            env=self.task.name,
            steps=self.history.steps,
            stopped_by=self.stopped_by,
            resumed_from=self.resumed_from,
            restarted_episodes=self.restarted,
            evaluation=evaluation,
            training_return=self.history.recent_return(),
            compile_seconds=self.compile_seconds,
            train_seconds=self.seconds,
            compiled=self.task.compiled is not None,
            device=str(self.placement),
            path=job.out,
            policy=policy,
            best_policy=standing.best,
            best_steps=standing.best_steps if standing.best else None,
            best_return=standing.best_return if standing.best else None,
            critic=critic,
            algorithm=self.algorithm,
            task=self.task,
            metrics=self.history.log.columns(),
            evaluations=self.evaluations.columns(),
        )

    def _loop(self) -> Ending:
        job, history, stride = self.job, self.history, 1.0
        pause = _SECONDS_BETWEEN_REPORTS + _SECONDS_FOR_A_SEAT * (self.placement.seeds_at_once - 1)
        self._evaluate_if_due()
        while not self.standing.reaches(job.target_return, history.steps):
            if history.steps >= job.total_steps:
                return "total_steps"
            started, before = time.perf_counter(), history.steps
            until = min(history.steps + stride, job.total_steps, self._next_evaluation())
            learner, rows = self.collector.advance(self.learner, int(until))
            if not learner.finite:
                raise DivergedError(
                    f"Training diverged after step {history.steps:,}: the weights are no "
                    "longer finite. Lower learning_rate, or scale the rewards down."
                )
            self.learner = learner
            history.add(rows)
            self._keep()
            self.seconds += (seconds := time.perf_counter() - started)
            speed = (history.steps - before) / (self.seat.convoy.seconds if self.seat else seconds)
            self._report()
            scores = self._evaluate_if_due()
            answer = self.callback(history.latest | scores) if self.callback else None
            stride = 1 if self.callback else 1 + speed * pause
            stride, stops = self.crew.agreed(stride, says_stop(answer))
            if stops:
                return "callback"
        return "target_return"

    def _set_up(self, stack: ExitStack) -> None:
        job, algorithm, rng = self.job, self.algorithm, network_rng(self.job.seed)
        policy = make_policy(self.task.spaces, algorithm, rng)
        description = {
            "command": "train",
            "settings": recorded(job, algorithm),
            "critic": algorithm.estimator.critic,
            "spaces": self.task.spaces.to_dict(),
        }
        stack.enter_context(claiming(job, description, _LIBRARIES, FREE_SETTINGS))
        seed = np.random.SeedSequence(job.seed).spawn(2)[1]
        self.collector = make_collector(self.task, algorithm, seed, self.crew, self.seat)
        stack.enter_context(closing(self.collector))
        self._report()
        self.learner = self.placement.put(make_learner(policy, algorithm, job.total_steps, rng))
        self.collector.prepare(self.learner)
        begun = folder.with_checkpoint(job.out)
        if saved := self.crew.leaders(read_checkpoint(begun) if begun else {}):
            run = begun or Path("process 0's folder")
            self.learner, self.standing, restarted = resumed(
                run, saved, self.learner, self.collector
            )
            self.history.steps = self.resumed_from = int(self.learner.steps)
            folder.logger.info(f"Resuming {run} at step {self.resumed_from:,}.")
            self._count_restarts(restarted)
        elif self.origin:
            self.learner = started_from(self.origin, self.learner)
        if job.out:
            self.history.log.attach(job.out / folder.METRICS, self.resumed_from)
            self.evaluations.attach(job.out / folder.EVALUATIONS, self.standing.steps)
            logs = {"train": self.history.log, "eval": self.evaluations}
            self.writer = stack.enter_context(keeping(job, logs, self.resumed_from))
            self.history.recall()

    def _next_evaluation(self) -> float:
        return self.standing.next_due(self.job.evaluation_period, self.job.total_steps)

    def _evaluate_if_due(self) -> dict[str, float]:
        job, steps, policy = self.job, self.history.steps, self.learner.policy
        if steps < self._next_evaluation():
            return {}
        position = self.collector.snapshot()
        # On seeds of its own, so that choosing by it does not flatter the final score.
        scores = play(policy, self.task.briefly(), job.eval_episodes, job.seed + 2**32)
        if self.task.source.copies:  # there are no others, so it played on training's copies
            self.learner, restarted = returned_to(position(), self.learner, self.collector)
            self._count_restarts(restarted)
        mean, deviation = self.crew.agreed(scores.mean, scores.std)
        self.evaluations.add([steps, mean, deviation])
        self.standing = self.standing.after(steps, mean, policy)
        self._keep()
        return {"return_mean": mean, "return_std": deviation}

    def _keep(self) -> None:
        if self.writer and self.job.out:
            state = State(self.learner, self.collector.snapshot(), self.standing)
            self.writer.reached(partial(state.save, self.job.out))

    def _report(self) -> None:
        steps, recent = self.history.steps, self.history.recent_return()
        if self.progress:
            total = self.job.total_steps
            self.progress(Progress(steps, total, self.seconds, recent, self.resumed_from))

    def _count_restarts(self, count: int) -> None:
        if count and not self.restarted:
            folder.logger.warning(
                f"{count} of {self.algorithm.n_envs} environment copies could not be played back "
                "to where they were, and begin new episodes. The run goes on, but not exactly as "
                "it would have without the break."
            )
        self.restarted += count
