"""Calls a reward function in TRL's convention, and checks what it returns."""

import asyncio
import inspect
import reprlib
import threading
from collections.abc import Callable, Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from policygrad import usercode
from policygrad.errors import UsageError
from policygrad.lm.prompts import Prompt, column_name

Paid: TypeAlias = NDArray[np.float64] | None
"""A completion's reward for each token, or None if it has no score."""

_OURS = ("prompts", "completions", "completion_ids", "trainer_state")


class Reward:
    def __init__(self, wanted: Any, prompts: Sequence[Prompt]) -> None:
        if isinstance(wanted, str) and usercode.names_code(wanted):
            wanted = usercode.load(wanted)
        if not callable(wanted):
            raise UsageError(f"reward must be a function, or FILE.py:FUNCTION, not {wanted!r}.")
        self._function: Callable[..., Any] = wanted
        columns = list(dict.fromkeys(name for prompt in prompts for name in prompt.columns))
        if clashes := [name for name in columns if name in _OURS]:
            raise UsageError(f"The reward gets its own {clashes[0]}. Rename that column.")
        self._keywords = _keywords(wanted, [*_OURS, *columns])

    def __call__(
        self, prompts: list[Prompt], texts: list[str], ids: list[list[int]], steps: tuple[int, int]
    ) -> list[Paid]:
        """One entry in each list for each completion. `steps` is those done, and their total."""
        try:
            returned = self._call(prompts, texts, ids, steps)
        except Exception as error:
            error.add_note(
                f"The reward function failed on {self._blame(prompts, texts, ids, steps)}."
            )
            raise
        try:
            scores = list(returned)
        except TypeError:
            scores = None
        if scores is None or len(scores) != len(texts) or isinstance(returned, dict | str):
            found = f"{len(scores)} values" if isinstance(returned, list) and scores else None
            raise UsageError(
                f"The reward function returned {found or reprlib.repr(returned)} for "
                f"{len(texts)} completions, starting with those of {prompts[0]}. "
                "It must return a list with one for each."
            )
        return [_paid(*each) for each in zip(scores, prompts, texts, ids, strict=True)]

    def _call(
        self, prompts: list[Prompt], texts: list[str], ids: list[list[int]], steps: tuple[int, int]
    ) -> Any:
        ours = {
            "prompts": [prompt.content for prompt in prompts],
            "completions": [
                text
                if isinstance(prompt.content, str)
                else [{"role": "assistant", "content": text}]
                for prompt, text in zip(prompts, texts, strict=True)
            ],
            "completion_ids": list(map(list, ids)),
            "trainer_state": SimpleNamespace(global_step=steps[0], max_steps=steps[1]),
        }
        returned = self._function(
            **{
                keyword: ours.get(name) or [prompt.columns.get(name) for prompt in prompts]
                for keyword, name in self._keywords.items()
            }
        )
        if inspect.iscoroutine(returned):
            return asyncio.run_coroutine_threadsafe(returned, _event_loop()).result()
        return returned

    def _blame(
        self, prompts: list[Prompt], texts: list[str], ids: list[list[int]], steps: tuple[int, int]
    ) -> str:
        """The first completion that fails alone."""
        for prompt, text, tokens in zip(prompts, texts, ids, strict=True):
            try:
                self._call([prompt], [text], [tokens], steps)
            except Exception:
                return f"{prompt}, with the completion {text!r}"
        return f"a batch that starts with {prompts[0]}"


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """Kept, since locks and clients bind to it. In a thread, since the caller may run a loop."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _keywords(function: Callable[..., Any], names: list[str]) -> dict[str, str]:
    """Each keyword to call it with, and the column that goes there."""
    parameters = inspect.signature(function).parameters.values()
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters)
    keywords = {name: name for name in names if takes_all}
    known = {column_name(name): name for name in names} | {name: name for name in names}
    for each in parameters:
        if each.kind in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
            continue
        if name := known.get(each.name) or known.get(column_name(each.name)):
            keywords[each.name] = name
        elif each.default is each.empty:
            raise UsageError(
                f"The reward function needs {each.name}, but can be given only "
                f"{', '.join(names)}. Add such a column to the prompts, or rename the parameter."
            )
    return keywords


def _paid(score: Any, prompt: Prompt, text: str, ids: list[int]) -> Paid:
    if score is None:
        return None
    try:
        values = np.array(score.tolist() if hasattr(score, "tolist") else score, np.float64)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if not np.isfinite(values).all():
        fix = "It must return finite numbers, or None for a completion that has no score."
    elif values.shape == ():
        return np.append(np.zeros(len(ids) - 1), values)
    elif values.shape == (len(ids),):
        return values
    else:
        fix = f"It must return one number, or one for each of the {len(ids)} completion_ids."
    raise UsageError(
        f"The reward function returned {reprlib.repr(score)} for {prompt}, with the completion "
        f"{reprlib.repr(text)}. {fix}"
    )
