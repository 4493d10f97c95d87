"""Times the whole ladder on CartPole-v1 beside a plain PyTorch loop, or its peak memory."""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from statistics import median

BATCHES, EPISODES = 200, 16
SIDES = {
    "compiled": "`pg.measure`, once compiled",
    "cached": "`pg.measure`, first call, programs cached on disk",
    "cold": "`pg.measure`, first call, compiling",
    "single": "PyTorch, one episode at a time",
    "batched": "PyTorch, a batch's episodes side by side",
}


def work(side, seed, batches=BATCHES, net_arch="64,64"):
    """Seconds without imports, the variance of `td` as a check, and the peak MB."""
    if side in ("single", "batched"):
        import torch
        from torch_measure import Loop

        torch.set_num_threads(1)  # a second thread slows these small products
        started = time.perf_counter()
        loop = Loop(1 if side == "single" else 4 * EPISODES, seed)
        variance = loop.measure(batches, EPISODES)["td"][1]
    else:
        from policygrad import measure

        settings = {"batches": batches, "episodes": EPISODES, "net_arch": net_arch}
        if side == "compiled":
            measure("CartPole-v1", seed=seed + 100, **settings)
        started = time.perf_counter()
        variance = measure("CartPole-v1", seed=seed, **settings)["td"].variance.value
    seconds = time.perf_counter() - started
    return seconds, variance, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def in_new_process(*arguments, cache=None):
    variables = {"JAX_COMPILATION_CACHE_DIR": cache} if cache else {}
    variables["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    command = [sys.executable, __file__, "--work", json.dumps(arguments)]
    return json.loads(subprocess.check_output(command, env=os.environ | variables))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--memory", action="store_true", help="only the memory table")
    parser.add_argument("--work", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.work:
        print(json.dumps(work(*arguments.work)))
    elif arguments.memory:
        print("| network | batches | seconds | peak MB |\n|---|--:|--:|--:|")
        for widths, batches in [
            ("64,64", 200),
            ("64,64", 2000),
            ("1000,1000", 20),
            ("1000,1000", 200),
        ]:
            seconds, _, peak = in_new_process("cold", 0, batches, widths)
            print(f"| {widths} | {batches:,} | {seconds:.1f} | {peak:,.0f} |", flush=True)
    else:
        compare(arguments.rounds)


def compare(rounds):
    results = {side: [] for side in SIDES}
    with tempfile.TemporaryDirectory() as cache:
        in_new_process("cached", 100, cache=cache)
        for seed in range(rounds):
            for side in SIDES:
                results[side].append(in_new_process(side, seed, cache=cache * (side == "cached")))
    print("| run | seconds | faster than one at a time | than side by side | variance of `td` |")
    print("|---|--:|--:|--:|--:|")
    for side, label in SIDES.items():
        seconds, variances, _ = zip(*results[side], strict=True)
        is_main = [
            median(theirs[0] / mine for theirs, mine in zip(results[peer], seconds, strict=True))
            for peer in ("single", "batched")
        ]
        cells = [f"{lead:.1f}×" * label.startswith("`") for lead in is_main]
        print(
            f"| {label} | {median(seconds):.2f} | {' | '.join(cells)} | {median(variances):.0f} |"
        )


if __name__ == "__main__":
    main()
