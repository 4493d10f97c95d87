"""Draws logged metrics against steps: a line for each group, and a band over its seeds."""

import math
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from policygrad.runs.logs import Columns, binned
from policygrad.runs.pages.drawing import STYLE, WIDTH, log_scale, svg
from policygrad.runs.report.groups import Group

_POINTS, _LONGEST_NAME = 150, 48


class Panel(NamedTuple):
    metric: str
    title: str
    logarithmic: bool = False
    least: float | None = None
    """Lower values are drawn at this one, since a few would flatten the rest."""


def drawn(
    groups: list[Group], panels: list[Panel], step: str, *, evaluations: bool = False
) -> str | None:
    """As SVG, if any run has any of those metrics."""
    logs = [[run.evaluations if evaluations else run.metrics for run in g.runs] for g in groups]
    panels = [
        panel
        for panel in panels
        if any(np.isfinite(log.get(panel.metric, [])).any() for each in logs for log in each)
    ]
    if not panels:
        return None
    across = min(len(panels), 3)
    down, legend_rows = math.ceil(len(panels) / across), math.ceil(len(groups) / 2)
    with mpl.rc_context(STYLE):
        height = (3.4 if across == 1 else 2.3) * down + 0.24 * legend_rows
        figure = Figure((WIDTH, height), layout="constrained")
        for place, panel in enumerate(panels, 1):
            axes = figure.add_subplot(down, across, place)
            for index, each in enumerate(logs):
                _draw(axes, panel, each, _look(index))
            _label(axes, panel, step)
        lines = [Line2D([], [], **_look(index)) for index in range(len(groups))]
        figure.legend(lines, list(map(_legend, groups)), loc="outside lower center", ncols=2)
    return svg(figure)


def _draw(axes: Axes, panel: Panel, logs: list[Columns], look: dict[str, Any]) -> None:
    logs = [log for log in logs if np.isfinite(log.get(panel.metric, [])).any()]
    if not logs:
        return
    width, least = max(log["steps"].max() for log in logs) / _POINTS, panel.least
    curves = [binned(log["steps"], np.clip(log[panel.metric], least, None), width) for log in logs]
    # A mean over just the seeds that got so far would jump, so past the first to stop they part.
    first, last = max(steps[0] for steps, _ in curves), min(steps[-1] for steps, _ in curves)
    shared = curves[0][0][(first <= curves[0][0]) & (curves[0][0] <= last)]
    values = np.array([np.interp(shared, *curve) for curve in curves])
    axes.plot(shared, values.mean(axis=0), marker="o" * (len(shared) < 25), markersize=3, **look)
    if len(curves) > 1:
        low, high = values.min(axis=0), values.max(axis=0)
        axes.fill_between(shared, low, high, color=look["color"], alpha=0.18, linewidth=0)
        for steps, own in curves:
            alone = steps >= shared.max(initial=0)
            axes.plot(steps[alone], own[alone], color=look["color"], linewidth=0.6)


def _label(axes: Axes, panel: Panel, step: str) -> None:
    axes.set_title(panel.title, fontsize=10, loc="left")
    axes.set(xlabel=step, xlim=(0, None))
    axes.xaxis.set(
        major_formatter=EngFormatter(sep=""),
        major_locator=MaxNLocator("auto", integer=True, steps=[1, 2, 5]),
    )
    if panel.logarithmic:
        log_scale(axes)
    axes.grid(axis="y", color="#ececec")
    axes.set_axisbelow(True)


def _look(index: int) -> dict[str, Any]:
    style = ["-", "--", ":", "-."][index // 10 % 4]
    return {"color": mpl.colormaps["tab10"](index % 10), "linestyle": style, "linewidth": 1.4}


def _legend(group: Group) -> str:
    name = group.name if len(group.name) <= _LONGEST_NAME else f"…{group.name[-_LONGEST_NAME:]}"
    return name + f" ({len(group.runs)} seeds)" * (len(group.runs) > 1)
