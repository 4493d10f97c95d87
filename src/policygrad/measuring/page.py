"""A measurement as HTML. It has no script, and loads nothing."""

from html import escape
from typing import TYPE_CHECKING

from policygrad.measuring import text

if TYPE_CHECKING:
    from policygrad.measuring.measurement import Measurement

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff;
       max-width: 56rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.5rem; line-height: 1.25; overflow-wrap: anywhere; }
h2 { font-size: 1.15rem; margin: 2.2rem 0 .3rem; }
.advice { background: #eef4fa; border-left: 4px solid #3b7dbd; padding: .1rem 1rem; }
.note { color: #555; margin: .4rem 0; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .15rem 1.2rem; }
dt { color: #555; } dd { margin: 0; overflow-wrap: anywhere; }
.wide { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: .2rem .5rem; border-bottom: 1px solid #e4e4e4; text-align: right;
         white-space: nowrap; }
:is(th, td):nth-child(-n + 2) { text-align: left; }
svg { width: 100%; min-width: 36rem; height: auto; }
"""


def document(measured: "Measurement") -> str:
    from policygrad.measuring import plots

    sections = "".join(
        f"<h2>{plot.title}</h2>{_note(plot.caption)}<div class=wide role=img "
        f'aria-label="{plot.title}">{plots.svg(plot, measured)}</div>\n'
        for plot in plots.PLOTS
    )
    title = escape(text.title(measured))
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{title}</title><style>{_STYLE}</style>\n<h1>{title}</h1>\n"
        f"{_advice(measured)}{_setting(measured)}<h2>Estimators</h2>{_estimators(measured)}\n"
        f"{sections}<h2>Value targets</h2>{_table(text.target_table(measured))}</html>\n"
    )


def fragment(measured: "Measurement") -> str:
    """For a notebook, which has its own style."""
    return (
        f"<h4>{escape(text.title(measured))}</h4>{_setting(measured)}{_estimators(measured)}"
        f"{_table(text.target_table(measured))}{_advice(measured)}"
    )


def _advice(measured: "Measurement") -> str:
    lines = "".join(f"<p>{escape(line)}</p>" for line in text.advice(measured))
    return f"<div class=advice>{lines}</div>"


def _setting(measured: "Measurement") -> str:
    facts = text.setting(measured).items()
    return (
        f"<dl>{''.join(f'<dt>{label}</dt><dd>{escape(fact)}</dd>' for label, fact in facts)}</dl>"
    )


def _estimators(measured: "Measurement") -> str:
    return _table(text.estimator_table(measured)) + _note(" ".join(text.notes(measured)))


def _note(words: str) -> str:
    return f"<p class=note>{escape(words)}</p>"


def _table(rows: list[list[str]]) -> str:
    def row(cells: list[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    header, *body = rows
    cells = row(header, "th") + "".join(row(each, "td") for each in body)
    return f"<div class=wide><table>{cells}</table></div>"
