"""The plots of a measurement. Each draws into a figure that it is given, without pyplot."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase

from policygrad.measuring.results import EnvironmentResults, LanguageResults, Results
from policygrad.runs.pages.drawing import STYLE, WIDTH, log_scale, svg
from policygrad.runs.pages.numbers import number

_VARIANCE, _BIAS, _INK, _FAINT = "#3b7dbd", "#e0812f", "#222222", "#8a8a8a"
_CLOUDS_IN_A_ROW = 5


class Plot(NamedTuple):
    title: str
    caption: str
    draw: Callable[[FigureBase, Any], None]
    height: Callable[[int], float]
    """In inches, for that many estimators."""


class _Shown(Figure):
    """Shows in a notebook even where pyplot has not been imported."""

    def _repr_svg_(self) -> str:
        return svg(self)


def plots_of(measured: Results) -> list[Plot]:
    return [_PLOTS[name] for name in measured.plots]


def overview(measured: Results) -> Figure:
    plots = plots_of(measured)
    heights = [plot.height(len(measured.estimators)) + 0.4 for plot in plots]
    with mpl.rc_context(STYLE):
        figure = _Shown((WIDTH, sum(heights)), layout="constrained")
        parts = np.ravel(np.array(figure.subfigures(len(plots), height_ratios=heights)))
        for plot, part in zip(plots, parts, strict=True):
            part.suptitle(plot.title, fontweight="bold")
            plot.draw(part, measured)
    return figure


def drawn(plot: Plot, measured: Results) -> str:
    with mpl.rc_context(STYLE):
        figure = Figure((WIDTH, plot.height(len(measured.estimators))), layout="constrained")
        plot.draw(figure, measured)
    return svg(figure)


def _short(name: str) -> str:
    return name if len(name) <= 24 else f"{name[:23]}…"


def _split(figure: FigureBase, measured: Results) -> None:
    axes, found = figure.add_subplot(), list(measured.estimators.values())
    rows, variances = np.arange(len(found)), [each.variance.value for each in found]
    axes.barh(rows, variances, color=_VARIANCE, label="variance")
    axes.barh(
        rows, [each.bias_sq.value for each in found], left=variances, color=_BIAS, label="bias²"
    )
    for row, (value, low, high) in enumerate(each.mse for each in found):
        reach = high if high < 10 * value else value
        if reach > low > 0:
            axes.hlines(row, low, reach, _INK, linewidth=1)
        axes.annotate(number(value), (reach, row), (4, 0), textcoords="offset points", va="center")
    axes.set_yticks(rows, list(map(_short, measured.estimators)))
    axes.set(xlabel="mean squared error", ylim=(len(found) - 0.4, -0.6))
    axes.margins(x=0.08)
    figure.legend(loc="outside right upper")


def _batch_sizes(figure: FigureBase, measured: Results) -> None:
    axes, colours = figure.add_subplot(), mpl.colormaps["tab10"]
    lines, names = [], []
    for place, (name, found) in enumerate(measured.estimators.items()):
        sizes, errors = zip(*found.mse_by_episodes.items(), strict=True)
        if 0 < min(errors) < math.inf:
            style = "--" if place % 20 >= 10 else "-"
            lines += axes.plot(sizes, errors, style, color=colours(place % 10), linewidth=1.4)
            names.append(_short(name))
    if measured.gradient_sq.value > 0:
        lines.append(axes.axhline(measured.gradient_sq.value, color=_INK, linestyle=":"))
        names.append("‖g‖²")
    if lines:
        axes.set(xscale="log", yscale="log")
        figure.legend(lines, names, loc="outside right center", fontsize=9)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(lambda value, _: number(value))
        axis.set_minor_formatter("")
    axes.set(xlabel="episodes in a batch", ylabel="mean squared error")


def _lambdas(figure: FigureBase, measured: EnvironmentResults) -> None:
    axes, places = figure.add_subplot(), np.arange(len(measured.lambdas))
    for label, field, colour, style in [
        ("variance", "variance", _VARIANCE, "o-"),
        ("bias²", "bias_sq", _BIAS, "o-"),
        ("MSE", "mse", _INK, "--"),
    ]:
        value, low, high = np.transpose(
            [getattr(each, field) for each in measured.lambdas.values()]
        )
        axes.plot(places, value, style, color=colour, label=label, markersize=4, clip_on=False)
        if field != "mse" and np.isfinite(high).all():
            axes.fill_between(places, low, high, color=colour, alpha=0.15, linewidth=0)
    axes.set_xticks(places, [f"{value:g}" for value in measured.lambdas])
    axes.set(xlabel="λ (0 is td, and 1 is value-baseline)", ylim=(0, None))
    figure.legend(loc="outside right upper")


def _group_sizes(figure: FigureBase, measured: LanguageResults) -> None:
    axes, sizes, lines = figure.add_subplot(), measured.group_sizes, []
    for name in measured.estimators:
        value, low, high = np.transpose([found[name].variance for found in sizes.values()])
        lines += axes.plot(np.arange(len(sizes)), value, "o-", markersize=4)
        if np.isfinite(high).all():
            colour = lines[-1].get_color()
            axes.fill_between(range(len(sizes)), low, high, color=colour, alpha=0.1, linewidth=0)
    log_scale(axes)
    axes.set_xticks(range(len(sizes)), list(map(str, sizes)))
    axes.set(xlabel="completions of each prompt", ylabel="variance")
    figure.legend(lines, list(map(_short, measured.estimators)), loc="outside right center")


def _constants(figure: FigureBase, measured: EnvironmentResults) -> None:
    axes, ((best, low, high), least, curvature) = figure.add_subplot(), measured.constant_baseline
    reach = 1.15 * max(abs(best), math.sqrt(least / curvature) if curvature else 0) or 1.0

    def variance(constant: Any) -> Any:
        return least + curvature * (constant - best) ** 2

    constants = np.linspace(best - reach, best + reach, 200)
    axes.plot(constants, variance(constants), color=_VARIANCE)
    if low < high < math.inf:
        axes.axvspan(low, high, color=_BIAS, alpha=0.15, linewidth=0)
    for label, constant, marker, colour in [
        ("none", 0.0, "s", _FAINT),
        ("optimum", best, "o", _BIAS),
    ]:
        label += f": b = {number(constant)}, variance {number(variance(constant))}"
        axes.plot(constant, variance(constant), marker, color=colour, label=label, clip_on=False)
    axes.set(xlabel="constant baseline b", ylabel="variance", ylim=(0, None))
    axes.legend(loc="upper center")


def _clouds(figure: FigureBase, measured: Results) -> None:
    clouds = {name: found.cloud for name, found in measured.estimators.items()}
    length = math.sqrt(measured.gradient_sq.value)
    spreads = [
        np.quantile(abs(cloud - [length, 0]), 0.95)
        for cloud in clouds.values()
        if cloud is not None
    ]
    reach = 1.3 * max(length, *spreads) or 1.0
    grid = figure.add_gridspec(math.ceil(len(clouds) / _CLOUDS_IN_A_ROW), _CLOUDS_IN_A_ROW)
    for place, (name, cloud) in enumerate(clouds.items()):
        assert cloud is not None
        axes: Axes = figure.add_subplot(grid[place])
        axes.plot(*cloud.T, ".", color=_VARIANCE, alpha=0.4, markersize=4, markeredgewidth=0)
        axes.plot([0, length], [0, 0], color=_INK, linewidth=1)
        axes.plot(length, 0, "+", color=_INK, markersize=9)
        axes.plot(*cloud.mean(axis=0), "o", color=_BIAS, markersize=4)
        axes.set(xlim=(length - reach, length + reach), ylim=(-reach, reach), xticks=[], yticks=[])
        axes.set_title(_short(name), fontsize=9)
        axes.set_aspect("equal")
        axes.spines[:].set(visible=True, color="#d0d0d0")


_PLOTS = {
    "split": Plot(
        "Error, split into variance and bias²",
        "A larger batch shrinks the variance, and leaves the bias. Lines are 95% intervals.",
        _split,
        lambda count: 0.9 + 0.26 * count,
    ),
    "group_sizes": Plot(
        "Variance against group size",
        "A batch has the same number of completions throughout. Bands are 95% intervals.",
        _group_sizes,
        lambda count: 3.2,
    ),
    "batch_sizes": Plot(
        "Error against batch size",
        "Worked out from the measured size. A curve that levels off has met its bias. Above the "
        "dotted line, the error is larger than the gradient itself.",
        _batch_sizes,
        lambda count: max(4.2, 0.22 * count),
    ),
    "lambdas": Plot(
        "The λ trade-off of gae",
        "A lower λ leans more on the critic. Bands are 95% intervals.",
        _lambdas,
        lambda count: 3.2,
    ),
    "constants": Plot(
        "Variance against a constant baseline",
        "The total return less a constant b. A constant never adds bias.",
        _constants,
        lambda count: 3.2,
    ),
    "clouds": Plot(
        "Estimates around the true gradient",
        "Each blue dot is one batch's estimate, and orange is their mean. The line runs from 0 to "
        "g, at the cross; upwards is the main direction of noise. All panels share one scale.",
        _clouds,
        lambda count: 1.95 * math.ceil(count / _CLOUDS_IN_A_ROW),
    ),
}
