"""From a state's sums to the coefficients of its targets: single steps, and all steps at once.

Columns are [1, X, Y] in the scaled units of `kernels.states`. A scaling is their scales and shifts.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastlin.kernels import double_double as dd
from fastlin.kernels.cholesky import factorise, noise_floor, substitute
from fastlin.kernels.jit import brief
from fastlin.kernels.simd import at
from fastlin.kernels.states import add_moved, find_means, plan_move

Scaling = tuple[np.ndarray, np.ndarray]

# The columns of a report, which has a row for each target. The first is in scaled units.
# FAINTNESS is how much the residual magnifies the sums' errors in the coefficients, squared.
SCALED_RSS, RSS, INTERCEPT, AT_CENTRE, FAINTNESS, REPORT = range(6)


@brief
def clearance(
    gram: np.ndarray,
    scaling: Scaling,
    precision: np.ndarray,
    kept: np.ndarray,
    squares: np.ndarray,
    least_pivot: float,
) -> tuple[float, float]:
    """How far the kept columns, which have these squares in a scatter, are from being noise.

    `precision` has one entry or one for each column. Return the least pivot over the largest
    squared rounding error, each as a share of its column's squares, and the least root mean square
    of a column in the user's units.
    """
    (scale, shift), weight, noise, size = scaling, gram[0, 0, 0], 0.0, np.inf
    for column in kept:
        j, error = 1 + column, precision[min(column, len(precision) - 1)]
        raw = gram[0, j, -1] + (2 * gram[0, j, 0] + weight * shift[j]) * shift[j]
        noise = max(noise, error * error * raw / squares[column])
        size = min(size, np.sqrt(squares[column] / weight) / scale[j])
    return least_pivot / noise, size


@brief
def describe(
    mean: np.ndarray,
    beta: np.ndarray,
    scale: np.ndarray,
    squares: np.ndarray,
    least_pivot: float,
    coef: np.ndarray,
    report: np.ndarray,
) -> bool:
    """Fill `coef`, and the report after its first column. Return whether `coef` is finite."""
    m, finite = 1 + coef.shape[1], True
    for k in range(len(coef)):
        unit, size, lost = scale[m + k], 0.0, 0.0
        for j in range(m - 1):
            coef[k, j] = beta[0, k, j] * (scale[1 + j] / unit)
            finite &= abs(coef[k, j]) < np.inf
            size += beta[0, k, j] * beta[0, k, j] * squares[j]
            lost += beta[0, k, j] * mean[1, 1 + j]  # the centre is the mean, rounded
        explained = dd.dot(at(beta, k * (m - 1)), beta.size // 2, at(mean, 1), mean.shape[1], m - 1)
        rss = report[k, SCALED_RSS] = max(report[k, SCALED_RSS], 0.0)
        report[k, RSS] = rss / unit / scale[0] / unit
        report[k, INTERCEPT] = dd.subtract((mean[0, m + k], mean[1, m + k]), explained)[0] / unit
        report[k, AT_CENTRE] = (mean[0, m + k] + (mean[1, m + k] - lost)) / unit
        report[k, FAINTNESS] = rss / (size * least_pivot) if rss else 0.0
    return finite


class Solutions(NamedTuple):
    """What `solve_ordinary` fills. Each has a first axis, with an entry for each state."""

    mean: np.ndarray
    scatter: np.ndarray  # a gram about the mean, with the penalty
    lower: np.ndarray  # its factor
    order: np.ndarray
    columns: np.ndarray  # the squares, their floor, what is unexplained (two rows), and scratch
    beta: np.ndarray
    coef: np.ndarray
    report: np.ndarray
    margins: np.ndarray  # from `clearance`, and 0 for a state that is not solved


def blank_solutions(n_states: int, p: int, n_targets: int) -> Solutions:
    n, q = n_states, 1 + p + n_targets
    return Solutions(
        mean=np.zeros((n, 2, q)),
        scatter=np.zeros((n, 2, q, p + 2)),
        lower=np.zeros((n, 2, p, p)),
        order=np.zeros((n, p), np.int64),
        columns=np.zeros((n, 5, p)),
        beta=np.zeros((n, 2, n_targets, p)),
        coef=np.zeros((n, n_targets, p)),
        report=np.zeros((n, n_targets, REPORT)),
        margins=np.zeros((n, 2)),
    )


@brief
def solve_ordinary(
    grams: np.ndarray,
    scalings: Scaling,
    precision: np.ndarray,
    centred: bool,
    alpha: float,
    tolerance: float,
    moves: np.ndarray,
    solutions: tuple[np.ndarray, ...],
) -> None:
    """Ridge regression for each of a stack of states, if it has full rank. `moves` is (4, q).

    `Solutions` come as a plain tuple, whose type numba finds far sooner.
    """
    zero = len(grams) * 0  # a literal argument would compile its function anew
    yes, no = zero == 0, zero != 0
    means, scatters, lowers, orders, by_column, betas, coefs, reports, margins = solutions
    for state in range(len(grams)):
        gram, scale, shift = grams[state], scalings[0][state], scalings[1][state]
        mean, scatter, lower, order = means[state], scatters[state], lowers[state], orders[state]
        columns, beta, report, p = by_column[state], betas[state], reports[state], len(order)
        squares, floor, scratch, m = columns[0], columns[1], columns[4], 1 + p

        plan_move(gram, shift, mean[0][: 0 if centred else len(shift)], moves)
        add_moved(gram, moves, scatter, zero, len(shift))
        if centred:
            find_means(shift, moves, mean)
        for j in range(1, m):
            penalty = alpha * scale[j] * scale[0] * scale[j]
            total = dd.add((scatter[0, j, j], scatter[1, j, j]), (penalty, 0.0))
            scatter[0, j, j], scatter[1, j, j] = total
            squares[j - 1], scratch[j - 1] = total[0], gram[0, 0, 0] * mean[0, j] * mean[0, j]
        noise_floor(squares, scratch, tolerance, floor)
        if factorise(scatter, zero + 1, floor, lower, order, columns[2:4], zero, p, no) < p:
            continue

        least_pivot, plane = 1.0, beta.size // 2
        for i in range(p):
            least_pivot = min(least_pivot, lower[0, i, i] * lower[0, i, i] / squares[order[i]])
            for k in range(len(report)):
                for part in range(2):
                    beta[part, k, i] = scatter[part, m + k, 1 + order[i]]
        substitute(lower, yes, no, beta)
        for k in range(len(report)):
            explained = dd.dot(at(beta, k * p), plane, at(beta, k * p), plane, p)
            total = scatter[0, m + k, m], scatter[1, m + k, m]
            report[k, SCALED_RSS], report[k, RSS] = dd.subtract(total, explained)
        substitute(lower, no, yes, beta)
        for k in range(len(report)):
            for part in range(2):
                for i in range(p):
                    scratch[order[i]] = beta[part, k, i]
                for j in range(p):
                    beta[part, k, j] = scratch[j]
            rss = report[k, SCALED_RSS], report[k, RSS]
            for j in range(p if alpha else 0):  # the penalty is no part of the residual sum
                slope = beta[0, k, j], beta[1, k, j]
                penalty = alpha * scale[1 + j] * scale[0] * scale[1 + j]
                rss = dd.subtract(rss, dd.multiply(dd.multiply(slope, (penalty, 0.0)), slope))
            report[k, SCALED_RSS] = rss[0]
        if describe(mean, beta, scale, squares, least_pivot, coefs[state], report):
            found = clearance(gram, (scale, shift), precision, order, squares, least_pivot)
            margins[state, 0], margins[state, 1] = found
