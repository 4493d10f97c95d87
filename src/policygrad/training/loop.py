"""The one training loop: collect and learn, evaluate when that is due, and keep the folder."""

import dataclasses
import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from policygrad.algorithms.experience import Collector
from policygrad.algorithms.update import Learner, make_learner
from policygrad.backend import trees
from policygrad.config.train import FREE_SETTINGS, TrainConfig, recorded
from policygrad.envs.host.buffers import Pool
from policygrad.errors import DivergedError, logger
from policygrad.policies.evaluation import Evaluation, play
from policygrad.policies.policy import Policy, make_policy
from policygrad.progress import Progress
from policygrad.runs import folder
from policygrad.runs.checkpoints import read_checkpoint
from policygrad.runs.logs import Log
from policygrad.runs.saved import network_rng
from policygrad.runs.writer import Callback, Writer, claiming, keeping, says_stop
from policygrad.training.checkpoint import State, restarted_in, resumed, started_from
from policygrad.training.collect import make_collector
from policygrad.training.collect.convoy import Seat
from policygrad.training.collect.host import HostCollector
from policygrad.training.eval_state import EvalState
from policygrad.training.history import History
from policygrad.training.run import Ending, Run
from policygrad.training.setup import Setup

_SECONDS_BETWEEN_REPORTS = 0.1
_SECONDS_FOR_A_SEAT = 0.01  # seeds that share a program all report while it waits
_LIBRARIES = ("policygrad", "jax", "jaxlib", "numpy", "equinox", "optax", "gymnasium")


class Trainer:
    learner: Learner
    collector: Collector

    def __init__(
        self,
        job: TrainConfig,
        setup: Setup,
        callback: Callback | None = None,
        progress: Callable[[Progress], object] | None = None,
        seat: Seat | None = None,
    ) -> None:
        self.job, self.callback, self.progress, self.seat = job, callback, progress, seat
        self.task, self.algorithm, self.origin, self.placement = setup
        self.process_group = self.placement.process_group
        self.history, self.eval_state = History(), EvalState()
        self.evaluations = Log(["steps", "return_mean", "return_std"])
        self.writer: Writer | None = None
        self.evaluation: Evaluation | None = None
        self.seconds, self.resumed_from, self.restarted = 0.0, 0, 0

    def train(self) -> Self:
        with self.placement.at_home(), ExitStack() as environments:
            with ExitStack() as stack:
                started = time.perf_counter()
                self._set_up(stack, environments)
                self.compile_seconds = time.perf_counter() - started
                self.stopped_by = self._loop()
            if isinstance(self.collector, HostCollector) and not self.task.stateless:
                # Only training's own copies are where training has left the environment.
                self.evaluation = self._play(
                    self.learner.policy, self.job.seed, self.collector.pool
                )
            self.learner, best = trees.moved((self.learner, self.eval_state.best))
            self.eval_state = self.eval_state._replace(best=best)
        return self

    def result(self) -> Run:
        """With the final evaluation."""
        job, policy, eval_state = self.job, self.learner.policy, self.eval_state
        with self.placement.at_home():
            evaluation = self.evaluation or self._play(policy, job.seed)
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
            best_policy=eval_state.best,
            best_steps=eval_state.best_steps if eval_state.best else None,
            best_return=eval_state.best_return if eval_state.best else None,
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
        while not self.eval_state.reaches(job.target_return, history.steps):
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
            stride, stops = self.process_group.broadcast_numbers(stride, says_stop(answer))
            if stops:
                return "callback"
        return "target_return"

    def _set_up(self, stack: ExitStack, environments: ExitStack) -> None:
        job, algorithm, rng = self.job, self.algorithm, network_rng(self.job.seed)
        policy = make_policy(self.task.spaces, algorithm, rng)
        description = {
            "command": "train",
            "settings": recorded(job, algorithm),
            "critic": algorithm.estimator.critic,
            "spaces": self.task.spaces.to_dict(),
            "env_name": self.task.name,
            "table": self.task.table_digest(),
            "code": self.task.code,
        }
        begun = folder.with_checkpoint(job.out) if job.resume else None
        earlier_code = folder.describe(begun).get("code") if begun else None
        stack.enter_context(claiming(job, description, _LIBRARIES, FREE_SETTINGS))
        seed = np.random.SeedSequence(job.seed).spawn(2)[1]
        self.collector = make_collector(self.task, algorithm, seed, self.process_group, self.seat)
        environments.enter_context(closing(self.collector))
        policy = self.collector.centred(policy)
        self._report()
        self.learner = self.placement.put(make_learner(policy, algorithm, job.total_steps, rng))
        self.collector.prepare(self.learner)
        begun = folder.with_checkpoint(job.out)  # it may have got one before the claim
        if saved := self.process_group.broadcast(read_checkpoint(begun) if begun else {}):
            run = begun or Path("process 0's folder")
            self.learner, self.eval_state, restarted = resumed(
                run, saved, self.learner, self.collector
            )
            self.history.steps = self.resumed_from = int(self.learner.steps)
            logger.info(f"Resuming {run} at step {self.resumed_from:,}.")
            self._count_restarts(restarted)
            if any(
                self.process_group.broadcast_numbers(earlier_code not in (None, self.task.code))
            ):
                self._score_best_again()
        elif self.origin:
            self.learner = started_from(self.origin, self.learner)
        if job.out:
            self.history.log.attach(job.out / folder.METRICS, self.resumed_from)
            self.evaluations.attach(job.out / folder.EVALUATIONS, self.eval_state.steps)
            logs = {"train": self.history.log, "eval": self.evaluations}
            self.writer = stack.enter_context(keeping(job, logs, self.resumed_from))
            self.history.recall()

    def _score_best_again(self) -> None:
        logger.warning(f"The code of {self.task.name} has changed since this run was saved.")
        if best := self.eval_state.best:
            (mean,) = self.process_group.broadcast_numbers(self._play_midway(best).mean)
            self.eval_state = self.eval_state._replace(best_return=mean, latest=-math.inf)

    def _next_evaluation(self) -> float:
        return self.eval_state.next_due(self.job.evaluation_period, self.job.total_steps)

    def _evaluate_if_due(self) -> dict[str, float]:
        steps, policy = self.history.steps, self.learner.policy
        if steps < self._next_evaluation():
            return {}
        scores = self._play_midway(policy)
        mean, deviation = self.process_group.broadcast_numbers(scores.mean, scores.std)
        self.evaluations.add([steps, mean, deviation])
        self.eval_state = self.eval_state.after(steps, mean, policy)
        self._keep()
        return {"return_mean": mean, "return_std": deviation}

    def _play_midway(self, policy: Policy) -> Evaluation:
        # On seeds of its own, so that choosing by it does not flatter the final score.
        task, collector, seed = self.task, self.collector, self.job.seed + 2**32
        if not isinstance(collector, HostCollector):
            return self._play(policy, seed)
        if task.has_spare:
            try:
                return self._play(policy, seed)
            except Exception:  # such as a simulator with no licence to spare; others come again
                self.task = task = dataclasses.replace(task, has_spare=False)
        copies = len(collector.pool.buffers.playing) if task.varied or task.stateless else 1
        scores, restarted = collector.lend(partial(self._play, policy, seed, midway=True), copies)
        self.learner = restarted_in(self.learner, restarted)
        self._count_restarts(int(restarted.sum()))
        return scores

    def _play(
        self, policy: Policy, seed: int, pool: Pool | None = None, *, midway: bool = False
    ) -> Evaluation:
        task, episodes = self.task.briefly(), self.job.eval_episodes
        return play(policy, task, episodes, seed, pool=pool, midway=midway)

    def _keep(self) -> None:
        if self.writer and self.job.out:
            state = State(self.learner, self.collector.snapshot(), self.eval_state)
            self.writer.reached(partial(state.save, self.job.out))

    def _report(self) -> None:
        steps, recent = self.history.steps, self.history.recent_return()
        if self.progress:
            total = self.job.total_steps
            self.progress(Progress(steps, total, self.seconds, recent, self.resumed_from))

    def _count_restarts(self, count: int) -> None:
        if count and not self.restarted:
            logger.warning(
                f"{count} of {self.algorithm.n_envs} environment copies could not be played back "
                "to where they were, and begin new episodes. The run goes on, but not exactly as "
                "it would have without the break."
            )
        self.restarted += count
