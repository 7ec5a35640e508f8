"""The policy that minimises a smooth objective: Newton steps where they pay, L-BFGS between them.

It is a generator, which yields its next request and knows nothing of the rows. Whoever drives it,
in Python or in a kernel, writes each answer into its state. States are arrays, so they stack.
numba cannot call a cached generator from a kernel, so such a driver compiles `minimise.py_func`.
See Nocedal and Wright, Numerical Optimization (2006), sections 3.1 and 7.2.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from fastlin.kernels.jit import brief, routine
from fastlin.kernels.simd import Pointer, Value, Variable, inlined, loop

# Requests. An evaluation reads TRIAL, and writes LOSS and TRIAL_GRADIENT. ADOPT makes the latest
# one current, with its Hessian if it has one, and writes DOUBT and ROUGH. SOLVE applies the current
# inverse curvature to WORK. The next two write ANSWER: whether STEP or THETA suggests a direction
# of recession, and whether evaluations could turn to more precise sums. An outcome is the last.
EVALUATE, EVALUATE_HESSIAN, ADOPT, SOLVE, FIND_RECESSION, REFINE = range(6)
CONVERGED, DIVERGED, STALLED, EXHAUSTED = range(6, 10)

# The rows of `vectors`. UNIT weighs each unknown as the user would, and is 0 for intercepts. After
# them come the changes of theta and of the gradient in each remembered step.
THETA, GRADIENT, STEP, TRIAL, TRIAL_GRADIENT, WORK, BEFORE, UNMOVED, UNIT, MOVES = range(10)
# The entries of `numbers`. DOUBT is the least multiple of a step that the error is taken to be.
# ROUGH says that the curvature has at best the Hessian's shape. COST is a Hessian's, in sweeps.
# From CURVATURES on come L-BFGS's s'y for each remembered step, and its working values.
LOSS, CURRENT_LOSS, DOUBT, ROUGH, ANSWER, COST, ITERATIONS, CURVATURES = range(8)

MEMORY = 40
N_VECTORS, N_NUMBERS = MOVES + 2 * MEMORY, CURVATURES + 2 * MEMORY
HESSIAN_DOUBT = 0.1
_CHEAP_STEPS = 10  # with a rough curvature, this many count as one iteration
_SUFFICIENT_DECREASE, _AFTER_SHORTENING = 1e-4, 0.4  # Armijo's constant
_LOSS_ROUNDING = 1e-14
_MOST_SHORTENINGS = 40
_PATIENCE, _PATIENCE_WITHOUT_HESSIAN = 8, 50  # steps without progress


@inlined
def _dot(vectors: Pointer, a: Value, b: Value) -> Value:
    length, total = vectors.shape[1], Variable(0.0)
    for i in loop(0, length):
        total.add_product(vectors[a * length + i], vectors[b * length + i])
    return total.value


@inlined
def _combine(vectors: Pointer, out: Value, a: Value, factor: Value, b: Value) -> None:
    """Row `out` becomes row a plus a factor times row b."""
    length = vectors.shape[1]
    for i in loop(0, length):
        vectors[out * length + i] = vectors[a * length + i] + factor * vectors[b * length + i]


@inlined
def _copy(vectors: Pointer, out: Value, a: Value) -> None:
    length = vectors.shape[1]
    for i in loop(0, length):
        vectors[out * length + i] = vectors[a * length + i]


@routine
def _relative_size(vectors: np.ndarray) -> float:
    """Entry by entry, down to a share of the typical slope, and overall in the user's units."""
    step, theta, unit = vectors[STEP], vectors[THETA], vectors[UNIT]
    squares, count, longest, largest = 0.0, 0, 0.0, 1e-6
    for i in range(len(theta)):
        squares, count = squares + theta[i] * theta[i] * (unit[i] > 0), count + (unit[i] > 0)
        longest, largest = (
            max(longest, abs(step[i]) * unit[i]),
            max(largest, abs(theta[i]) * unit[i]),
        )
    size, least = (
        max(longest / largest, 1e-300),
        max(0.03 * math.sqrt(squares / max(count, 1)), 1e-6),
    )
    for i in range(len(theta)):
        size = max(size, abs(step[i]) / max(abs(theta[i]), least))
    return size


@routine
def _newton_rate(distance: float) -> float:
    """How much a step shrinks the error, with a Hessian from this far off the minimum."""
    return min(max(distance / 3, 1e-12), 0.9)


@routine
def _steps_needed(excess: float, rate: float) -> float:
    return max(math.log(excess) / -math.log(rate), 0.0)


@routine
def _hessian_pays(cost: float, excess: float, rate: float, distance: float, doubt: float) -> bool:
    """Whether the next point is the best one for a new Hessian, with errors `excess` times tol."""
    rate = min(max(rate, 1e-12), 0.95)
    now = 1 + cost + _steps_needed(excess * rate * HESSIAN_DOUBT, _newton_rate(distance * rate))
    later = _steps_needed(
        excess * rate * rate * HESSIAN_DOUBT, _newton_rate(distance * rate * rate)
    )
    later += 2 + cost + 0.5 * (rate > 0.2)
    never = _steps_needed(excess * doubt, rate)
    return cost < 0.3 or (rate > 0.5 and cost < 5) or now <= min(later, never)


@inlined
def _adopt(vectors: Pointer, numbers: Pointer) -> None:
    _copy(vectors, THETA, TRIAL)
    _copy(vectors, GRADIENT, TRIAL_GRADIENT)
    numbers[CURRENT_LOSS] = numbers[LOSS]


def _line_search(
    vectors: np.ndarray, numbers: np.ndarray, evaluation: int, is_newton: bool
) -> Iterator[int]:
    """Shorten STEP until the loss falls enough, and adopt that point. ANSWER says if one was."""
    loss = numbers[CURRENT_LOSS]
    slope, length, found = _dot(vectors, GRADIENT, STEP), 1.0, False
    for _ in range(_MOST_SHORTENINGS if slope < 0 else 0):
        _combine(vectors, TRIAL, THETA, length, STEP)
        yield evaluation
        ending, rise = _dot(vectors, TRIAL_GRADIENT, STEP), numbers[LOSS] - loss
        if not rise < np.inf:  # the scores overflowed
            length /= 16
            continue
        enough = _SUFFICIENT_DECREASE if length == 1 else _AFTER_SHORTENING
        # By convexity the loss has fallen if it is still falling, however it was rounded.
        if found := ending <= 0 or rise <= _LOSS_ROUNDING * loss + enough * length * slope:
            _adopt(vectors, numbers)
            yield ADOPT
            # On the tail of an exponential, as a far outlier makes, the slope falls by 1 / e and
            # Newton's steps are too short.
            if length == 1 and is_newton and 0.33 < ending / slope < 0.4:
                _combine(vectors, TRIAL, THETA, 7.0, STEP)
                yield evaluation
                if numbers[LOSS] < np.inf and _dot(vectors, TRIAL_GRADIENT, STEP) < 0:
                    _adopt(vectors, numbers)
                    yield ADOPT
            break
        # Where the tangents meet: half way on a parabola, and at the bend of a saturated loss.
        length *= min(max((ending - rise / length) / (ending - slope), 1e-9), 0.5)
    numbers[ANSWER] = found


@routine
def _first_loop(vectors: np.ndarray, numbers: np.ndarray, n_steps: int) -> None:
    """Of L-BFGS's two-loop recursion: from the gradient to WORK."""
    _copy(vectors, WORK, GRADIENT)
    for age in range(min(n_steps, MEMORY)):
        k = 2 * ((n_steps - 1 - age) % MEMORY)
        numbers[CURVATURES + k + 1] = amount = (
            _dot(vectors, MOVES + k, WORK) / numbers[CURVATURES + k]
        )
        _combine(vectors, WORK, WORK, -amount, MOVES + k + 1)


@routine
def _second_loop(vectors: np.ndarray, numbers: np.ndarray, n_steps: int, gain: float) -> None:
    """From WORK, solved and then times a gain, to STEP."""
    work, step = vectors[WORK], vectors[STEP]
    for i in range(len(step)):
        step[i] = -gain * work[i]
    for remembered in range(max(n_steps - MEMORY, 0), n_steps):
        k = 2 * (remembered % MEMORY)
        amount = (
            numbers[CURVATURES + k + 1]
            + _dot(vectors, MOVES + k + 1, STEP) / numbers[CURVATURES + k]
        )
        _combine(vectors, STEP, STEP, -amount, MOVES + k)


@routine
def _remember(vectors: np.ndarray, numbers: np.ndarray, n_steps: int) -> tuple[int, bool]:
    """Take note of the step from WORK and BEFORE. Also return whether some unknown seems stuck."""
    moved, turned, unmoved, stuck = vectors[WORK], vectors[BEFORE], vectors[UNMOVED], False
    for i in range(len(moved)):
        moved[i], turned[i] = vectors[THETA, i] - moved[i], vectors[GRADIENT, i] - turned[i]
        paused = abs(turned[i]) < 1e-3 * abs(vectors[GRADIENT, i])
        # Rough steps are slow enough for one of many unknowns to pause once by chance.
        stuck |= paused and (unmoved[i] > 0 or not numbers[ROUGH])
        unmoved[i] = paused
    k, bend = 2 * (n_steps % MEMORY), _dot(vectors, WORK, BEFORE)
    if bend > 0:
        _copy(vectors, MOVES + k, WORK)
        _copy(vectors, MOVES + k + 1, BEFORE)
        numbers[CURVATURES + k] = bend
    return n_steps + (bend > 0), stuck


# One for Python, which is cached, and one for `minimise`, which must not be.
line_search, _inner_line_search = brief(_line_search), routine(_line_search)


@brief
def minimise(
    vectors: np.ndarray,
    numbers: np.ndarray,
    fresh: bool,
    tol: float,
    max_iter: float,
    final_hessian: bool,
) -> Iterator[int]:
    """From the adopted point, until the estimated relative error of THETA is below tol.

    `fresh` says that the curvature is the Hessian at that point. The next step estimates the
    error. It is trusted in proportion to how fast steps have been shrinking, and to how much is
    known of the Hessian.
    """
    cost = numbers[COST]
    has_hessian, stuck = cost < np.inf, False
    n_steps = age = idle = len(vectors) * 0
    previous, smallest, first_size = np.inf, np.inf, np.inf
    while True:
        if fresh:
            n_steps = age = 0
        gain, newest = 1.0, 2 * ((n_steps - 1) % MEMORY)
        if n_steps and numbers[ROUGH]:  # fit the curvature's size to the latest step
            _copy(vectors, WORK, MOVES + newest + 1)
            yield SOLVE
            gain = numbers[CURVATURES + newest] / _dot(vectors, MOVES + newest + 1, WORK)
        _first_loop(vectors, numbers, n_steps)
        yield SOLVE
        _second_loop(vectors, numbers, n_steps, gain)

        loss, decrement = numbers[CURRENT_LOSS], -_dot(vectors, GRADIENT, STEP)
        size = _relative_size(vectors)
        rate = min(size / previous, 1.0) if previous < np.inf else 0.1
        # A small gain may come from one stiff direction, and says nothing of the others.
        close = size * max(10 * rate, numbers[DOUBT] / min(4 * gain, 1.0)) <= tol
        # An old Hessian can be far too stiff along some unknown, which then hardly moves.
        restart = close and stuck and has_hessian and not fresh
        if restart:
            previous = np.inf
        # A Hessian that is kept must be taken at the answer, not merely near it.
        elif close and (not final_hessian or (fresh and size <= tol / 10)):
            _combine(vectors, THETA, THETA, 1.0, STEP)
            yield CONVERGED
        else:
            if size > 1e-3 and decrement <= 1e-7:  # a long step that gains nothing
                yield FIND_RECESSION
                if numbers[ANSWER]:
                    yield DIVERGED
            if numbers[ITERATIONS] >= max_iter:
                yield EXHAUSTED
            numbers[ITERATIONS] += 1 / _CHEAP_STEPS if numbers[ROUGH] else 1
            progressed = size < smallest or decrement > 10 * _LOSS_ROUNDING * loss
            idle, smallest = (0, size) if progressed else (idle + 1, smallest)

            distance = math.sqrt(max(decrement, 0.0) / max(loss, 1e-300))
            expected = _newton_rate(distance) if fresh and rate < 0.5 else rate
            if not age:
                first_size = size
            elif age > 3:  # single L-BFGS steps vary too much to plan by
                expected = min(math.exp(math.log(size / first_size) / age), 1.0)
            hessian = final_hessian and size * expected <= tol / 10
            if age + 1 >= cost / 4:
                hessian |= _hessian_pays(cost, size / tol, expected, distance, numbers[DOUBT])

            _copy(vectors, WORK, THETA)
            _copy(vectors, BEFORE, GRADIENT)
            numbers[ANSWER] = 0
            if idle <= (_PATIENCE if has_hessian else _PATIENCE_WITHOUT_HESSIAN):
                for request in _inner_line_search(vectors, numbers, EVALUATE + hessian, fresh):  # noqa: UP028
                    yield request
            previous, age, restart = size, age + 1, not numbers[ANSWER]
            if restart:  # the curvature misleads, or rounding has caught up with the gradient
                if fresh or idle or not has_hessian:
                    yield REFINE
                    if not (numbers[ANSWER] or n_steps):
                        yield STALLED
                n_steps, idle, smallest = 0, 0, np.inf
            else:
                n_steps, stuck = _remember(vectors, numbers, n_steps)
                fresh = hessian
        if restart:
            _copy(vectors, TRIAL, THETA)
            yield EVALUATE + has_hessian
            _adopt(vectors, numbers)
            yield ADOPT
            fresh = has_hessian
