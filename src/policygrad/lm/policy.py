"""A language model as a policy: π(x_t | x_{1:t−1}) is the softmax of its logits ÷ temperature."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from policygrad.errors import DivergedError
from policygrad.lm.contexts import Context, Tokens, padded

_SAMPLED_PER_TRAINED = 32  # a token in the cache takes about this much less memory
_TOKENS_WORTH_A_PASS = 256


class Completions(NamedTuple):
    """Arrays are [T, completions], and 0 past a completion's end."""

    prompts: list[Tokens]
    tokens: list[list[int]]
    """With the end token, if one came."""
    log_probs: NDArray[np.float64]
    entropies: NDArray[np.float64]
    score_norms: NDArray[np.float64]
    """‖∂ log π / ∂ logits‖², which stands in for the score's own squared length."""

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.array(list(map(len, self.tokens)))

    @property
    def valid(self) -> NDArray[np.bool_]:
        return np.arange(len(self.log_probs))[:, None] < self.lengths[None]


@dataclass(frozen=True)
class LanguagePolicy:
    model: Any
    sampling_context: type[Context]
    scoring_context: type[Context]
    end_tokens: Collection[int]
    temperature: float = 1.0
    micro_batch_tokens: int = 512
    bfloat16: bool = False

    @property
    def parameters(self) -> dict[str, Tensor]:
        return {name: each for name, each in self.model.named_parameters() if each.requires_grad}

    @torch.no_grad()
    def sample(self, prompts: Sequence[Tokens], draws: NDArray[np.float64]) -> Completions:
        """From the whole vocabulary. `draws`, [most tokens, prompts], are uniform on [0, 1).

        Each completion depends on its own column alone, so batching changes nothing.
        """
        tokens: list[list[int]] = [[] for _ in prompts]
        figures = np.zeros((3, *draws.shape))
        width = max(map(len, prompts)) + len(draws)
        at_once = max(_SAMPLED_PER_TRAINED * self.micro_batch_tokens // width, 1)
        for first in range(0, len(prompts), at_once):
            live = np.arange(len(prompts))[first : first + at_once]
            with self._precision():
                context, rows = self._open(self.sampling_context, prompts, live)
                context, last = context.select(rows), self._tensor([prompts[i][-1] for i in live])
                for step, row in enumerate(draws):
                    logits = context.advance(last[:, None], torch.ones_like(last[:, None]) > 0)
                    last, found = _draw(self._log_softmax(logits), self._tensor(row[live]))
                    figures[:, step, live] = found
                    for index, token in zip(live, last.tolist(), strict=True):
                        tokens[index].append(token)
                    going = np.flatnonzero([tokens[i][-1] not in self.end_tokens for i in live])
                    if not len(going):
                        break
                    if len(going) < len(live):
                        rows = self._tensor(going)
                        context, last, live = context.select(rows), last[rows], live[going]
        return Completions(list(prompts), tokens, *figures[:, : max(map(len, tokens))])

    @torch.no_grad()
    def log_probs(self, completions: Completions) -> NDArray[np.float64]:
        found = np.zeros(completions.log_probs.shape)
        for places, log_probs in self.scored(completions, range(len(completions.tokens))):
            found[places] = log_probs.cpu().numpy()
        return found

    def scored(self, completions: Completions, chosen: Any) -> Iterator[tuple[Any, Tensor]]:
        """Micro-batches of tokens: their places in a [T, completions] array, and their log π."""
        prompts, tokens = completions.prompts, completions.tokens
        for batch in self._micro_batches(completions, chosen):
            parts, steps, columns = [], [], []
            with self._precision():
                context, rows = self._open(self.scoring_context, prompts, batch)
                for bucket in _by_length([len(tokens[index]) for index in batch]):
                    members = batch[bucket]
                    sequences = [[prompts[index][-1], *tokens[index]] for index in members]
                    ids, present = padded(sequences, self.model.device)
                    wanted = present[:, 1:]
                    logits = context.select(rows[bucket]).advance(ids[:, :-1], wanted)
                    parts.append(self._log_softmax(logits).gather(1, ids[:, 1:][wanted][:, None]))
                    member, step = np.nonzero(wanted.cpu().numpy())
                    steps.append(step)
                    columns.append(members[member])
                    del logits
            yield (np.concatenate(steps), np.concatenate(columns)), torch.cat(parts)[:, 0]

    def _micro_batches(self, completions: Completions, chosen: Any) -> Iterator[NDArray[np.int64]]:
        batch: list[int] = []
        size = 0
        for index in chosen:
            prompt, cost = completions.prompts[index], len(completions.tokens[index])
            # The first prompt is free: a long one would otherwise be encoded for each completion.
            cost += len(prompt) if batch and prompt != completions.prompts[batch[-1]] else 0
            if batch and size + cost > self.micro_batch_tokens:
                yield np.array(batch)
                batch, size, cost = [], 0, len(completions.tokens[index])
            batch.append(index)
            size += cost
        if batch:
            yield np.array(batch)

    def _open(
        self, kind: type[Context], prompts: Sequence[Tokens], chosen: Any
    ) -> tuple[Context, Tensor]:
        """A context with each distinct prompt once, and each chosen one's row in it."""
        places: dict[tuple[int, ...], int] = {}
        rows = [places.setdefault(tuple(prompts[index]), len(places)) for index in chosen]
        return kind(self.model, list(places)), self._tensor(rows)

    def _log_softmax(self, logits: Tensor) -> Tensor:
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        return (logits if self.temperature == 1 else logits / self.temperature).log_softmax(-1)

    @contextmanager
    def _precision(self) -> Iterator[None]:
        device, head = self.model.device.type, self.model.get_output_embeddings()
        rounds = self.bfloat16 or self.model.dtype.itemsize < 4
        with (
            torch.autocast(device, torch.bfloat16, enabled=self.bfloat16),
            _in_float32(head) if rounds and type(head) is torch.nn.Linear else nullcontext(),
        ):
            yield

    def _tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, device=self.model.device)


@contextmanager
def _in_float32(head: torch.nn.Linear) -> Iterator[None]:
    """In 16 bits, logits near 100 are rounded to halves, which moves every probability."""
    weight, bias = head.weight.float(), None if head.bias is None else head.bias.float()

    def forward(hidden: Tensor) -> Tensor:
        with torch.autocast(hidden.device.type, enabled=False):
            return torch.nn.functional.linear(hidden.float(), weight, bias)

    before = vars(head).get("forward")  # accelerate may have put its own there
    vars(head)["forward"] = forward
    try:
        yield
    finally:
        del vars(head)["forward"]
        vars(head).update({"forward": before} if before else {})


def _draw(log_probs: Tensor, draws: Tensor) -> tuple[Tensor, NDArray[Any]]:
    """A token for each row, then its log-probability, the entropy and its score's norm."""
    probs = log_probs.exp()
    # In float32 the running sum would pass over rare tokens.
    running = probs.cumsum(-1, dtype=torch.float64)
    if not running[:, -1].isfinite().all():
        raise DivergedError("The model's logits are not finite. Lower learning_rate.")
    tokens = torch.searchsorted(running, draws[:, None] * running[:, -1:], right=True)
    chosen = log_probs.gather(1, tokens)[:, 0]
    entropy = -(probs * log_probs).nansum(-1)
    norms = (1 - 2 * chosen.exp() + probs.square().sum(-1)).clamp(min=0)
    return tokens[:, 0], torch.stack([chosen, entropy, norms]).cpu().numpy()


def _by_length(lengths: list[int]) -> Iterator[list[int]]:
    """Places in buckets of like length. A new one starts where that saves enough padding."""
    order, bucket = sorted(range(len(lengths)), key=lambda place: -lengths[place]), list[int]()
    for done, place in enumerate(order):
        saved = (lengths[bucket[0]] - lengths[place]) * (len(order) - done) if bucket else 0
        if saved >= _TOKENS_WORTH_A_PASS:
            yield bucket
            bucket = []
        bucket.append(place)
    yield bucket
