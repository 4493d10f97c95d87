"""A JAX release that drops an option or a private name must cost only speed."""

import subprocess
import sys

import jax
import numpy as np
import pytest

from policygrad.backend import compiler

WITHOUT_PRIVATE_NAMES = """
import sys
import jax, jaxlib
jax.devices()
sys.modules["jaxlib.xla_client"] = None
del jaxlib.xla_client

import policygrad as pg
from policygrad.backend import compiler
compiler._OPTIONS["xla_an_option_that_is_gone"] = True
run = pg.train("CartPole-v1", total_steps=100_000, device="cpu")
print(run.return_mean, run.policy.predict([0, 0, 0.1, 1])[0], len(compiler.cpu_devices(2)))
"""


@pytest.mark.slow
def test_training_needs_no_private_name_or_option():
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_PRIVATE_NAMES])
    score, action, devices = map(float, output.split())
    assert (score >= 475, action, devices) == (True, 1, 0)


def test_every_option_is_taken_by_the_tested_releases():
    """If this fails on a new JAX, time it again: see docs/internals.md."""
    wanted = compiler._OPTIONS | compiler._OPTIONS_WITHOUT_SPARE_CORE
    wanted |= {} if compiler._IS_0_10 else compiler._OPTIONS_AFTER_0_10
    with jax.default_device("cpu"):
        assert compiler.options(spare_core=False) == wanted
    assert len(compiler.cpu_devices(2)) == 2


def test_only_an_unknown_option_is_dropped(monkeypatch):
    with jax.default_device("cpu"):
        before = compiler.options(spare_core=True)
        monkeypatch.setitem(compiler._OPTIONS, "xla_an_option_that_is_gone", True)
        assert compiler.options(spare_core=True) == before != {}


@pytest.mark.parametrize("shape", [(3, 5, 7), (64, 5, 2), (64, 9, 5), (64, 5, 9)])
def test_each_layout_of_a_product_has_the_same_value_and_gradients(shape):
    rng = np.random.default_rng(0)
    inputs, weight, slope = (
        rng.standard_normal((shape[a], shape[b]), np.float32) for a, b in [(0, 1), (1, 2), (0, 2)]
    )
    value, back = jax.vjp(compiler.product, inputs, weight)
    expected = inputs @ weight, slope @ weight.T, inputs.T @ slope
    for found, exact in zip((value, *back(slope)), expected, strict=True):
        np.testing.assert_allclose(found, exact, atol=2e-5)
