"""Makes flags from declared settings, and lays out their help."""

from collections.abc import Iterable, Mapping
from typing import Any

import click

from policygrad.config.algorithm import POLICY_CODE
from policygrad.config.settings import SWITCH, declared

JSON = click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON object on stdout.")
BEST = click.Option(["--best"], is_flag=True, help="Take the policy that scored best in training.")
OWN_CODE = [
    click.Option([f"--{name}"], metavar="FILE.py:NAME", help="Needed where it is your code.")
    for name in POLICY_CODE
]


def flags(
    holder: type, defaults: Mapping[str, Mapping[str, Any]], names: Iterable[str] | None = None
) -> list[click.Option]:
    """One flag for each setting. `defaults` holds each preset's, where they have their own."""
    fields, options = declared(holder), []
    for name in names or fields:
        kind, flag = fields[name].metadata["kind"], name.replace("_", "-")
        by_preset = {
            preset: own.get(name, fields[name].default) for preset, own in defaults.items()
        }
        help = f"{fields[name].metadata['help']} {describe_defaults(by_preset)}".strip()
        if kind is SWITCH:
            options.append(click.Option([f"--{flag}/--no-{flag}"], default=None, help=help))
        else:
            options.append(click.Option([f"--{flag}"], metavar=kind.metavar, help=help))
    return options


def describe_defaults(by_preset: Mapping[str, Any]) -> str:
    shown = {preset: _show(value) for preset, value in by_preset.items() if value is not None}
    if len(shown) == len(by_preset) and len(set(shown.values())) == 1:
        return f"[{next(iter(shown.values()))}]"
    return f"[{', '.join(f'{preset}: {text}' for preset, text in shown.items())}]" if shown else ""


def _show(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return str(getattr(value, "name", value))
