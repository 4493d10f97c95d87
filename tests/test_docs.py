"""The manual's snippets run, and its commands and links hold."""

import re
import shlex
from pathlib import Path

import pytest
from tiny import save_tiny
from toys import ROOT

import policygrad as pg
from policygrad.cli import policygrad
from policygrad.envs.task import find_task
from policygrad.finetunings import ESTIMATORS, plan_finetuning
from policygrad.jobs import plan
from policygrad.searches import plan_search
from policygrad.surveys import RUNGS, check_settings, find_estimators
from policygrad.text.prompts import read_prompts

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    pattern = re.compile(rf"```{language}\n(.*?)```", re.DOTALL)
    return [block for page in PAGES for block in pattern.findall(page.read_text("utf-8"))]


@pytest.mark.parametrize("snippet", blocks("python"), ids=lambda text: text.splitlines()[-1][:30])
def test_python_snippets(snippet):
    if "distilbert/distilgpt2" in snippet:  # a folder of that name spares the download
        save_tiny("distilbert/distilgpt2", positions=128)
    names = {}
    exec(snippet, names)
    assert (
        "run" not in names
        or names["run"].training_return > names["run"].metrics["episode_return"][0]
    )


def test_commands_are_accepted(monkeypatch):
    monkeypatch.chdir(ROOT)
    for name in ("STEP_NODELIST", "JOB_ID", "STEP_ID", "STEP_NUM_TASKS", "PROCID"):
        monkeypatch.setenv(f"SLURM_{name}", "2" if name == "STEP_NUM_TASKS" else "1")
    text = "".join(blocks("sh")).replace("\\\n", "")
    lines = re.findall(r"^(?:srun |accelerate .* -m )?policygrad (.*)", text, re.MULTILINE)
    assert lines
    for name, *arguments in (shlex.split(line, comments=True) for line in lines):
        given = policygrad.commands[name].make_context(name, arguments).params
        if name == "train":
            del given["as_json"]
            if not given["config"]:
                find_task(plan(given.pop("env"), given.pop("algo"), given)[0].env)
        elif name == "tune":
            del given["as_json"]
            plan_search(given.pop("env"), given.pop("algo"), given)
        elif name == "finetune":
            del given["as_json"]
            read_prompts(plan_finetuning(given.pop("model"), given).prompts)
        elif name == "measure":
            for key in ("target", "report", "as_json"):
                del given[key]
            named = ESTIMATORS if given["prompts"] else RUNGS
            find_estimators(check_settings(given).get("estimators", ()), named)


def test_the_settings_file():
    Path("s.toml").write_text(blocks("toml")[0])
    assert plan(None, None, {"config": "s.toml"})[0].env_kwargs == {"g": 9.81}


def test_the_mdp_example():
    Path("chain.json").write_text(blocks("json")[0])
    assert pg.train("chain.json", "reinforce", total_steps=10_000).return_mean == 10


def test_links():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w-]", "", each.replace(" ", "-")) for each in headings
                ]


def test_ci_runs_the_readme_test_command():
    (command,) = (block.strip() for block in blocks("sh") if "pytest" in block)
    assert command in (ROOT / ".ci" / "run").read_text()
