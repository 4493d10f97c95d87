"""Pieces of HTML. Every argument is text, and is escaped, unless it is called `html`."""

from collections.abc import Mapping, Sequence
from html import escape

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff;
       max-width: 70rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.5rem; line-height: 1.25; overflow-wrap: anywhere; }
h2 { font-size: 1.15rem; margin: 2.2rem 0 .3rem; }
.advice { background: #eef4fa; border-left: 4px solid #3b7dbd; padding: .1rem 1rem; }
.note { color: #555; margin: .4rem 0; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .15rem 1.2rem; }
dt { color: #555; } dd { margin: 0; overflow-wrap: anywhere; }
.wide { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: .2rem .5rem; border-bottom: 1px solid #e4e4e4; text-align: right; }
th { vertical-align: bottom; }
:is(th, td):nth-child(-n + 2) { text-align: left; }
.text td { white-space: pre-wrap; vertical-align: top; overflow-wrap: break-word; }
.text :is(th, td) { text-align: left; max-width: 32rem; }
summary { cursor: pointer; margin: .6rem 0; }
p, dl, .advice { max-width: 56rem; }
svg { width: 100%; max-width: 56rem; min-width: 36rem; height: auto; }
"""


def page(title: str, html: str) -> str:
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style>\n"
        f"<h1>{escape(title)}</h1>\n{html}</html>\n"
    )


def section(title: str, html: str) -> str:
    return f"<h2>{escape(title)}</h2>{html}\n"


def picture(title: str, caption: str, html: str) -> str:
    image = f'<div class=wide role=img aria-label="{escape(title)}">{html}</div>'
    return section(title, note(caption) + image)


def folded(summary: str, html: str) -> str:
    return f"<details><summary>{escape(summary)}</summary>{html}</details>"


def note(words: str) -> str:
    return f"<p class=note>{escape(words)}</p>"


def facts(items: Mapping[str, str]) -> str:
    pairs = (f"<dt>{escape(label)}</dt><dd>{escape(fact)}</dd>" for label, fact in items.items())
    return f"<dl>{''.join(pairs)}</dl>"


def table(rows: Sequence[Sequence[str]], *, prose: bool = False) -> str:
    """The first row is the header."""

    def row(cells: Sequence[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    header, *body = rows
    cells = row(header, "th") + "".join(row(each, "td") for each in body)
    return f"<div class=wide><table{' class=text' * prose}>{cells}</table></div>"
