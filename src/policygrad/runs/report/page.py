"""The page that `report` writes."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from policygrad.files import output_file, write_whole
from policygrad.runs.pages.html import facts, folded, page, picture, section, table
from policygrad.runs.pages.numbers import score
from policygrad.runs.report.curves import Panel, drawn
from policygrad.runs.report.groups import Group, Logged, differing, grouped, read_runs

_LAST_SHARE = 0.05
_BANDS = " A band spans the seeds, from lowest to highest, around their mean."


class _Kind(NamedTuple):
    """What one command logs."""

    subject: str
    step: str
    outcome: str
    trained: str
    evaluated: str
    evaluation: str
    diagnostics: list[Panel]
    advice: str


_TRAIN = _Kind(
    subject="env",
    step="steps",
    outcome="return",
    trained="episode_return",
    evaluated="return_mean",
    evaluation="Of the greedy policy, on episodes that training never saw.",
    diagnostics=[
        Panel("entropy", "Entropy"),
        Panel("approx_kl", "KL of an update"),
        Panel("clip_fraction", "Clip fraction"),
        Panel("explained_variance", "Explained variance", least=-1),
        Panel("gradient_snr", "Gradient signal ÷ noise"),
        Panel("noise_scale", "Noise scale, in steps", logarithmic=True),
        Panel("value_loss", "Value loss", logarithmic=True),
        Panel("episode_length", "Episode length"),
        Panel("learning_rate", "Learning rate"),
    ],
    advice="Entropy should fall slowly. A KL above 0.05 or a clip fraction above 0.3 asks for a "
    "lower learning rate. Explained variance near 0 means that the critic predicts nothing. A "
    "noise scale far above the batch size means that updates are mostly noise.",
)
_FINETUNE = _Kind(
    subject="model",
    step="updates",
    outcome="reward",
    trained="reward",
    evaluated="reward",
    evaluation="On the prompts that were kept out of training.",
    diagnostics=[
        Panel("kl", "KL to the start, nats"),
        Panel("entropy", "Entropy of a token"),
        Panel("reward_std", "Deviation of rewards"),
        Panel("completion_length", "Completion length"),
        Panel("finished", "Share that ended"),
        Panel("gradient_norm", "Gradient norm", logarithmic=True),
    ],
    advice="A KL that keeps rising while entropy collapses means that the model is finding a "
    "trick, so read its completions. Rewards that never vary teach nothing.",
)


def report(runs: str | Path | Iterable[str | Path], out: str | Path = "report.html") -> Path:
    """Write one HTML file that compares the runs. Those that differ only in seed form a band."""
    file = output_file(out, ".html", ".htm")
    logged = read_runs([runs] if isinstance(runs, str | Path) else runs)
    titles, parts = [], []
    for command, kind in [("train", _TRAIN), ("finetune", _FINETUNE)]:
        if groups := grouped(run for run in logged if run.command == command):
            titles.append(_title(groups, kind))
            parts += _parts(groups, kind)
    write_whole(file, page(", and ".join(titles), "".join(parts)))
    return file


def _parts(groups: list[Group], kind: _Kind) -> list[str]:
    bands = _BANDS * any(len(group.runs) > 1 for group in groups)
    pictures = [
        (
            f"Training {kind.outcome}",
            f"Of the sampled policy, as it learned.{bands}",
            drawn(groups, [Panel(kind.trained, "")], kind.step),
        ),
        (
            f"Evaluation {kind.outcome}",
            kind.evaluation,
            drawn(groups, [Panel(kind.evaluated, "")], kind.step, evaluations=True),
        ),
        ("Diagnostics", kind.advice, drawn(groups, kind.diagnostics, kind.step)),
    ]
    return [
        _overview(groups, kind),
        *(picture(title, caption, image) for title, caption, image in pictures if image),
        *(_completions(group.runs[0]) for group in groups if group.runs[0].samples),
        section("Settings", _settings(groups)),
    ]


def _title(groups: list[Group], kind: _Kind) -> str:
    count = sum(len(group.runs) for group in groups)
    subjects = {str(group.settings.get(kind.subject)) for group in groups}
    runs = f"{count} runs" if count > 1 else str(groups[0].runs[0].path)
    return f"{runs} on {subjects.pop()}" if len(subjects) == 1 else runs


def _overview(groups: list[Group], kind: _Kind) -> str:
    def row(group: Group, run: Logged) -> list[str]:
        steps = run.metrics["steps"]
        values, end = run.metrics.get(kind.trained, steps * np.nan), steps.max(initial=0)
        late = values[np.isfinite(values) & (steps >= (1 - _LAST_SHARE) * end)]
        best = max(run.evaluations.get(kind.evaluated, ()), default=None)
        figures = [f"{end:,.0f}", score(late.mean() if len(late) else None), score(best)]
        return [str(run.path), group.name, str(run.settings.get("seed")), *figures]

    lately = f"{kind.outcome}, last {_LAST_SHARE:.0%}"
    header = ["run", "curve", "seed", kind.step, lately, "best evaluation"]
    return table([header, *(row(group, run) for group in groups for run in group.runs)])


def _completions(run: Logged) -> str:
    samples = dict.fromkeys(each for part in run.samples.values() for each in part)
    rows = [
        [f"{each.steps:,}", each.prompt, each.completion, score(each.reward)] for each in samples
    ]
    header = ["updates", "prompt", "completion", "reward"]
    return section(f"Completions of {run.path}", table([header, *rows], prose=True))


def _settings(groups: list[Group]) -> str:
    def shown(value: Any) -> str:
        return "-" if value is None else str(value)

    varied = differing(groups)
    rows = [[name, *(shown(group.settings.get(name)) for group in groups)] for name in varied]
    same = {k: str(v) for k, v in groups[0].settings.items() if k not in varied and v is not None}
    if not varied:
        return facts(same)
    contrast = table([["", *(group.name for group in groups)], *rows], prose=True)
    return contrast + folded("The same in every run", facts(same))
