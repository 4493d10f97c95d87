"""Kills training at random moments, resumes it, and compares the result with an unbroken run's.

Needs: pip install "gymnasium[box2d]"
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

JOBS = {
    "compiled": ["CartPole-v1", "--total-steps", "600000"],
    "host": ["LunarLander-v3", "--total-steps", "80000", "--workers", "0"],
}
FILES = ["checkpoint.safetensors", "metrics.csv"]


def command(job, out):
    flags = ["--out", out, "--resume", "--checkpoint-seconds", "0", "--eval-episodes", "1"]
    return [sys.executable, "-m", "policygrad", "train", *job, *flags]


def writing(out):
    return (out / ".partial-checkpoint.safetensors").exists()


def run(job, out, seconds=None, aim=False):
    """Kills it that long after it has claimed its folder. With `aim`, waits on for a write.

    Returns its exit status and duration.
    """
    with subprocess.Popen(
        command(job, out), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        process.stderr.readline()
        started = time.perf_counter()
        try:
            process.wait(seconds)
        except subprocess.TimeoutExpired:
            while aim and process.poll() is None and not writing(out):
                pass
            process.kill()
        if process.wait() > 0:
            sys.exit(process.stderr.read())
        return process.returncode, time.perf_counter() - started


def survive(job, wanted):
    """The kills, those inside a write, the folders, and those that came out identical."""
    rng, kills, torn, folders, identical = random.Random(0), 0, 0, 0, 0
    with tempfile.TemporaryDirectory() as scratch:
        whole = Path(scratch, "whole")
        run(job, Path(scratch, "compiling"))
        _, duration = run(job, whole)
        while kills < wanted:
            out, folders = Path(scratch, str(folders)), folders + 1
            while True:
                was_torn = writing(out)  # the last kill's remains would be taken for a write
                moment = rng.uniform(0, 0.6 * duration) if kills < wanted else None
                if not run(job, out, moment, kills % 2 and not was_torn)[0]:
                    break
                kills, torn = kills + 1, torn + (writing(out) and not was_torn)
            identical += all((out / f).read_bytes() == (whole / f).read_bytes() for f in FILES)
    return kills, torn, folders, identical


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    wanted = parser.parse_args().kills
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda job: survive(job, wanted), JOBS.values()))
    print("| environment | kills | inside a write | folders | identical |\n|---|--:|--:|--:|--:|")
    for job, counts in zip(JOBS.values(), results, strict=True):
        print(f"| {job[0]} | {' | '.join(map(str, counts))} |")
    sys.exit(any(identical < folders for *_, folders, identical in results))


if __name__ == "__main__":
    main()
