"""Times PPO on CartPole-v1 beside Rejax and Stable-Baselines3, in alternating runs."""

import argparse
import json
import subprocess
import sys
import venv
from pathlib import Path
from statistics import median

from workloads import TRAINERS, WORKLOADS

HERE = Path(__file__).parent
# Rejax gets its own environment, with the same JAX as ours. The dev extra holds Stable-Baselines3.
REJAX_PACKAGES = ["rejax==0.1.3", "gymnax==0.0.9"]
STEPS = {"policygrad": 2**20, "rejax": 2**20, "sb3": 2**18}


def rejax_python():
    folder = HERE / ".venv"
    if not folder.exists():
        venv.create(folder, with_pip=True)
    python, constraints = folder / "bin" / "python", HERE.parent / "constraints.txt"
    install = [python, "-m", "pip", "install", "-q", "-c", constraints, *REJAX_PACKAGES]
    subprocess.run(install, check=True)
    return python


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--peers", nargs="+", choices=["rejax", "sb3"], default=["rejax", "sb3"])
    arguments = parser.parse_args()
    trainers = [name for name in TRAINERS if name in ["policygrad", *arguments.peers]]
    pythons = {name: rejax_python() if name == "rejax" else sys.executable for name in trainers}

    print("| workload | trainer | steps/s | policygrad is faster by (range) | return |")
    print("|---|---|--:|--:|--:|")
    for workload in WORKLOADS:
        results = {name: [] for name in trainers}
        for seed in range(arguments.rounds):
            for name in trainers:
                job = [HERE / "workloads.py", name, workload, str(STEPS[name]), str(seed)]
                results[name].append(json.loads(subprocess.check_output([pythons[name], *job])))
        for name, runs in results.items():
            rates, returns = zip(*runs, strict=True)
            ours = [rate for rate, _ in results["policygrad"]]
            ratios = [mine / theirs for mine, theirs in zip(ours, rates, strict=True)]
            lead = f"{median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})"
            cells = [workload, name, f"{median(rates):,.0f}", lead * (name != "policygrad")]
            print("|", " | ".join(cells), f"| {median(returns):.0f} |", flush=True)


if __name__ == "__main__":
    main()
