"""Time and peak memory of each feature at a usual size and at ten times it, on Linux.

Each case is a whole process with its programs cached, through the command line and through Python.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from process import measure

TASKS = Path(__file__).with_name("tasks.py")
CARTPOLE = {"env": "CartPole-v1", "eval_episodes": 1}


def cases(k):
    """Name, command and settings. Each does k times the work that it does at 1."""
    steps = {"total_steps": 100_000 * k}
    wide = {"env": f"{TASKS}:Wide", "total_steps": 20_000, "eval_episodes": 1}
    return [
        ("steps", "train", CARTPOLE | steps),
        ("copies", "train", CARTPOLE | steps | {"n_envs": 64 * k}),
        ("rollout length", "train", CARTPOLE | steps | {"n_steps": 512 * k}),
        ("network width", "train", CARTPOLE | {"total_steps": 100_000, "net_arch": [64 * k, 64]}),
        ("observation size", "train", wide | {"env_kwargs": {"size": 100 * k}}),
        ("host copies", "train", wide | {"total_steps": 20_000 * k, "n_envs": 16 * k}),
        ("episodes a batch", "train", CARTPOLE | steps | {"algo": "reinforce", "episodes": 16 * k}),
        ("`trpo`'s batch", "train", CARTPOLE | steps | {"algo": "trpo", "n_envs": 16 * k}),
        (
            "`gru`'s rollout",
            "train",
            CARTPOLE | {"total_steps": 20_000 * k, "network": "gru", "n_steps": 128 * k},
        ),
        ("seeds", "train", CARTPOLE | {"total_steps": 50_000, "seeds": 2 * k}),
        (
            "`tune`'s trials",
            "tune",
            CARTPOLE | {"total_steps": 5000, "trials": 5 * k, "n_steps": 128, "batch_size": 256},
        ),
        ("`eval`'s episodes", "eval", {"run": "RUN", "episodes": 30 * k}),
        ("`measure`'s batches", "measure", {"target": "CartPole-v1", "batches": 100 * k}),
        ("`report`'s runs", "report", {"runs": f"RUNS{k}", "out": "report.html"}),
    ]


def as_flags(command, settings):
    (_, subject), *rest = settings.items()
    texts = ((name, value if isinstance(value, str) else json.dumps(value)) for name, value in rest)
    flags = [f"--{name.replace('_', '-')}={text}" for name, text in texts]
    return ["-m", "policygrad", command, subject, *flags]


def as_python(command, settings):
    (_, subject), *rest = settings.items()
    keywords = {"algorithm" if name == "algo" else name: value for name, value in rest}
    function = "evaluate" if command == "eval" else command
    return ["-c", f"import policygrad as pg; pg.{function}({subject!r}, **{keywords})"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the cases whose names hold these words")
    wanted = parser.parse_args().names or [""]
    print("| ten times the | command line, s | Python, s | peak MB |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as cache:
        folders = {f"RUNS{k}": f"{cache}/runs{k}" for k in (1, 10)}
        for k in (1, 10):
            given = CARTPOLE | {"total_steps": 50_000, "seeds": 2 * k, "out": folders[f"RUNS{k}"]}
            measure(as_flags("train", given), cache)
        folders["RUN"] = f"{cache}/runs1/seed-0"
        for both in zip(cases(1), cases(10), strict=True):
            if not any(word in both[0][0] for word in wanted):
                continue
            figures = []
            for _, command, given in both:
                settings = {name: folders.get(str(value), value) for name, value in given.items()}
                brief = {"total_steps": 1} if "total_steps" in settings else {}
                brief |= {"trials": 1} if command == "tune" else {}
                for way in (as_flags, as_python):  # each keeps its own programs
                    measure(way(command, settings | brief), cache)
                seconds, peak = measure(as_flags(command, settings), cache)
                figures.append([seconds, measure(as_python(command, settings), cache)[0], peak])
            cells = (f"{a:.{d}f} → {b:.{d}f}" for a, b, d in zip(*figures, (1, 1, 0), strict=True))
            print(f"| {both[0][0]} |", " | ".join(cells), "|")
            sys.stdout.flush()


if __name__ == "__main__":
    main()
