"""The benchmarks are too long to run here, but each must at least load."""

import importlib

import pytest
from toys import ROOT


@pytest.mark.parametrize("path", sorted((ROOT / "benchmarks").glob("*.py")), ids=lambda p: p.stem)
def test_it_loads_and_says_what_it_measures(path, monkeypatch):
    monkeypatch.syspath_prepend(path.parent)
    assert importlib.import_module(path.stem).__doc__
