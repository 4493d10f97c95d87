"""The look of the plots, and their way into a page."""

import io
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from policygrad.runs.pages.numbers import number

WIDTH = 9.0
STYLE: Any = {
    "text.parse_math": False,  # a name may hold dollar signs
    "svg.fonttype": "none",
    "svg.hashsalt": "policygrad",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def log_scale(axes: Axes) -> None:
    """Upwards, with plain numbers, if anything drawn is above 0."""
    if axes.dataLim.y1 > 0:
        axes.set_yscale("log", nonpositive="mask")
        is_narrow = bool(axes.dataLim.y1 < 10 * axes.dataLim.minposy)
        axes.yaxis.set_major_formatter(lambda value, _: number(value))
        axes.yaxis.set_minor_formatter(lambda value, _: number(value) * is_narrow)


def svg(figure: Figure) -> str:
    file = io.StringIO()
    with mpl.rc_context(STYLE):
        nothing = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(file, format="svg", metadata=nothing)
    return file.getvalue()[file.getvalue().index("<svg") :]
