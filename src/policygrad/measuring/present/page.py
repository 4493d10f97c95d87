"""A measurement as HTML."""

from html import escape

from policygrad.measuring.present.account import Account
from policygrad.measuring.results import Results
from policygrad.runs.pages.html import facts, note, page, picture, section, table


def document(measured: Results, account: Account) -> str:
    from policygrad.measuring.present import plots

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
