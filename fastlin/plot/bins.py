"""What a picture needs of many rows: a bounded sample, and residuals in bins."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from fastlin.design.categories import look_up, recode
from fastlin.prediction.linear import LinearMap
from fastlin.prediction.losses import target_columns
from fastlin.rows.block import Block
from fastlin.rows.passes import Pass
from fastlin.rows.sample import Sample

_BIN_BITS = 12  # 2,048 to 4,097 bins span the fitted values


@dataclass(frozen=True)
class PointsPass(Pass[Sample]):
    """A sample of the numeric terms, then the codes, then the targets or positions in `classes`."""

    size: int
    n_targets: int
    classes: tuple = ()

    def summarise(self, block: Block) -> Sample:
        arrays = [*block.features, *block.codes]
        if block.targets:
            arrays.append(target_columns(block, self.n_targets))
        if block.labels is not None:
            arrays.append(recode(block.labels, look_up(block.classes, self.classes)))
        columns = [column for array in arrays for column in np.atleast_2d(block.existing(array).T)]
        return Sample.by_position(block, columns, self.size)

    def merge(self, a: Sample, b: Sample) -> Sample:
        return a.merge(b)

    def cycles_per_row(self, width: int) -> float:
        return 30 + 6 * width


@dataclass(frozen=True)
class Bins:
    """Bin k holds the fitted values from k to k + 1 times 2**exponent, so wider bins nest."""

    exponent: int
    keys: np.ndarray
    sums: np.ndarray  # of w, w * fitted, w * residual and w * residual², for each key
    low: np.ndarray  # the extreme residuals
    high: np.ndarray

    def totalled(self) -> Bins:
        """With the entries of each key joined, in order."""
        first = self.keys.min()
        places = self.keys - first
        sums = np.array([np.bincount(places, own) for own in self.sums])
        low, high = np.full(sums.shape[1], np.inf), np.full(sums.shape[1], -np.inf)
        np.minimum.at(low, places, self.low)
        np.maximum.at(high, places, self.high)
        used = np.flatnonzero(sums[0])
        return Bins(self.exponent, first + used, sums[:, used], low[used], high[used])

    def grouped(self, count: int) -> Bins:
        """At most `count` runs of neighbouring bins, of about equal weight."""
        weight = self.sums[0]
        share = (weight.cumsum() - weight / 2) / weight.sum()
        keys = np.minimum(share * count, count - 1).astype(np.int64)
        return Bins(self.exponent, keys, self.sums, self.low, self.high).totalled()


def _exponent(sample: Sample) -> int:
    """It only grows with the range, so the final bins do not depend on the order of the rows."""
    low, high = float(sample.low[0]), float(sample.high[0])
    return math.frexp(max(math.ldexp(high - low, -_BIN_BITS), math.ulp(max(-low, high))))[1]


@dataclass(frozen=True)
class BinsPass(Pass[tuple[Sample, Bins]]):
    """One target's residuals by fitted value, and a sample of (fitted, residual)."""

    prediction: LinearMap
    target: int
    size: int

    def summarise(self, block: Block) -> tuple[Sample, Bins]:
        fitted = self.prediction(block)
        y = target_columns(block, fitted.shape[1])
        y, fitted = (block.existing(columns[:, self.target]) for columns in (y, fitted))
        errors, weights = y - fitted, block.existing_weights()
        sample = Sample.by_position(block, [fitted, errors], self.size)
        exponent = _exponent(sample)
        keys = np.floor(np.ldexp(fitted, -exponent)).astype(np.int64)
        sums = np.array([weights, weights * fitted, weights * errors, weights * errors**2])
        return sample, Bins(exponent, keys, sums, errors, errors).totalled()

    def merge(self, a: tuple[Sample, Bins], b: tuple[Sample, Bins]) -> tuple[Sample, Bins]:
        sample, both = a[0].merge(b[0]), (a[1], b[1])
        exponent = _exponent(sample)
        return sample, Bins(
            exponent,
            np.hstack([own.keys >> min(exponent - own.exponent, 63) for own in both]),
            np.hstack([own.sums for own in both]),
            np.hstack([own.low for own in both]),
            np.hstack([own.high for own in both]),
        ).totalled()

    def cycles_per_row(self, width: int) -> float:
        return self.prediction.cycles_per_row(width) + 100
