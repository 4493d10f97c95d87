"""Bias, variance and MSE from samples, and how often their intervals hold the truth."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import policygrad as pg
from policygrad import stats
from policygrad.stats import figures
from policygrad.stats.tally import Summary, Tally


def summary(samples, pieces=1):
    tally = Tally()
    for piece in np.array_split(samples, pieces):
        tally.add(piece)
    return tally.summary()


def assert_near(figure, truth, errors=4):
    assert abs(figure.value - truth) <= errors * (figure.high - figure.low) / 3.92


THETA, SIGMA, READINGS = 3.0, 2.0, 8


@pytest.mark.parametrize(
    ("estimate", "bias", "variance"),
    [
        (lambda x: x.mean(axis=1), 0, SIGMA**2 / READINGS),
        (lambda x: x.mean(axis=1) / 2, -THETA / 2, SIGMA**2 / READINGS / 4),
        (lambda x: 0 * x[:, 0], -THETA, 0),
        (lambda x: x[:, 0], 0, SIGMA**2),
    ],
    ids=["average", "half of it", "zero", "one reading"],
)
def test_the_noisy_sensor(estimate, bias, variance):
    samples = estimate(np.random.default_rng(0).normal(THETA, SIGMA, (20_000, READINGS)))
    assert_near(stats.bias(samples, THETA), bias)
    assert_near(stats.bias_sq(samples, THETA), bias**2)
    assert_near(stats.variance(samples), variance)
    assert_near(stats.mse(samples, THETA), variance + bias**2)
    assert stats.mse(samples, THETA).value == pytest.approx(np.mean((samples - THETA) ** 2), 1e-4)
    parts = stats.variance(samples).value + stats.bias_sq(samples, THETA).value
    assert stats.mse(samples, THETA).value == pytest.approx(parts)


@pytest.mark.parametrize("count", [3, 50, 173])
def test_a_tally_equals_numpy_however_it_is_fed(count):
    samples = 1e8 + np.random.default_rng(1).normal(size=(count, 2, 3))
    whole, in_pieces = summary(samples), summary(samples, 3)
    for found in (whole, in_pieces):
        assert_allclose(found.mean, samples.mean(axis=0).ravel(), rtol=1e-14)
        assert found.variance == pytest.approx(samples.var(axis=0, ddof=1).sum())
    assert_allclose(in_pieces.variance_errors, whole.variance_errors, atol=1e-9)


@pytest.mark.parametrize("offset", [0, 0.2, 2])
@pytest.mark.parametrize("size", [3, 300])
@pytest.mark.parametrize("reference", ["exact", "sampled"])
def test_intervals_cover_the_truth(offset, size, reference):
    rng, scales = np.random.default_rng(2), 1 / np.sqrt(1 + np.arange(size))
    truth = 3 * scales
    mean = truth + offset * np.eye(size)[1]
    variance, cosine = scales @ scales, mean @ truth / np.linalg.norm(mean) / np.linalg.norm(truth)
    hits = []
    for _ in range(300):
        found = summary(mean + scales * rng.laplace(size=(100, size)) / 2**0.5)
        if reference == "sampled":
            known = summary(truth + scales[::-1] * rng.normal(size=(200, size)))
        else:
            known = Summary.exact(truth)
        pairs = [
            (figures.squared_distance(found, known), offset**2),
            (figures.variance(found), variance),
            (figures.mse(found, known), variance + offset**2),
            (figures.cosine(found, known), cosine),
        ]
        hits.append([low - 1e-12 <= true <= high + 1e-12 for (_, low, high), true in pairs])
    # 95% of 300 has a standard error of 1.3 points.
    assert_allclose(np.mean(hits, axis=0), 0.95, atol=3.5 * 0.0126)


def test_noise_does_not_pass_for_bias():
    samples = np.random.default_rng(3).normal(size=(100, 1000))
    assert np.sum(samples.mean(axis=0) ** 2) > 9
    value, low, high = stats.bias_sq(samples, 0)
    assert low == 0 <= value < 1.5
    assert high < 3


def test_a_direction_that_is_all_noise_gets_no_cosine():
    noise = summary(np.random.default_rng(4).normal(size=(100, 5)))
    value, *ends = figures.cosine(noise, Summary.exact(np.ones(5)))
    assert math.isnan(value)
    assert ends == [-1, 1]


@pytest.mark.parametrize(
    ("samples", "truth", "message"),
    [
        ([1, 2], 0, "3 samples"),
        ([1, 2, math.nan], 0, "finite"),
        (np.ones((4, 2)), [1, 2, 3], "shape"),
        (np.ones((4, 2)), 0, "use bias_sq"),
    ],
)
def test_bad_samples_are_refused(samples, truth, message):
    with pytest.raises(pg.UsageError, match=message):
        stats.bias(samples, truth)
