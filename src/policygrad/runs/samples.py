"""The completions that a run of `finetune` keeps to be read."""

import json
from pathlib import Path
from typing import NamedTuple

from policygrad.runs.folder import reading

SAMPLES = "samples.json"


class Sample(NamedTuple):
    steps: int
    prompt: str
    completion: str
    reward: float | None


def read_samples(run: Path) -> dict[str, list[Sample]]:
    """The `first` and the `latest`, if there are any."""
    if not (run / SAMPLES).exists():
        return {}
    with reading(run, SAMPLES):
        parts = dict(json.loads((run / SAMPLES).read_bytes()))
        return {name: [Sample(**each) for each in part] for name, part in parts.items()}
