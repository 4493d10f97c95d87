"""Runs a causal model on what follows some prompts. Sampling and training both go through here."""

import copy
import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, Self

import torch
from torch import Tensor

Tokens = Sequence[int]

_PROMPTS = [[1], [1, 0, 1, 1]]


class Context(Protocol):
    """Rows of text so far: at first, each prompt but for its last token."""

    def __init__(self, model: Any, prompts: Sequence[Tokens]) -> None: ...

    def select(self, rows: Tensor) -> Self:
        """Those rows, which may repeat. This one stays as it is."""

    def advance(self, tokens: Tensor, wanted: Tensor) -> Tensor:
        """Add [rows, n] tokens. Returns the logits after the wanted ones, [count, vocabulary]."""


class Cached:
    """Encodes each prompt once for all its completions, and takes logits only where wanted."""

    def __init__(self, model: Any, prompts: Sequence[Tokens]) -> None:
        self._model = model
        self._cache: Any = None
        inner = model.get_base_model() if hasattr(model, "get_base_model") else model
        self._takes_positions = "position_ids" in inspect.signature(inner.forward).parameters
        tokens, present = padded([prompt[:-1][::-1] for prompt in prompts], model.device)
        self._mask = present[:, :0]
        if present.any():  # padded on the left, so that each row's end meets its completion
            self._run(tokens.flip(1), present.flip(1), torch.zeros_like(present))

    def select(self, rows: Tensor) -> Self:
        chosen = copy.copy(self)
        chosen._mask = self._mask[rows]
        if self._cache is not None:
            chosen._cache = copy.copy(self._cache)
            chosen._cache.layers = list(map(copy.copy, self._cache.layers))
            chosen._cache.reorder_cache(rows)
        return chosen

    def advance(self, tokens: Tensor, wanted: Tensor) -> Tensor:
        return self._run(tokens, torch.ones_like(wanted), wanted)

    def _run(self, tokens: Tensor, present: Tensor, wanted: Tensor) -> Tensor:
        self._mask = torch.cat([self._mask, present], dim=1)
        positions = (self._mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
        # Chosen just before the head, so that whatever the model does to its logits still applies.
        head = self._model.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, inputs: inputs[0][wanted][None]):
            outputs = self._model(
                input_ids=tokens,
                attention_mask=self._attention_mask(present).long(),
                cache=self._cache,
                use_cache=True,
                **{"position_ids": positions} if self._takes_positions else {},
            )
        self._cache = outputs.cache
        logits: Tensor = outputs.logits.squeeze(0)
        return logits

    def _attention_mask(self, present: Tensor) -> Tensor:
        return self._mask


class Recurrent(Cached):
    """For a model such as Mamba, which takes a mask of the new tokens alone."""

    def _attention_mask(self, present: Tensor) -> Tensor:
        return present


class Whole:
    """Runs every row from its start, each time. Slow, but it asks nothing of the model."""

    def __init__(self, model: Any, prompts: Sequence[Tokens]) -> None:
        self._model, self._rows = model, [list(prompt[:-1]) for prompt in prompts]

    def select(self, rows: Tensor) -> Self:
        chosen = copy.copy(self)
        chosen._rows = [self._rows[row] for row in rows.tolist()]
        return chosen

    def advance(self, tokens: Tensor, wanted: Tensor) -> Tensor:
        starts = torch.tensor(list(map(len, self._rows)), device=tokens.device)
        self._rows = [row + new for row, new in zip(self._rows, tokens.tolist(), strict=True)]
        whole, present = padded(self._rows, tokens.device)
        outputs = self._model(input_ids=whole, attention_mask=present.long(), use_cache=False)
        rows, places = wanted.nonzero(as_tuple=True)
        logits: Tensor = outputs.logits[rows, starts[rows] + places]
        return logits


def sampling_context(model: Any) -> type[Context]:
    """The fastest that gives this model's true logits, a token at a time."""

    @torch.no_grad()
    def trial(kind: type[Context]) -> Tensor:
        context, steps = kind(model, _PROMPTS), []
        for rows in map(partial(torch.tensor, device=model.device), ([1, 0, 1], [0, 1, 2], [2, 1])):
            context, tokens = context.select(rows), rows[:, None] % 2
            steps.append(context.advance(tokens, tokens >= 0))
        return torch.cat(steps)

    return _fastest(model, trial, [Cached, Recurrent])


def scoring_context(model: Any) -> type[Context]:
    """`Cached`, if a prompt's cache can be shared, and has a gradient."""

    def trial(kind: type[Context]) -> Tensor:
        tokens = torch.tensor([[1, 0], [1, 1], [0, 1]], device=model.device)
        wanted, rows = tokens >= 0, torch.tensor([1, 0, 1], device=model.device)
        context = kind(model, _PROMPTS)
        context.select(rows).advance(tokens.flip(0), wanted)  # must leave no trace
        chosen = context.select(rows)
        steps = [chosen.advance(tokens, wanted), chosen.advance(tokens[:, :1], wanted[:, :1])]
        if kind is Cached:  # a vision tower, for one, gets no gradient from text
            weights = [weight for weight in model.parameters() if weight.requires_grad]
            torch.autograd.grad(torch.cat(steps)[:, 0].sum(), weights, allow_unused=True)
        return torch.cat(steps).detach()

    return _fastest(model, trial, [Cached])


def _fastest(
    model: Any, trial: Callable[[type[Context]], Tensor], kinds: list[type[Context]]
) -> type[Context]:
    with torch.no_grad():
        truth = trial(Whole).float().log_softmax(-1)
    tolerance = 0.1 if model.dtype.itemsize < 4 else 1e-3
    for kind in kinds:
        with suppress(Exception):  # a recurrent or unusual model can refuse in any way
            if (trial(kind).float().log_softmax(-1) - truth).abs().mean() < tolerance:
                return kind
    return Whole


def padded(rows: Sequence[Tokens], device: Any) -> tuple[Tensor, Tensor]:
    """On the right, with a flag for each real token."""
    width = max(map(len, rows))
    tokens = torch.tensor([[*row, *[0] * (width - len(row))] for row in rows], dtype=torch.long)
    present = torch.arange(width)[None] < torch.tensor(list(map(len, rows)))[:, None]
    return tokens.to(device), present.to(device)
