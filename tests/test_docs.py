"""The manual's snippets run, and its links hold."""

import re
import shlex
import sys
from collections import Counter
from pathlib import Path

import pytest
from tiny import save_tiny, save_tiny_judge
from toys import ROOT

import policygrad as pg
from policygrad import cli
from policygrad.config.finetune import plan_finetuning
from policygrad.config.train import plan
from policygrad.config.tune import plan_search
from policygrad.envs.task import find_task

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS_MORE_HARDWARE = re.compile(r"^accelerate|--n-envs|--device gpu|--coordinator|://")
LESS_WORK = {  # the last of a repeated flag counts
    "train": "--total-steps 3000 --eval-episodes 2",
    "tune": "--total-steps 3000 --eval-episodes 2 --trials 2 --seeds 1 --fresh-seeds 2",
    "measure": "--batches 8",
    "finetune": "--total-steps 1 --eval-samples 1",
}


def snippets(page):
    return re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def blocks(language):
    return [text for page in PAGES for kind, text in snippets(page) if kind == language]


def commands(text):
    """Each of a shell snippet's lines that starts policygrad, and the words after that."""
    pattern = r"^((?:srun |accelerate .* -m )?policygrad (.*))"
    for line, rest in re.findall(pattern, text.replace("\\\n", ""), re.MULTILINE):
        yield line, shlex.split(rest, comments=True)


@pytest.fixture
def clone(monkeypatch):
    """A reader's working folder. Folders with the models' names spare the downloads."""
    for name in ("examples", "tests"):
        Path(name).symlink_to(ROOT / name)
    for name in ("distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"):
        save_tiny(name, positions=128)
    save_tiny_judge("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")


@pytest.mark.slow
@pytest.mark.usefixtures("clone")
@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=lambda page: page.stem)
def test_a_page_runs_from_top_to_bottom(page, capsys):
    for language, text in snippets(page):
        if language == "python":
            exec(text, names := {})
            if run := names.get("run"):
                assert run.training_return > run.metrics["episode_return"][0]
        for line, words in commands(text):
            if not NEEDS_MORE_HARDWARE.search(line):
                capsys.readouterr()
                fewer_seeds = ["--seeds", "2"] * ("--seeds" in words)
                cli.main([*words, *LESS_WORK.get(words[0], "").split(), *fewer_seeds])
                assert capsys.readouterr().out, line


def test_commands_for_more_hardware_are_accepted(monkeypatch):
    for name in ("STEP_NODELIST", "JOB_ID", "STEP_ID", "STEP_NUM_TASKS", "PROCID"):
        monkeypatch.setenv(f"SLURM_{name}", "2" if name == "STEP_NUM_TASKS" else "1")
    monkeypatch.chdir(ROOT)
    planners = {
        "train": lambda env, algo, **given: find_task(plan(env, algo, given)[0].env),
        "tune": lambda env, algo, **given: plan_search(env, algo, given),
        "finetune": lambda model, **given: plan_finetuning(model, given),
    }
    checked = set()
    for line, (name, *arguments) in commands("".join(blocks("sh"))):
        if NEEDS_MORE_HARDWARE.search(line):
            given = cli.policygrad.commands[name].make_context(name, arguments).params
            del given["as_json"]
            planners[name](**given)
            checked.add(name)
    assert checked == planners.keys()


def test_no_page_takes_another_pages_run_folder():
    used = [set(re.findall(r"runs/\w+", str(snippets(page)))) for page in PAGES]
    assert max(Counter(name for names in used for name in names).values()) == 1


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
