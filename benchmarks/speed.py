"""Times training beside Rejax, Stable-Baselines3 and SBX, in alternating runs.

Needs: pip install "gymnasium[box2d,mujoco]"
"""

import argparse
import json
import site
import subprocess
import sys
import venv
from functools import cache
from pathlib import Path
from statistics import median

from workloads import WORKLOADS

ON_CPU = [name for name, work in WORKLOADS.items() if work.device == "cpu"]
HERE = Path(__file__).parent
# Each gets its own environment, over ours. Rejax keeps our JAX, and SBX needs one before 0.12.
PACKAGES = {
    "rejax": ["-c", HERE.parent / "constraints.txt", "rejax==0.1.3", "gymnax==0.0.9"],
    "sbx": ["sbx-rl==0.28.0"],
}


@cache
def python_for(trainer):
    if trainer not in PACKAGES:
        return sys.executable
    folder = HERE / ".venv" / trainer
    if not folder.exists():
        venv.create(folder, with_pip=True)
        (packages,) = folder.glob("lib/*/site-packages")
        (packages / "ours.pth").write_text("\n".join(site.getsitepackages()))
    python = folder / "bin" / "python"
    subprocess.run([python, "-m", "pip", "install", "-q", *PACKAGES[trainer]], check=True)
    return python


def compare(workloads, rounds, python_for=python_for):
    print("| workload | trainer | steps/s | policygrad is faster by (range) | return |")
    print("|---|---|--:|--:|--:|")
    for workload in workloads:
        results = {name: [] for name in ["policygrad", *WORKLOADS[workload].steps]}
        for seed in range(rounds):
            for name, runs in results.items():
                job = [python_for(name), HERE / "workloads.py", name, workload, str(seed)]
                runs.append(json.loads(subprocess.check_output(job).splitlines()[-1]))
        for name, runs in results.items():
            rates, *ends = zip(*runs, strict=True)
            ours = [rate for rate, *_ in results["policygrad"]]
            ratios = [mine / theirs for mine, theirs in zip(ours, rates, strict=True)]
            lead = f"{median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})"
            cells = [workload, name, f"{median(rates):,.0f}", lead * (name != "policygrad")]
            learned = " → ".join(f"{median(end):.0f}" for end in ends if None not in end)
            print("|", " | ".join([*cells, learned]), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=ON_CPU)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    compare(arguments.workloads, arguments.rounds)


if __name__ == "__main__":
    main()
