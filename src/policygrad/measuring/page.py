"""A measurement as HTML."""

from html import escape
from typing import TYPE_CHECKING

from policygrad.measuring import text
from policygrad.pages.html import facts, note, page, picture, section, table

if TYPE_CHECKING:
    from policygrad.measuring.measurement import Measurement


def document(measured: "Measurement") -> str:
    from policygrad.measuring import plots

    parts = [
        _advice(measured),
        facts(text.setting(measured)),
        section("Estimators", _estimators(measured)),
        *(picture(plot.title, plot.caption, plots.drawn(plot, measured)) for plot in plots.PLOTS),
        section("Value targets", table(text.target_table(measured))),
    ]
    return page(text.title(measured), "".join(parts))


def fragment(measured: "Measurement") -> str:
    """For a notebook, which has its own style."""
    return (
        f"<h4>{escape(text.title(measured))}</h4>{facts(text.setting(measured))}{_estimators(measured)}"
        f"{table(text.target_table(measured))}{_advice(measured)}"
    )


def _advice(measured: "Measurement") -> str:
    lines = "".join(f"<p>{escape(line)}</p>" for line in text.advice(measured))
    return f"<div class=advice>{lines}</div>"


def _estimators(measured: "Measurement") -> str:
    return table(text.estimator_table(measured)) + note(" ".join(text.notes(measured)))
