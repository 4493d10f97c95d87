"""Trains Hopper-v5 in two processes on a core each, and in one process on one core. For Linux.

Needs: pip install "gymnasium[mujoco]"
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
from functools import partial
from statistics import median

TRAIN = [sys.executable, "-m", "policygrad", "train", "Hopper-v5", "--json"]
TRAIN += ["--total-steps=60000", "--eval-episodes=1"]


def rate(count, seed):
    with socket.create_server(("127.0.0.1", 0)) as server:
        meeting = [f"--coordinator=127.0.0.1:{server.getsockname()[1]}", f"--processes={count}"]
    with tempfile.TemporaryDirectory() as scratch:
        processes = [
            subprocess.Popen(
                [*TRAIN, f"--seed={seed}", *[*meeting, f"--process-id={rank}"] * (count > 1)],
                cwd=scratch,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                preexec_fn=partial(os.sched_setaffinity, 0, [core]),
            )
            for rank, core in enumerate(sorted(os.sched_getaffinity(0))[:count])
        ]
        outputs = [process.communicate()[0] for process in processes]
    return json.loads(outputs[0])["steps_per_second"]


def main():
    rounds = [(rate(1, seed), rate(2, seed)) for seed in range(5)]
    ratios, (one, two) = [b / a for a, b in rounds], map(median, zip(*rounds, strict=True))
    print(f"One process: {one:,.0f} steps/s. Two: {two:,.0f}.")
    print(f"Ratio: {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
