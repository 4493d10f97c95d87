"""`finetune`: sample, score, update, and keep the folder."""

import json
import math
import time
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from policygrad.config.finetune import FREE_SETTINGS, FinetuneConfig, plan_finetuning, recorded
from policygrad.config.keywords import FinetuneSettings
from policygrad.config.signatures import takes
from policygrad.errors import logger
from policygrad.files import replacing_files, write_whole
from policygrad.lm.launch import join
from policygrad.lm.learner import Learner
from policygrad.lm.loading import find_device, quietly
from policygrad.lm.prompts import fingerprint, read_prompts
from policygrad.lm.rollouts import Rollout, RolloutGenerator
from policygrad.progress import Progress
from policygrad.runs import folder
from policygrad.runs.checkpoints import write_checkpoint
from policygrad.runs.logs import Columns, Log
from policygrad.runs.samples import SAMPLES, Sample, read_samples
from policygrad.runs.writer import Callback, Writer, claiming, keeping, says_stop

_LIBRARIES = ("policygrad", "torch", "transformers", "numpy")
_FIGURES = ("reward", "reward_std", "kl", "entropy", "completion_length", "finished", "unscored")
_SHOWN = 6
_EVALUATION = 2  # the stream of its draws, which are the same each time


@dataclass(frozen=True)
class Finetuned:
    """The result of `finetune`: the model, and how its reward changed."""

    steps: int
    resumed_from: int
    reward_start: float | None
    """The mean reward on `eval_prompts` before training, or in the first tenth of the updates."""
    reward_end: float | None
    """The same after training, or in the last tenth of the updates."""
    kl: float | None
    """The final KL to the starting model, in nats a completion. It is None if `kl_coef` is 0."""
    train_seconds: float
    path: Path | None
    model: Any = field(repr=False)
    tokenizer: Any = field(repr=False)
    metrics: Columns = field(repr=False)
    evaluations: Columns = field(repr=False)
    samples: list[Sample] = field(repr=False)
    """Some of the latest completions."""


@takes("FinetuneSettings")
def finetune(
    model: Any = None,
    *,
    tokenizer: Any = None,
    callback: Callback | None = None,
    progress: Callable[[Progress], object] | None = None,
    **settings: Unpack[FinetuneSettings],
) -> Finetuned:
    """Raise E[reward] − kl_coef · KL(π ‖ the starting model), by policy gradient.

    `model` is a Hugging Face name or folder, or a loaded model with its `tokenizer`, which is then
    trained in place. `prompts` is a file or a list, and `reward` a function or `file.py:name`.
    Other `settings` are those of `policygrad finetune --help`. Nothing is written without `out`.

    `callback` gets each update's metrics, and stops the run by returning False.
    """
    return Finetuner(plan_finetuning(model, settings), tokenizer, callback, progress).run()


class Finetuner:
    generator: RolloutGenerator
    learner: Learner

    def __init__(
        self,
        tuning: FinetuneConfig,
        tokenizer: Any = None,
        callback: Callback | None = None,
        progress: Callable[[Progress], object] | None = None,
    ) -> None:
        self.tuning, self.tokenizer, self.callback = tuning, tokenizer, callback
        self.progress = progress or (lambda _: None)
        self.prompts = read_prompts(tuning.prompts)
        self.held_out = [] if tuning.eval_prompts is None else read_prompts(tuning.eval_prompts)
        self.metrics = Log(["steps", *_FIGURES, "gradient_norm", "learning_rate"])
        self.evaluations = Log(["steps", *_FIGURES])
        self.samples: dict[str, list[Sample]] = {}
        self.writer: Writer | None = None
        self.process_group = join(find_device(tuning))

    def run(self) -> Finetuned:
        tuning, seconds = self.tuning, 0.0
        with ExitStack() as stack:
            self.progress(Progress(0, tuning.total_steps, 0.0, None))
            self._set_up(stack)
            first = self.learner.steps
            self._evaluate_if_due()
            while self.learner.steps < tuning.total_steps:
                started = time.perf_counter()
                row = self._update()
                seconds += time.perf_counter() - started
                reward = _known(row["reward"])
                self.progress(
                    Progress(self.learner.steps, tuning.total_steps, seconds, reward, first)
                )
                row |= self._evaluate_if_due()
                if any(
                    self.process_group.broadcast_numbers(
                        bool(self.callback and says_stop(self.callback(row)))
                    )
                ):
                    self._evaluate_if_due(last=True)
                    break
        metrics, evaluations = self.metrics.columns(), self.evaluations.columns()
        log = evaluations if self.held_out else metrics
        span = 1 if self.held_out else math.ceil(len(log["steps"]) / 10)
        return Finetuned(
            steps=self.learner.steps,
            resumed_from=first,
            reward_start=_known(_mean(log["reward"][:span])),
            reward_end=_known(_mean(log["reward"][-span:])),
            kl=_known(_mean(log["kl"][-span:])),
            train_seconds=seconds,
            path=tuning.out,
            model=self.generator.policy.model,
            tokenizer=self.generator.tokenizer,
            metrics=metrics,
            evaluations=evaluations,
            samples=self.samples.get("latest", []),
        )

    def _update(self) -> dict[str, float]:
        rollout = self.learner.collect()
        if not self.held_out:
            self._note(rollout, self.tuning.group_size)
        norm = self.learner.differentiate(rollout)
        with self.writer.changing() if self.writer else nullcontext():
            rate = self.learner.step(norm)
            row = {"steps": self.learner.steps, **self._figures(rollout)}
            row |= {"gradient_norm": norm, "learning_rate": rate}
            self.metrics.add(list(row.values()))
            self._keep()
        return row

    def _set_up(self, stack: ExitStack) -> None:
        tuning, out = self.tuning, self.tuning.out
        settings = recorded(tuning)
        prompts = {"prompts": fingerprint(self.prompts), "eval_prompts": fingerprint(self.held_out)}
        self.process_group.require_same(settings | prompts | {"device": None})
        description = {"command": "finetune", "settings": settings, **prompts}
        stack.enter_context(claiming(tuning, description, _LIBRARIES, FREE_SETTINGS))
        begun = folder.with_checkpoint(out)
        self.generator = RolloutGenerator(
            tuning, self.prompts + self.held_out, self.tokenizer, self.process_group
        )
        if tuning.kl_coef:
            self.generator.keep_reference()
        self.learner = Learner(self.generator, len(self.prompts))
        if begun:
            self.learner.restore(begun)
            self.samples = read_samples(begun)
            logger.info(f"Resuming {out} at update {self.learner.steps:,}.")
        self.learner.follow_leader()
        if out:
            steps = self.learner.steps
            self.metrics.attach(out / folder.METRICS, steps)
            if self.held_out:
                self.evaluations.attach(out / folder.EVALUATIONS, steps or -1)
            logs = {"train": self.metrics} | ({"eval": self.evaluations} if self.held_out else {})
            self.writer = stack.enter_context(keeping(tuning, logs, steps))
            if steps:  # a kill may have left the model's files behind the checkpoint
                self._keep()

    def _evaluate_if_due(self, *, last: bool = False) -> dict[str, float]:
        tuning, steps = self.tuning, self.learner.steps
        is_due = last or steps == tuning.total_steps
        is_due |= steps % (tuning.eval_every or math.inf) == 0
        is_due &= bool(self.held_out) and steps not in self.evaluations.columns()["steps"]
        if not any(
            self.process_group.broadcast_numbers(is_due)
        ):  # only the leader has the log of a resumed run
            return {}
        chosen = np.repeat(len(self.prompts) + np.arange(len(self.held_out)), tuning.eval_samples)
        rng = np.random.default_rng([tuning.seed, _EVALUATION])
        draws = rng.random((tuning.max_new_tokens, len(chosen)))
        rollout = self.generator.play(chosen, draws, steps)
        figures = self._figures(rollout)
        self._note(rollout, tuning.eval_samples)
        self.evaluations.add([steps, *figures.values()])
        if steps:
            self._keep()
        return {f"eval_{name}": value for name, value in figures.items()}

    def _figures(self, rollout: Rollout) -> dict[str, float]:
        completions, ends = rollout.completions, self.generator.policy.end_tokens
        rewards, ratios = rollout.rewards.sum(axis=0)[rollout.scored], rollout.log_ratios
        values = [
            _mean(rewards),
            math.sqrt(_mean((rewards - _mean(rewards)) ** 2)),
            math.nan if ratios is None else ratios.sum(axis=0).mean(),
            completions.entropies.sum() / completions.lengths.sum(),
            completions.lengths.mean(),
            np.mean([tokens[-1] in ends for tokens in completions.tokens]),
            1 - rollout.scored.mean(),
        ]
        return dict(zip(_FIGURES, map(float, values), strict=True))

    def _note(self, rollout: Rollout, group_size: int) -> None:
        """The first completion of some prompts, so that none is picked for its score."""
        rewards = np.where(rollout.scored, rollout.rewards.sum(axis=0), np.nan)
        self.samples["latest"] = [
            Sample(
                self.learner.steps, rollout.prompts[i].text, rollout.texts[i], _known(rewards[i])
            )
            for i in range(0, len(rewards), group_size)[:_SHOWN]
        ]
        self.samples.setdefault("first", self.samples["latest"])

    def _keep(self) -> None:
        if self.writer:
            self.writer.reached(self._save)

    def _save(self) -> None:
        out = self.tuning.out
        assert out is not None
        write_checkpoint(out, self.learner.arrays())
        with replacing_files(out, "model") as partial, quietly():
            self.generator.policy.model.save_pretrained(partial, max_shard_size=2**50)
            self.generator.tokenizer.save_pretrained(partial)
        shown = {name: [each._asdict() for each in part] for name, part in self.samples.items()}
        write_whole(out / SAMPLES, json.dumps(shown, indent=2, sort_keys=True) + "\n")


def _mean(values: Any) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else math.nan


def _known(value: float) -> float | None:
    return None if math.isnan(value) else float(value)
