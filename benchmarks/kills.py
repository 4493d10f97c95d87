"""Kills training at random moments, resumes it, and compares the result with an unbroken run's.

Needs: pip install "gymnasium[box2d]"
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

JOBS = {
    "compiled": ["CartPole-v1", "--total-steps", "600000"],
    "host": ["LunarLander-v3", "--total-steps", "40000", "--workers", "0"],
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    wanted, rng = parser.parse_args().kills, random.Random(0)
    print("| environment | kills | inside a write | folders | identical |\n|---|--:|--:|--:|--:|")
    for job in JOBS.values():
        with tempfile.TemporaryDirectory() as scratch:
            whole = Path(scratch, "whole")
            run(job, Path(scratch, "compiling"))
            _, duration = run(job, whole)
            kills = torn = folders = identical = 0
            while kills < wanted:
                out, folders = Path(scratch, str(folders)), folders + 1
                while kills < wanted:
                    was_torn = writing(out)  # the last kill's remains would be taken for a write
                    if not run(job, out, rng.uniform(0, duration), kills % 2 and not was_torn)[0]:
                        break
                    kills, torn = kills + 1, torn + (writing(out) and not was_torn)
                run(job, out)
                identical += all((out / f).read_bytes() == (whole / f).read_bytes() for f in FILES)
        print(f"| {job[0]} | {kills} | {torn} | {folders} | {identical} |", flush=True)
        if identical < folders:
            sys.exit(1)


if __name__ == "__main__":
    main()
