"""The look of the plots, and their way into a page."""

import io
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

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


def svg(figure: Figure) -> str:
    file = io.StringIO()
    with mpl.rc_context(STYLE):
        nothing = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(file, format="svg", metadata=nothing)
    return file.getvalue()[file.getvalue().index("<svg") :]
