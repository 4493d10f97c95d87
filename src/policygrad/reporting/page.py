"""The page that `report` writes."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from policygrad.files import output_file, write_whole
from policygrad.pages.html import facts, folded, page, picture, section, table
from policygrad.pages.numbers import score
from policygrad.reporting.curves import Panel, drawn
from policygrad.reporting.groups import Group, Logged, differing, read_groups

_LAST_SHARE = 0.05
_BANDS = " A band spans the seeds, from lowest to highest, around their mean."
_DIAGNOSTICS = [
    Panel("entropy", "Entropy"),
    Panel("approx_kl", "KL of an update"),
    Panel("clip_fraction", "Clip fraction"),
    Panel("explained_variance", "Explained variance", least=-1),
    Panel("gradient_snr", "Gradient signal ÷ noise"),
    Panel("noise_scale", "Noise scale, in steps", logarithmic=True),
    Panel("value_loss", "Value loss", logarithmic=True),
    Panel("episode_length", "Episode length"),
    Panel("learning_rate", "Learning rate"),
]
_ADVICE = (
    "Entropy should fall slowly. A KL above 0.05 or a clip fraction above 0.3 asks for a lower "
    "learning rate. Explained variance near 0 means that the critic predicts nothing. A noise "
    "scale far above the batch size means that updates are mostly noise."
)


def report(runs: str | Path | Iterable[str | Path], out: str | Path = "report.html") -> Path:
    """Write one HTML file that compares the runs. Those that differ only in seed form a band."""
    file = output_file(out, ".html", ".htm")
    groups = read_groups([runs] if isinstance(runs, str | Path) else runs)
    bands = _BANDS * any(len(group.runs) > 1 for group in groups)
    pictures = [
        (
            "Training return",
            f"Of the sampled policy, as it learned.{bands}",
            drawn(groups, [Panel("episode_return", "")]),
        ),
        (
            "Evaluation return",
            "Of the greedy policy, on episodes that training never saw.",
            drawn(groups, [Panel("return_mean", "")], evaluations=True),
        ),
        ("Diagnostics", _ADVICE, drawn(groups, _DIAGNOSTICS)),
    ]
    parts = [
        _overview(groups),
        *(picture(title, caption, image) for title, caption, image in pictures if image),
        section("Settings", _settings(groups)),
    ]
    write_whole(file, page(_title(groups), "".join(parts)))
    return file


def _title(groups: list[Group]) -> str:
    count = sum(len(group.runs) for group in groups)
    subjects = {str(group.settings.get("env")) for group in groups}
    runs = f"{count} runs" if count > 1 else str(groups[0].runs[0].path)
    return f"{runs} on {subjects.pop()}" if len(subjects) == 1 else runs


def _overview(groups: list[Group]) -> str:
    def row(group: Group, run: Logged) -> list[str]:
        steps, returns = run.metrics["steps"], run.metrics.get("episode_return", np.nan)
        end = steps.max(initial=0)
        late = np.broadcast_to(returns, steps.shape)[
            np.isfinite(returns) & (steps >= (1 - _LAST_SHARE) * end)
        ]
        best = max(run.evaluations.get("return_mean", ()), default=None)
        figures = [f"{end:,.0f}", score(late.mean() if len(late) else None), score(best)]
        return [str(run.path), group.name, str(run.settings.get("seed")), *figures]

    header = ["run", "curve", "seed", "steps", f"return, last {_LAST_SHARE:.0%}", "best evaluation"]
    return table([header, *(row(group, run) for group in groups for run in group.runs)])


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
