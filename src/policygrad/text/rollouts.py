"""From prompts to scored completions, and from those to a gradient."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from policygrad.estimators import Batch, Estimator, score_function
from policygrad.text.loading import encode, frozen_copy, load_policy, load_tokenizer
from policygrad.text.policy import Completions
from policygrad.text.prompts import Prompt
from policygrad.text.rewards import Reward
from policygrad.tunings import Tuning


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


class Playground:
    """A model with its prompts and reward."""

    def __init__(self, tuning: Tuning, prompts: Sequence[Prompt], tokenizer: Any = None) -> None:
        self.tuning, self.prompts = tuning, list(prompts)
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
        completions = self.policy.sample([self._ids[number] for number in chosen], draws)
        prompts, tokens = [self.prompts[number] for number in chosen], completions.tokens
        spoken = [ids[:-1] if ids[-1] in self.policy.end_tokens else ids for ids in tokens]
        texts = [self.tokenizer.decode(ids, skip_special_tokens=True) for ids in spoken]
        paid = self.reward(prompts, texts, tokens, (step, self.tuning.total_steps))
        rewards = np.zeros(completions.log_probs.shape)
        for column, values in enumerate(paid):
            if values is not None:
                rewards[: len(values), column] = values
        scored = np.array([values is not None for values in paid])
        return Rollout(prompts, texts, completions, rewards, scored, self._log_ratios(completions))

    def differentiate(self, completions: Completions, weights: NDArray[np.float64]) -> None:
        """Add −Σ w_t ∇log π to the weights' gradients. Completions of no weight are skipped."""
        chosen = np.flatnonzero(weights.any(axis=0))
        with _sparsely(self.policy.model.get_input_embeddings()):
            for places, log_probs in self.policy.scored(completions, chosen):
                signal = log_probs.new_tensor(weights[places])
                (-score_function(log_probs, signal).sum()).backward()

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
