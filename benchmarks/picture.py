"""Draws docs/run.svg, the README's picture: three presets' default runs, as `report` plots them."""

import tempfile
from pathlib import Path

import policygrad as pg
from policygrad.runs.report.curves import Panel, drawn
from policygrad.runs.report.groups import grouped, read_runs


def main():
    with tempfile.TemporaryDirectory() as folder:
        for preset in ("ppo", "trpo", "a2c"):
            pg.train("Acrobot-v1", preset, total_steps=250_000, seeds=5, out=f"{folder}/{preset}")
        groups = grouped(read_runs([folder]))
    panel = Panel("episode_return", "Return on Acrobot-v1: the mean and range of 5 seeds")
    (Path(__file__).parents[1] / "docs" / "run.svg").write_text(drawn(groups, [panel], "steps"))


if __name__ == "__main__":
    main()
