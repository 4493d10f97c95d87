"""The mean and variance of a stream of samples, in memory that does not grow with their number."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float64]

_GROUPS = 50


@dataclass(frozen=True)
class Summary:
    """A random vector's mean and variance, and the sampling errors that they may have."""

    mean: Floats
    variance: float
    mean_errors: Floats
    """Rows whose outer products add up to the covariance of `mean`. An exact one has none."""
    variance_errors: Floats
    """The same for `variance`, row for row."""
    freedom: float = math.inf
    """Degrees of freedom of those errors. They are few where a few samples hold all the spread."""
    blur: float = 0.0
    """The relative error of a squared length, from a projection or from rounding."""

    @staticmethod
    def exact(mean: ArrayLike, variance: float = 0.0) -> "Summary":
        flat = np.ravel(mean).astype(np.float64)
        return Summary(flat, variance, np.zeros((0, flat.size)), np.zeros(0))

    @property
    def is_exact(self) -> bool:
        return not len(self.mean_errors)

    @property
    def is_zero(self) -> bool:
        """Whether the mean is known to be 0, but for rounding."""
        return self.is_exact and bool(self.mean @ self.mean <= 1e-24 * self.variance)

    @cached_property
    def noise(self) -> float:
        """The expected squared error of `mean`."""
        return float(np.vdot(self.mean_errors, self.mean_errors))

    @property
    def signal(self) -> float:
        """‖mean‖², less what noise adds to it."""
        return max(float(self.mean @ self.mean) - self.noise, 0.0)

    def __sub__(self, other: "Summary") -> "Summary":
        """Of the difference between independent means."""
        mine, theirs = self.noise, other.noise
        freedom = min(self.freedom, other.freedom)
        if mine and theirs and freedom:  # Welch and Satterthwaite
            share = mine / (mine + theirs)
            freedom = 1 / (share**2 / self.freedom + (1 - share) ** 2 / other.freedom)
        errors = np.concatenate([self.mean_errors, other.mean_errors])
        blur = max(self.blur, other.blur)
        return Summary(self.mean - other.mean, 0.0, errors, np.zeros(len(errors)), freedom, blur)


class Tally:
    """Deals samples into a fixed number of groups, and takes errors from a jackknife over those."""

    def __init__(self) -> None:
        self.count = 0
        self._squares = np.zeros(_GROUPS)

    def add(self, samples: NDArray[np.floating]) -> None:
        rows = samples.reshape(len(samples), -1)
        if not self.count:
            # Sums are taken from the first sample, so that a large mean costs no digits.
            self._origin = rows[0].astype(np.float64)
            self._sums = np.zeros((_GROUPS, rows.shape[1]))
        while len(rows):
            first = self.count % _GROUPS
            rounds = 1 if first else max(len(rows) // _GROUPS, 1)
            part, rows = np.split(rows, [rounds * (_GROUPS - first)])
            dealt = (part - self._origin).reshape(rounds, -1, part.shape[1])
            groups = slice(first, first + dealt.shape[1])
            self._sums[groups] += dealt.sum(axis=0) if rounds > 1 else dealt[0]
            self._squares[groups] += np.vecdot(dealt, dealt).sum(axis=0)
            self.count += len(part)

    def summary(self) -> Summary:
        count, groups = self.count, min(self.count, _GROUPS)
        sums, squares = self._sums[:groups], self._squares[:groups]
        total = sums.sum(axis=0)
        variance = max(float(squares.sum() - total @ total / count) / (count - 1), 0.0)

        # Row k is what is found without group k.
        others = count - (count - np.arange(groups) + _GROUPS - 1) // _GROUPS
        means = (total - sums) / others[:, None]
        variances = (squares.sum() - squares - others * np.vecdot(means, means)) / (others - 1)
        variance_errors = (variances - variances.mean()) * math.sqrt((groups - 1) / groups)
        means -= means.mean(axis=0)
        # The groups give the errors their shape, and all the samples together give their size.
        if spread := np.vdot(means, means):
            means *= math.sqrt(variance / count / spread)

        freedom = groups - 1.0
        if doubt := variance_errors @ variance_errors:
            freedom = min(freedom, 2 * variance**2 / doubt)
        return Summary(self._origin + total / count, variance, means, variance_errors, freedom)
