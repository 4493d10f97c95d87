"""A measurement as HTML."""

from html import escape
from typing import TYPE_CHECKING

from policygrad.measuring.account import Account
from policygrad.pages.html import facts, note, page, picture, section, table

if TYPE_CHECKING:
    from policygrad.measuring.measurement import Measurement


def document(measured: "Measurement") -> str:
    from policygrad.measuring import plots

    account = measured.account()
    parts = [
        _advice(account),
        facts(account.setting),
        section("Estimators", _estimators(account)),
        *(
            picture(plot.title, plot.caption, plots.drawn(plot, measured))
            for plot in plots.plots_of(measured)
        ),
        section(account.second_title, table(account.second_table)),
    ]
    return page(account.title, "".join(parts))


def fragment(account: Account) -> str:
    """For a notebook, which has its own style."""
    return (
        f"<h4>{escape(account.title)}</h4>{facts(account.setting)}{_estimators(account)}"
        f"{table(account.second_table)}{_advice(account)}"
    )


def _advice(account: Account) -> str:
    return f"<div class=advice>{''.join(f'<p>{escape(line)}</p>' for line in account.advice)}</div>"


def _estimators(account: Account) -> str:
    return table(account.estimators) + note(" ".join(account.notes))
