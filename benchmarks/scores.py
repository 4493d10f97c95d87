"""Prints the score tables, and exits with an error if a target is missed.

Needs: pip install "gymnasium[box2d,mujoco]" minigrid
"""

import argparse
import multiprocessing
import sys

import default_scores
import held_out
import recipe_scores

TABLES = {"recipes": recipe_scores, "held-out": held_out, "defaults": default_scores}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", choices=TABLES, help="only this one")
    parser.add_argument("envs", nargs="*", help="only these environments")
    arguments, missed = parser.parse_args(), False
    with multiprocessing.get_context("spawn").Pool() as pool:
        for name in [arguments.table] if arguments.table else TABLES:
            rows = TABLES[name].table(pool, lambda env: env in (arguments.envs or [env]))
            header = next(rows)
            print("\n|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
            for row in rows:
                print("|", " | ".join(row), "|", flush=True)
                missed |= "MISSED" in row[-1]
    sys.exit(missed)


if __name__ == "__main__":
    main()
