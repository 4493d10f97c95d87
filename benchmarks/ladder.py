"""Prints the table of docs/ladder.md, and draws its learning curves into docs/ladder.svg."""

from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

import policygrad as pg
from policygrad.estimators import LADDER
from policygrad.measuring.present.account import cells

ENV, SEEDS, STEPS, UPDATES, GOAL = "CartPole-v1", 9, 1_500_000, 180, 400
RUNGS = [name for name, estimator in LADDER.items() if estimator.unbiased != "never"]


def learning_curves(name):
    """Each batch's mean return, for each seed. Only the estimator differs between the rungs."""
    algorithm = pg.reinforce(estimator=name, learning_rate=1e-3, lr_schedule="constant")
    runs = (pg.train(ENV, algorithm, total_steps=STEPS, seed=seed) for seed in range(SEEDS))
    return np.array([run.metrics["episode_return"][:UPDATES] for run in runs])


def draw(curves, path):
    figure = Figure((9, 6), layout="constrained")
    *panels, spare = figure.subplots(3, 4, sharex=True, sharey=True).flat
    for axes, (name, returns) in zip(panels, curves.items(), strict=True):
        low, middle, high = np.quantile(returns, [0.25, 0.5, 0.75], axis=0)
        axes.plot(np.median(curves[RUNGS[0]], axis=0), color="#b0b0b0", linewidth=1)
        axes.fill_between(range(UPDATES), low, high, color="#3b7dbd", alpha=0.25, linewidth=0)
        axes.plot(middle, color="#3b7dbd", linewidth=1.2)
        axes.set_title(name, fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    spare.set_axis_off()
    figure.supxlabel("updates, of 16 episodes each", fontsize=10)
    figure.supylabel("return of the sampled policy", fontsize=10)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "policygrad"}):
        figure.savefig(path, metadata={"Date": None})


def main():
    measured = pg.measure(ENV, estimators=RUNGS, batches=5000)
    curves = {name: learning_curves(name) for name in RUNGS}
    draw(curves, Path(__file__).parent.parent / "docs" / "ladder.svg")
    print(f"‖g‖² = {measured.gradient_sq.value:,.0f}\n")
    print(f"| rung | bias² | variance | episodes needed | updates to a return of {GOAL} |")
    print("|---|--:|--:|--:|--:|")
    for name, returns in curves.items():
        _, bias_sq, variance, _, _, needed = cells(measured[name])
        reached = np.where((returns >= GOAL).any(axis=1), (returns >= GOAL).argmax(axis=1), np.inf)
        low, middle, high = (
            f"{count:.0f}" if count < np.inf else f"over {UPDATES}"
            for count in np.sort(reached)[[0, SEEDS // 2, -1]]
        )
        print(f"| `{name}` | {bias_sq} | {variance} | {needed} | {middle} ({low} to {high}) |")


if __name__ == "__main__":
    main()
