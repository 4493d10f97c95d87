"""From prompts to scored completions, and from those to a gradient."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from policygrad.backend.processes import ALONE, ProcessGroup
from policygrad.config.finetune import FinetuneConfig
from policygrad.errors import UsageError
from policygrad.estimators import Batch, Estimator, score_function
from policygrad.lm.launch import add_gradients
from policygrad.lm.loading import encode, frozen_copy, load_policy, load_tokenizer
from policygrad.lm.policy import Completions
from policygrad.lm.prompts import Prompt
from policygrad.lm.rewards import Reward


class Rollout(NamedTuple):
    """Arrays are [T, completions]. A prompt's completions lie side by side."""

    prompts: list[Prompt]
    texts: list[str]
    completions: Completions
    rewards: NDArray[np.float64]
    scored: NDArray[np.bool_]
    """False for a completion whose reward was None."""
    log_ratios: NDArray[np.float64] | None
    """log π − log π_ref, whose sum over a completion estimates the KL without bias."""

    def weights(self, estimator: Estimator, groups: Any, kl_coef: float) -> NDArray[np.float64]:
        """Each token's. A group is a list of columns, and those without a score get 0."""
        rewards, valid = self.rewards, self.completions.valid
        if self.log_ratios is not None:
            rewards = rewards - kl_coef * self.log_ratios
        last = np.arange(len(valid))[:, None] == self.completions.lengths[None] - 1
        norms, weights = self.completions.score_norms.sum(axis=0), np.zeros(valid.shape)
        for group in groups:
            columns = group[self.scored[group]]
            if len(columns) >= max(estimator.baseline.min_episodes, 1):
                ends = last[:, columns]
                batch = Batch(
                    rewards[:, columns],
                    ends,
                    np.zeros_like(ends),
                    valid[:, columns],
                    score_norms=norms[columns],
                )
                weights[:, columns] = estimator(batch)
        return weights


class RolloutGenerator:
    """A model with its prompts and reward."""

    def __init__(
        self,
        tuning: FinetuneConfig,
        prompts: Sequence[Prompt],
        tokenizer: Any = None,
        process_group: ProcessGroup = ALONE,
    ) -> None:
        self.tuning, self.prompts, self.process_group = tuning, list(prompts), process_group
        self.reward = Reward(tuning.reward, prompts)
        self.tokenizer = tokenizer or load_tokenizer(tuning)
        self.policy = load_policy(tuning, self.tokenizer)
        self._ids = encode(self.prompts, self.tokenizer, self.policy.model, tuning)
        self._reference: Any = None

    def keep_reference(self) -> None:
        """Take the model as it is now for π_ref. New adapters add nothing, so they need no copy."""
        model = self.policy.model
        self._reference = model if self.tuning.lora else frozen_copy(model)

    def play(self, chosen: Any, draws: NDArray[np.float64], step: int = 0) -> Rollout:
        """One completion for each chosen prompt's number, and each column of `draws`."""
        if len(chosen) < self.process_group.size:
            raise UsageError(
                f"{len(chosen)} completions cannot keep {self.process_group.size} processes busy. "
                "Raise n_prompts, group_size or eval_samples."
            )
        own = self.process_group.share(len(chosen))
        rollout = self._play(chosen[own], draws[:, own], step)
        return rollout if self.process_group.size == 1 else self._joined(rollout, chosen)

    def _play(self, chosen: Any, draws: NDArray[np.float64], step: int) -> Rollout:
        completions = self.policy.sample([self._ids[number] for number in chosen], draws)
        prompts, tokens = [self.prompts[number] for number in chosen], completions.tokens
        texts = self._texts(tokens)
        paid = self.reward(prompts, texts, tokens, (step, self.tuning.total_steps))
        rewards = np.zeros(completions.log_probs.shape)
        for column, values in enumerate(paid):
            if values is not None:
                rewards[: len(values), column] = values
        scored = np.array([values is not None for values in paid])
        return Rollout(prompts, texts, completions, rewards, scored, self._log_ratios(completions))

    def differentiate(self, completions: Completions, weights: NDArray[np.float64]) -> None:
        """Add −Σ w_t ∇log π to the weights' gradients. Completions of no weight are skipped."""
        wanted = np.flatnonzero(weights.any(axis=0))
        chosen = wanted[self.process_group.share(len(wanted))]
        with _sparsely(self.policy.model.get_input_embeddings()):
            for places, log_probs in self.policy.scored(completions, chosen):
                signal = log_probs.new_tensor(weights[places])
                (-score_function(log_probs, signal).sum()).backward()
        if self.process_group.size > 1 and len(wanted):
            add_gradients(self.policy.parameters.values())

    def _texts(self, tokens: list[list[int]]) -> list[str]:
        spoken = [ids[:-1] if ids[-1] in self.policy.end_tokens else ids for ids in tokens]
        return [self.tokenizer.decode(ids, skip_special_tokens=True) for ids in spoken]

    def _joined(self, own: Rollout, chosen: Any) -> Rollout:
        """Every process's completions, as one would have made them."""
        made = own.completions
        tables = [*made[2:], own.rewards, *([] if own.log_ratios is None else [own.log_ratios])]
        parts = self.process_group.all_gather(
            {
                "tokens": np.concatenate(made.tokens),
                "lengths": made.lengths,
                "scored": own.scored,
                "figures": np.stack([table.T[made.valid.T] for table in tables], axis=1),
            }
        )
        ids, lengths, scored, figures = (
            np.concatenate([part[name] for part in parts])
            for name in ("tokens", "lengths", "scored", "figures")
        )
        tokens = [each.tolist() for each in np.split(ids, np.cumsum(lengths)[:-1])]
        whole = np.zeros((len(lengths), lengths.max(), len(tables)))
        whole[np.arange(lengths.max())[None] < lengths[:, None]] = figures
        log_probs, entropies, norms, rewards, *ratios = whole.T
        starts: list[Any] = [self._ids[number] for number in chosen]
        return Rollout(
            [self.prompts[number] for number in chosen],
            self._texts(tokens),
            Completions(starts, tokens, log_probs, entropies, norms),
            rewards,
            scored,
            ratios[0] if ratios else None,
        )

    def _log_ratios(self, completions: Completions) -> NDArray[np.float64] | None:
        if (model := self._reference) is None:
            return None
        with model.disable_adapter() if model is self.policy.model else nullcontext():
            theirs = dataclasses.replace(self.policy, model=model).log_probs(completions)
        return completions.log_probs - theirs


@contextmanager
def _sparsely(embedding: Any) -> Iterator[None]:
    """Each pass would otherwise fill a gradient for the whole vocabulary, to change a few rows."""
    if not (isinstance(embedding, torch.nn.Embedding) and embedding.weight.requires_grad):
        yield
        return
    weight, was_sparse, alias = (
        embedding.weight,
        embedding.sparse,
        torch.nn.Parameter(embedding.weight.data),
    )
    embedding.weight, embedding.sparse = alias, True
    try:
        yield
    finally:
        embedding.weight, embedding.sparse = weight, was_sparse
    if alias.grad is not None:  # the head may share this weight, and have given it a gradient
        weight.grad = alias.grad.to_dense() if weight.grad is None else weight.grad.add_(alias.grad)
