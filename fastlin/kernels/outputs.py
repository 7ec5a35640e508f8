"""From the classes' scores to a label or to probabilities, while the scores are in cache."""

from __future__ import annotations

from collections.abc import Sequence

from fastlin.kernels.cpu import LANES
from fastlin.kernels.elementary import exp_negative, log1p
from fastlin.kernels.panel import FILLED, STRIDE
from fastlin.kernels.simd import Pointer, Value, Variable, inlined, loop, select, splat, when, zeros

# LABEL leaves the bits of an int64: the position of the first class with the highest score.
SCORES, LABEL, PROBABILITY, LOG_PROBABILITY = range(4)

DEPTH = 3  # vectors of rows handled together, so that their long chains of operations overlap


class Softmax:
    """The scores of DEPTH vectors of rows, from `r`."""

    def __init__(self, scores: Pointer, n_classes: Value, r: Value, place: Pointer) -> None:
        self._first, self._stride, self.n_classes = scores + r, place[STRIDE], n_classes
        highest, winner = [Variable(self.cell(0, v).load()) for v in range(DEPTH)], zeros(DEPTH)
        for k in loop(1, n_classes):
            for v in range(DEPTH):
                score = self.cell(k, v).load()
                wins = score > highest[v].value
                winner[v].value = select(wins, k.to_float(), winner[v].value)
                highest[v].value = select(wins, score, highest[v].value)
        self.highest, self.winner = [h.value for h in highest], [w.value for w in winner]

    def cell(self, k: Value | int, v: int) -> Pointer:
        return self._first + (k * self._stride + v * LANES)

    def exponentiate(self, overwrite: bool) -> Sequence[Value]:
        """The sums of exp(score - highest) over the losers, so that 1 does not swamp them."""
        losers = zeros(DEPTH)
        for k in loop(0, self.n_classes):
            for v in range(DEPTH):
                odds = exp_negative(self.cell(k, v).load() - self.highest[v])
                losers[v].value += select(self.winner[v].equals(k.to_float()), 0.0, odds)
                if overwrite:
                    self.cell(k, v)[0] = odds
        return [loser.value for loser in losers]


@inlined
def convert_scores(
    scores: Pointer, n_classes: Value, output: Value, bias: Pointer, place: Pointer
) -> None:
    """Overwrite the scores. A class whose bias is -inf is ruled out first."""
    for k in loop(0, n_classes):
        for r in loop(0, select(bias[k] < 0.0, place[FILLED], 0), LANES):
            scores[k * place[STRIDE] + r] = splat(bias[k])
    for r in loop(0, select(output > SCORES, place[FILLED], 0), DEPTH * LANES):
        rows = Softmax(scores, n_classes, r, place)
        with when(output.equals(LABEL)):
            for v, winner in enumerate(rows.winner):
                # Adding 2^52 leaves a small whole number in the last bits.
                rows.cell(0, v)[0] = ((winner + 2.0**52).bits() & 0xFFFFFFFF).bits()
        with when(output.equals(PROBABILITY)):
            gains = [1.0 / (1.0 + losers) for losers in rows.exponentiate(overwrite=True)]
            for k in loop(0, n_classes):
                for v, gain in enumerate(gains):
                    rows.cell(k, v)[0] = rows.cell(k, v).load() * gain
        with when(output.equals(LOG_PROBABILITY)):
            logs = [log1p(losers) for losers in rows.exponentiate(overwrite=False)]
            for k in loop(0, n_classes):
                for v, log in enumerate(logs):
                    rows.cell(k, v)[0] = (rows.cell(k, v).load() - rows.highest[v]) - log
