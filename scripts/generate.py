"""Writes the files that follow from the source: typed keywords, and the API reference.

Run it after changing a setting or a public docstring. A test fails while they are out of date.
"""

import ast
import inspect
import subprocess
import sys
from pathlib import Path

from policygrad.config.signatures import GROUPS

ROOT = Path(__file__).parent.parent
KEYWORDS = '''"""The settings as types. Do not edit: `scripts/generate.py` writes it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, TypedDict

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from pathlib import Path

    from optax import GradientTransformation

    from policygrad.estimators import Baseline, Credit, Estimator
'''
PARENTS = {
    "AgentSettings": ["AlgorithmSettings", "PlaySettings"],
    "TrainSettings": ["AgentSettings"],
    "TuneSettings": ["AlgorithmSettings", "PlaySettings"],
    "MeasureSettings": ["PlaySettings"],
}
SECTIONS = {
    "Training": "train Run Runs ppo a2c reinforce trpo tune Tuned ProgressDisplay",
    "Your own loop and parts": "Agent AgentState Experience LossInputs",
    "Using a policy": "load Policy evaluate Evaluation export report",
    "Environments": "CompiledEnv FiniteMDP",
    "Measuring": "measure Measurement",
    "Language models": "finetune Finetuned",
    "Errors": "UsageError WorkerError",
}
METHODS = {"Policy": ["predict"], "Measurement": ["plot", "report", "to_dict"]}


def keywords():
    text = KEYWORDS
    for group in sorted(GROUPS, key=lambda name: name in PARENTS):
        parents = PARENTS.get(group, [])
        taken = {name for parent in parents for name in GROUPS[parent]}
        taken |= {"seeds"} if group == "TrainSettings" else set()  # it decides the result's type
        text += f"\n\nclass {group}({', '.join(parents) or 'TypedDict'}, total=False):\n"
        for name, field in GROUPS[group].items():
            kind = field.metadata["kind"].annotation
            text += f"    {name}: {kind}{' | None' * (kind != 'Any')}\n" * (name not in taken)
    formatter = [sys.executable, "-m", "ruff", "format", "--stdin-filename", "keywords.py"]
    return subprocess.check_output(formatter, input=text, text=True, cwd=ROOT)


def heading(name, function):
    """The call as it is written in the source, without its annotations."""
    source = ast.parse(inspect.cleandoc("\n" + inspect.getsource(function))).body[0]
    for argument in ast.walk(source.args):
        argument.annotation = None
    return f"`{name}({ast.unparse(source.args).removeprefix('self').removeprefix(', ')})`"


def words(thing):
    return (inspect.getdoc(thing) or "").partition("\n\nSettings:")[0]


def attributes(kind):
    """A list of a class's fields and properties, with the docstring that follows each."""
    body = ast.parse(inspect.getsource(kind)).body[0].body
    for node, after in zip(body, [*body[1:], None], strict=True):
        if isinstance(node, ast.AnnAssign) and node.target.id not in ("collector", "task"):
            yield node.target.id, after.value.value if isinstance(after, ast.Expr) else ""
        elif isinstance(getattr(kind, getattr(node, "name", ""), None), property):
            yield node.name, ast.get_docstring(node) or ""


def entry(name, thing):
    if inspect.isfunction(thing):
        return f"### {heading(name, thing)}\n\n{words(thing)}\n\n"
    own = vars(thing).get("__init__")
    is_written = inspect.isfunction(own) and own.__code__.co_filename == inspect.getfile(thing)
    text = f"### {heading(name, own) if is_written else f'`{name}`'}\n\n{words(thing)}\n\n"
    shown = [] if name in METHODS else attributes(thing)
    lines = [f"- `{field}`{f': {doc}' * bool(doc)}" for field, doc in shown]
    for method, function in vars(thing).items():
        is_public = method in METHODS[name] if name in METHODS else not method.startswith("_")
        if is_public and inspect.isfunction(function) and function.__doc__:
            lines.append(f"- {heading(method, function)}: {' '.join(words(function).split())}")
    return text + "\n".join(lines) + "\n\n" * bool(lines)


def reference():
    import policygrad as pg

    text = "# API reference\n\n`python scripts/generate.py` makes this page from the docstrings. "
    text += "[Settings](#settings) lists the keywords.\n\n"
    for title, names in SECTIONS.items():
        text += f"## {title}\n\n" + "".join(entry(n, getattr(pg, n)) for n in names.split())
    text += (
        "## Settings\n\nEach is also a flag, with dashes for underscores. `None` stands for the "
    )
    text += "default, which `help(pg.ppo)` and `--help` show.\n"
    listed = set()
    for title, group in [
        ("The presets, `train`, `Agent` and `tune`", "AlgorithmSettings"),
        ("`train`", "TrainSettings"),
        ("`tune`", "TuneSettings"),
        ("`finetune`", "FinetuneSettings"),
        ("`measure`", "MeasureSettings"),
    ]:
        text += f"\n### {title}\n\n| setting | meaning |\n|---|---|\n"
        own = {name: field for name, field in GROUPS[group].items() if field not in listed}
        text += "".join(f"| `{name}` | {field.metadata['help']} |\n" for name, field in own.items())
        if shared := [f"`{name}`" for name in GROUPS[group] if name not in own]:
            shared = (
                shared
                if group == "MeasureSettings"
                else shared[: -len(GROUPS["AlgorithmSettings"])]
            )
            text += f"\nIt also takes {', '.join(shared)}.\n" * bool(shared)
        listed |= set(own.values())
    return text


FILES = {
    ROOT / "src/policygrad/config/keywords.py": keywords,
    ROOT / "docs/reference.md": reference,
}

if __name__ == "__main__":
    for path, contents in FILES.items():
        path.write_text(contents(), "utf-8")
