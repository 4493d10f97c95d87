"""`report`, on folders whose logs are known by hand."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import policygrad as pg
from policygrad.runs.logs import binned
from policygrad.runs.pages import html
from policygrad.runs.report import curves
from policygrad.runs.report.groups import grouped, read_runs


def folder(name, returns=(1, 2, 3), **settings):
    path = Path(name)
    path.mkdir(parents=True)
    settings = {"env": "E-v0", "algo": "ppo", "estimator": "gae", "seed": 0, "gamma": 1} | settings
    (path / "run.json").write_text(
        json.dumps({"format": 1, "command": "train", "settings": settings})
    )
    rows = "".join(f"{10 * step},{value},0.5\n" for step, value in enumerate(returns, 1))
    (path / "metrics.csv").write_text(f"steps,episode_return,entropy\n{rows}")
    return path


def test_seeds_form_a_group_named_by_what_sets_it_apart():
    folder("runs/a"), folder("runs/b", seed=1, workers=2), folder("runs/c", gamma=0.9)
    groups = grouped(read_runs(["runs", "runs/a"]))
    assert [(group.name, len(group.runs)) for group in groups] == [("gamma 1", 2), ("gamma 0.9", 1)]
    twins = grouped(read_runs(["runs/a", folder("again")]))
    assert [group.name for group in twins] == [str(Path("runs/a")), "again"]


def test_a_band_spans_the_seeds_while_all_of_them_last():
    runs = [folder("a", (1, 2, 3, 9)), folder("b", (3, "nan", 7), seed=1)]
    (group,), axes = grouped(read_runs(runs)), Figure().add_subplot()
    logs = [run.metrics for run in group.runs]
    curves._draw(axes, curves.Panel("episode_return", ""), logs, {"color": "k"})
    mean, rest, _ = (line.get_xydata() for line in axes.lines)
    assert_allclose(mean, [[10, 2], [20, 3.5], [30, 5]])
    assert_allclose(rest, [[30, 3], [40, 9]])
    corners = set(map(tuple, axes.collections[0].get_paths()[0].vertices))
    assert corners == {(10, 1), (20, 2), (30, 3), (10, 3), (20, 5), (30, 7)}


def test_bins_average_what_is_known():
    found = binned(np.array([1, 2, 3, 4, 9]), np.array([1, 3, np.nan, 5, np.inf]), 2)
    assert_allclose(found, [[1.5, 4], [2, 5]])


def test_the_page_stands_alone_and_keeps_names_as_text():
    runs = [folder("a", env="<script>$x^$</script>"), folder("b", ("nan",), env="_F")]
    with (runs[0] / "metrics.csv").open("a") as file:
        file.write("40,7")  # the run is still writing this row
    page = pg.report(runs).read_text("utf-8")
    assert page.count("<svg") == 2
    assert "<script" not in page
    assert page.count("&lt;script&gt;$x^$") >= 4
    assert not re.search(r'(src|href)="(?!#)', page)
    assert "<td>30</td><td>3</td>" in page


def test_it_needs_no_jax_and_never_writes_over_a_run():
    program = "import sys, policygrad as pg; pg.report('a'); assert 'jax' not in sys.modules"
    folder("a")
    subprocess.run([sys.executable, "-c", program], check=True)
    with pytest.raises(pg.UsageError, match=r"must end in \.html"):
        pg.report("a", "a/metrics.csv")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_wide_table_fits_a_window_of_1200_pixels():
    rows = [["probability-until-now", "can't tell", *["1,234,567 ±14%"] * 6]] * 2
    script = "box = document.querySelector('.wide');"
    script += "document.title = box.scrollWidth > box.clientWidth"
    Path("p.html").write_text(html.page("", f"{html.table(rows)}<script>{script}</script>"))
    flags = ["--headless", "--no-sandbox", "--window-size=1200,900", "--user-data-dir=profile"]
    shown = subprocess.check_output(["chromium", *flags, "--dump-dom", Path("p.html").absolute()])
    assert b"<title>false" in shown
