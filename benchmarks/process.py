"""Wall time and peak memory of the whole `policygrad train CartPole-v1` process, on Linux."""

import os
import subprocess
import sys
import tempfile
import time
from statistics import median

TRAIN = ["train", "CartPole-v1"]
CASES = {
    "`--help`": (["--help"], "warm"),
    "default run, empty cache": (TRAIN, "cold"),
    "default run, warm cache": (TRAIN, "warm"),
    "ten times the steps, empty cache": ([*TRAIN, "--total-steps", "2.5e6"], "cold"),
    "ten times the steps, warm cache": ([*TRAIN, "--total-steps", "2.5e6"], "warm"),
}


def measure(arguments, cache):
    with tempfile.TemporaryDirectory() as scratch:
        started = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "policygrad", *arguments],
            cwd=scratch,
            env=os.environ | {"XDG_CACHE_HOME": cache or scratch},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"policygrad {' '.join(arguments)} failed")
        return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6


def main():
    results = {name: [] for name in CASES}
    with tempfile.TemporaryDirectory() as cache:
        measure(TRAIN, cache)
        for _ in range(5):
            for name, (arguments, state) in CASES.items():
                results[name].append(measure(arguments, cache if state == "warm" else None))
    print("| command | seconds | peak MB (range) |\n|---|--:|--:|")
    for name, runs in results.items():
        seconds, peaks = zip(*runs, strict=True)
        spread = f"{min(peaks):.0f}–{max(peaks):.0f}"
        print(f"| {name} | {median(seconds):.2f} | {median(peaks):.0f} ({spread}) |")


if __name__ == "__main__":
    main()
