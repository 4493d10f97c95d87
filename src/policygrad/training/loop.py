"""The training loop around an `Agent`: it logs, evaluates when that is due, and saves."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from policygrad.algorithms.metrics import METRICS
from policygrad.algorithms.state import AgentState
from policygrad.backend import trees
from policygrad.config.train import FREE_SETTINGS, TrainConfig, recorded
from policygrad.envs.host.buffers import Pool
from policygrad.errors import logger
from policygrad.policies.evaluation import Evaluation, play
from policygrad.policies.policy import Policy
from policygrad.progress import Progress
from policygrad.runs import folder
from policygrad.runs.checkpoints import read_checkpoint
from policygrad.runs.logs import Log
from policygrad.runs.writer import Callback, Writer, claiming, keeping, says_stop
from policygrad.training import checkpoint
from policygrad.training.agent import Agent, advance, prepare, require_finite
from policygrad.training.collect.compiled import raise_fault
from policygrad.training.collect.host import HostCollector
from policygrad.training.eval_state import EvalState
from policygrad.training.history import History
from policygrad.training.run import Ending, Run
from policygrad.training.setup import Setup

_SECONDS_BETWEEN_REPORTS = 0.1
_SECONDS_FOR_EACH_SEED = 0.002  # seeds that share a program all report while it waits
_LIBRARIES = ("policygrad", "jax", "jaxlib", "numpy", "equinox", "optax", "gymnasium")


class Trainer:
    """One run of `train`. Its steps are apart, so that many seeds can take them side by side."""

    state: AgentState
    history: History

    def __init__(
        self,
        job: TrainConfig,
        setup: Setup,
        callback: Callback | None = None,
        progress: Callable[[Progress], object] | None = None,
    ) -> None:
        self.job, self.callback, self.progress = job, callback, progress
        self.agent, (self.task, self.algorithm, _, self.placement) = Agent.of(job, setup), setup
        self.process_group, self.eval_state = self.placement.process_group, EvalState()
        self.evaluations = Log(["steps", "return_mean", "return_std"])
        self.writer: Writer | None = None
        self.evaluation: Evaluation | None = None
        self.stopped_by: Ending = "total_steps"
        self.seconds, self.resumed_from, self.restarted, self._stride = 0.0, 0, 0, 1.0

    def train(self) -> Self:
        with self.running():
            while until := self.next_stop():
                started = time.perf_counter()
                state, rows = advance(self.agent, self.state, until)
                self.record(state, rows, time.perf_counter() - started)
        return self

    @contextmanager
    def running(self, *, alone: bool = True) -> Iterator[None]:
        """Hold the folder and the environment. Seeds that are not `alone` compile together."""
        with self.placement.at_home(), self.agent:
            with ExitStack() as stack:
                started = time.perf_counter()
                self._set_up(stack, alone=alone)
                self.compile_seconds = time.perf_counter() - started
                self._evaluate_if_due()
                yield
            if (
                isinstance(collector := self.agent.collector, HostCollector)
                and not self.task.stateless
            ):
                # Only training's own copies are where training has left the environment.
                self.evaluation = self._play(self.state.policy, self.job.seed, collector.pool)
            self.state, best = trees.moved((self.state, self.eval_state.best))
            self.eval_state = self.eval_state._replace(best=best)

    def next_stop(self) -> int:
        """The step count at which the run next needs attention, or 0 if it is over."""
        job, steps = self.job, self.history.steps
        if self.stopped_by != "callback" and self.eval_state.reaches(job.target_return, steps):
            self.stopped_by = "target_return"
        if self.stopped_by != "total_steps" or steps >= job.total_steps:
            return 0
        return int(min(steps + self._stride, job.total_steps, self._next_evaluation()))

    def record(self, state: AgentState, rows: np.ndarray, seconds: float) -> None:
        """Take in some updates: log and save them, evaluate if that is due, and call back."""
        history, before = self.history, self.history.steps
        started = time.perf_counter()
        raise_fault(state.position)
        require_finite(state, before)
        self.state = state
        history.add(rows)
        self._keep()
        self.seconds += seconds + time.perf_counter() - started
        self._report(history.steps, history.recent_return())
        scores = self._evaluate_if_due()
        answer = self.callback(history.latest | scores) if self.callback else None
        pause = _SECONDS_BETWEEN_REPORTS + _SECONDS_FOR_EACH_SEED * (
            self.placement.seeds_at_once - 1
        )
        stride = 1 if self.callback else 1 + pause * (history.steps - before) / seconds
        self._stride, stops = self.process_group.broadcast_numbers(stride, says_stop(answer))
        if stops:
            self.stopped_by = "callback"

    def result(self) -> Run:
        """With the final evaluation."""
        job, policy, eval_state = self.job, self.state.policy, self.eval_state
        with self.placement.at_home():
            evaluation = self.evaluation or self._play(policy, job.seed)
            critic = self.state.scaled_critic()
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

    def _set_up(self, stack: ExitStack, *, alone: bool) -> None:
        job, algorithm = self.job, self.algorithm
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
        self.state = self.agent.init()
        self._report(0, None)
        begun = folder.with_checkpoint(job.out)  # it may have got one before the claim
        if saved := self.process_group.broadcast(read_checkpoint(begun) if begun else {}):
            run = begun or Path("process 0's folder")
            self.state, self.eval_state, restarted = checkpoint.resumed(
                run, saved, self.state, self.agent.collector
            )
            self.resumed_from = int(self.state.steps)
            logger.info(f"Resuming {run} at step {self.resumed_from:,}.")
            self._count_restarts(restarted)
            if any(
                self.process_group.broadcast_numbers(earlier_code not in (None, self.task.code))
            ):
                self._score_best_again()
        self.history = History(prepare(self.agent, self.state) if alone else list(METRICS))
        self.history.steps = self.resumed_from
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
        steps, policy = self.history.steps, self.state.policy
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
        task, collector, seed = self.task, self.agent.collector, self.job.seed + 2**32
        if not isinstance(collector, HostCollector):
            return self._play(policy, seed)
        if task.has_spare:
            try:
                return self._play(policy, seed)
            except Exception:  # such as a simulator with no licence to spare; others come again
                self.task = task = dataclasses.replace(task, has_spare=False)
        copies = len(collector.pool.buffers.playing) if task.varied or task.stateless else 1
        scores, restarted = collector.lend(partial(self._play, policy, seed, midway=True), copies)
        self.state = checkpoint.restarted_in(self.state, restarted)
        self._count_restarts(int(restarted.sum()))
        return scores

    def _play(
        self, policy: Policy, seed: int, pool: Pool | None = None, *, midway: bool = False
    ) -> Evaluation:
        task, episodes = self.task.briefly(), self.job.eval_episodes
        return play(policy, task, episodes, seed, pool=pool, midway=midway)

    def _keep(self) -> None:
        if self.writer and self.job.out:
            copies = self.agent.collector.snapshot(self.state.position)
            parts = self.job.out, self.state, copies, self.eval_state
            self.writer.reached(partial(checkpoint.save, *parts))

    def _report(self, steps: int, recent: float | None) -> None:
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
