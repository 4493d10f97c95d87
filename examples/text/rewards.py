"""Rewards for the two language-model examples. The prompts beside this file are model-written."""

import re
from functools import cache

from transformers import pipeline

JUDGE = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


@cache
def judge():
    return pipeline("text-classification", JUDGE)


def positive(prompts, completions, **_):
    """1 where a sentiment classifier calls the whole text positive."""
    texts = [prompt + completion for prompt, completion in zip(prompts, completions, strict=True)]
    return [float(found["label"] == "POSITIVE") for found in judge()(texts, batch_size=32)]


def numbered_list(completions, count, **_):
    """1 for exactly `count` numbered items of up to 30 characters, and nothing else."""

    def fits(text, items):
        lines = (rf"{number}\. \w[^\n]{{1,29}}" for number in range(1, items + 1))
        return re.fullmatch("\n".join(lines), text.strip()) is not None

    return [float(fits(text, int(items))) for text, items in zip(completions, count, strict=True)]
