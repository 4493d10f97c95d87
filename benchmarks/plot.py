"""Draws docs/benchmarks.svg from the speed and score tables of docs/benchmarks.md."""

import re
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
PEERS = {"rejax": "Rejax", "sb3": "Stable-Baselines3", "sbx": "SBX"}
OURS, THEIRS = "#0072b2", "#d55e00"


def rows_under(header):
    """Of the first table whose header begins so. A cell of figures becomes a list of them."""
    text = (DOCS / "benchmarks.md").read_text("utf-8")
    lines = text[text.index(f"| {header}") :].split("\n\n")[0].splitlines()[2:]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]


def numbers(cell):
    return [float(text.replace(",", "")) for text in re.findall(r"-?\d[\d,]*\.?\d*", cell)]


def speeds(axes):
    is_main = {}
    for workload, peer, _, lead, _ in rows_under("workload | trainer | steps/s"):
        if peer in PEERS:
            is_main.setdefault(workload, []).append((*numbers(lead), PEERS[peer]))
    labels = []
    for place, (workload, peers) in enumerate(is_main.items()):
        middle, low, high, peer = min(peers)
        axes.errorbar(middle, place, xerr=[[middle - low], [high - middle]], fmt="o", color=OURS)
        axes.annotate(f"{middle:.1f}×", (high, place), (8, -3), textcoords="offset points")
        labels.append(f"{workload} ({peer})")
    axes.set(xscale="log", xlim=(0.8, 50), title="Times as fast as the fastest peer")
    axes.set_xticks([1, 2, 5, 10, 20, 50], ["1", "2", "5", "10", "20", "50"])
    axes.set_yticks(range(len(labels)), labels)
    axes.invert_yaxis()


def scores(figure):
    rows = rows_under("environment | steps | policygrad")
    panels = figure.subplots(2, -(-len(rows) // 2)).ravel()
    for axes, (env, steps, *sides) in zip(panels, rows, strict=False):
        for place, (side, colour) in enumerate(zip(sides, (OURS, THEIRS), strict=True)):
            middle, low, high = numbers(side)
            reach = [[max(middle - low, 0)], [max(high - middle, 0)]]
            axes.errorbar(place, middle, yerr=reach, fmt="o", color=colour)
        axes.set_title(f"{env}\n{steps} steps", fontsize=8)
        axes.set(xlim=(-0.6, 1.6), xticks=[0, 1], xticklabels=["policygrad", "SB3"])
    figure.suptitle("Return with default settings: mean and range of 5 seeds")


def main():
    style = {"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}
    with rc_context(style | {"axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure((9, 7), layout="constrained")
        upper, lower = figure.subfigures(2, height_ratios=[3, 4], hspace=0.05)
        speeds(upper.subplots())
        scores(lower)
        figure.savefig(DOCS / "benchmarks.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
